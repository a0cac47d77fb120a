// poplin's parts of a normalisation, and popnn's batch normalisation.
#include "../poplar/state.hpp"

#include <popnn/BatchNorm.hpp>
#include <poputil/TileMapping.hpp>

using namespace poplar;
using namespace poplar::detail;
using poplar::program::Sequence;
using poputil::poplibs_error;
using Pair = std::pair<Tensor, Tensor>;

namespace poplin {
namespace {

Pair both(const vector<Tensor> &results) { return {results.at(0), results.at(1)}; }

// The ops cannot call a program back, so with a callback the same work is spelt out in smaller
// ones.
class Group {
public:
  Group(Graph &graph, const Tensor &acts, unsigned normSize,
        const DistributedNormReduceCallback &callback, Type partials, Sequence &program,
        const DebugContext &context)
      : graph(graph), acts(acts), callback(callback), partials(partials), program(program),
        context(context) {
    if (acts.rank() < 2)
      fail<poplibs_error>("bad-shape",
                          "activations are [batch, channels, ...], not " + describe(acts));
    const size_t batch = acts.dim(0);
    if (batch > 0 && normSize > batch && normSize % batch != 0)
      fail<poplibs_error>("bad-value", "a `normSize` of " + to_string(normSize) +
                                           " is no multiple of the batch, " + to_string(batch));
    replicas = batch > 0 && normSize > batch ? normSize / batch : 1;
    count = acts.dim(1) > 0 ? acts.numElements() / acts.dim(1) * replicas : 0;
    if (replicas > 1 && !callback)
      fail<poplibs_error>("bad-value",
                          "statistics over several replicas need a callback to sum them");
  }

  // Each replica scales by the whole group's count, so the group's means are plain sums.
  vector<Tensor> means(const vector<std::pair<const char *, Tensor>> &terms,
                       const char *name) const {
    Shape dims{0};
    for (size_t dim = 2; dim < acts.rank(); ++dim)
      dims.push_back(dim);
    vector<Step> tables;
    for (const auto &term : terms) {
      const Tensor out = createNormGamma(graph, acts, partials, {context, name});
      tables.push_back(Step()
                           .tensor("in", term.second)
                           .json("dims", listOf(dims))
                           .text("operation", term.first)
                           .number("scale", 1.0 / std::max<size_t>(count, 1))
                           .out(graph, out));
    }
    const vector<Tensor> own =
        addOps(graph, Step("reduce_many", {context, name}).tables("reductions", tables), program);
    const vector<Tensor> sums = callback(graph, own, program, replicas, {context, name}, {});
    if (sums.size() != own.size())
      fail<poplibs_error>("bad-shape", "the callback was given " + to_string(own.size()) +
                                           " tensor(s), but gave " + to_string(sums.size()));
    return sums;
  }

  Tensor perChannel(const Tensor &values) const {
    return values.flatten().expand(Shape(acts.rank() - 2, 1));
  }

  // `expression` is in f32, and its result has the type of the activations.
  Tensor map(const string &expression, const vector<Tensor> &operands, const char *name) const {
    return mapped(graph, nameOf(acts.elementType()) + ("(" + expression + ")"), operands, program,
                  {context, name});
  }

  size_t replicas, count;

private:
  Graph &graph;
  const Tensor &acts;
  const DistributedNormReduceCallback &callback;
  const Type partials;
  Sequence &program;
  const DebugContext context;
};

} // namespace

Tensor createNormGamma(Graph &graph, const Tensor &acts, const Type &type,
                       const DebugContext &context) {
  return poputil::createBroadcastOperand(graph, acts, type, 1, false, named(context, "gamma"));
}
Tensor createNormBeta(Graph &graph, const Tensor &acts, const Type &type,
                      const DebugContext &context) {
  return createNormGamma(graph, acts, type, named(context, "beta"));
}
Tensor createNormGamma(Graph &graph, const Tensor &acts, const DebugContext &context) {
  return createNormGamma(graph, acts, acts.elementType(), context);
}
Tensor createNormBeta(Graph &graph, const Tensor &acts, const DebugContext &context) {
  return createNormBeta(graph, acts, acts.elementType(), context);
}
Pair createNormParams(Graph &graph, const Tensor &acts, const DebugContext &context) {
  return {createNormGamma(graph, acts, {context, "gamma"}),
          createNormBeta(graph, acts, {context, "beta"})};
}

Pair normStatistics(Graph &graph, const Tensor &acts, float eps, Sequence &program, bool unbiased,
                    bool stable, const Type &partials, const DebugContext &context) {
  Step step("norm_statistics", context, "normStatistics");
  return both(addOps(graph,
                     step.tensor("in", acts)
                         .number("eps", eps)
                         .flag("unbiased", unbiased)
                         .flag("stable", stable)
                         .type("partials", partials)
                         .outs(graph, 2),
                     program));
}

Tensor normWhiten(Graph &graph, const Tensor &acts, const Tensor &mean, const Tensor &invStdDev,
                  Sequence &program, const DebugContext &context) {
  return addOp(
      graph,
      Step("norm_whiten", context, "normWhiten").tensors("in", {acts, mean, invStdDev}).out(graph),
      program);
}

Tensor normalise(Graph &graph, const Tensor &whitened, const Tensor &gamma, const Tensor &beta,
                 Sequence &program, const DebugContext &context) {
  return addOp(
      graph,
      Step("normalise", context, "normalise").tensors("in", {whitened, gamma, beta}).out(graph),
      program);
}

static void checkPartials(Type partials) {
  if (partials != FLOAT)
    warn("ipusim sums the gradients of a normalisation in `float`, whatever the type of its "
         "partials");
}

Pair normParamGradients(Graph &graph, const Tensor &whitened, const Tensor &gradsIn,
                        Sequence &program, const Type &partials, const DebugContext &context) {
  checkPartials(partials);
  return both(addOps(graph,
                     Step("norm_param_gradients", context, "normParamGradients")
                         .tensors("in", {whitened, gradsIn})
                         .outs(graph, 2),
                     program));
}

Tensor normGradients(Graph &graph, const Tensor &gradsIn, const Tensor &gamma, Sequence &program,
                     const DebugContext &context) {
  return addOp(
      graph,
      Step("norm_gradients", context, "normGradients").tensors("in", {gradsIn, gamma}).out(graph),
      program);
}

Tensor normStatisticsGradients(Graph &graph, const Tensor &whitened, const Tensor &gradsIn,
                               const Tensor &invStdDev, Sequence &program, const Type &partials,
                               const DebugContext &context) {
  checkPartials(partials);
  return addOp(graph,
               Step("norm_statistics_gradients", context, "normStatisticsGradients")
                   .tensors("in", {whitened, gradsIn, invStdDev})
                   .out(graph),
               program);
}

Pair distributedNormStatistics(Graph &graph, const Tensor &acts, float eps, Sequence &program,
                               bool unbiased, DistributedNormReduceCallback sum, unsigned normSize,
                               bool stable, const Type &partials, const DebugContext &context) {
  const Group group(graph, acts, normSize, sum, partials, program,
                    named(context, "normStatistics"));
  if (group.replicas == 1)
    return normStatistics(graph, acts, eps, program, unbiased, stable, partials, context);
  vector<Tensor> sums = stable ? group.means({{"add", acts}}, "mean")
                               : group.means({{"add", acts}, {"square_add", acts}}, "sums");
  const Tensor mean = group.map("_1", {sums[0]}, "mean");
  if (stable)
    sums.push_back(group.means(
        {{"square_add", group.map("_1 - _2", {acts, group.perChannel(mean)}, "centre")}},
        "power")[0]);
  const string variance = stable ? "f32(_2)" : "max(f32(_2) - square(f32(_1)), 0)";
  const double correction = unbiased && group.count > 1 ? group.count / (group.count - 1.0) : 1;
  return {mean,
          group.map("rsqrt((" + variance + " + " + spelt(eps) + ") * " + spelt(correction) + ")",
                    sums, "inv_std")};
}

Tensor distributedNormStatisticsGradients(Graph &graph, const Tensor &whitened,
                                          const Tensor &gradsIn, const Tensor &invStdDev,
                                          Sequence &program, DistributedNormReduceCallback sum,
                                          unsigned normSize, const Type &partials,
                                          const DebugContext &context) {
  const Group group(graph, whitened, normSize, sum, partials, program,
                    named(context, "normStatisticsGradients"));
  if (group.replicas == 1)
    return normStatisticsGradients(graph, whitened, gradsIn, invStdDev, program, partials, context);
  const vector<Tensor> means = group.means(
      {{"add", group.map("_1 * _2", {whitened, gradsIn}, "product")}, {"add", gradsIn}}, "sums");
  return group.map("f32(_3) * (f32(_2) - f32(_1) * f32(_4) - f32(_5))",
                   {whitened, gradsIn, group.perChannel(invStdDev), group.perChannel(means[0]),
                    group.perChannel(means[1])},
                   "gradient");
}

} // namespace poplin

namespace popnn {
namespace bn {

#define REST const DebugContext &context, const OptionFlags &options

Pair batchNormStatistics(Graph &graph, const Tensor &acts, float eps, Sequence &program,
                         bool unbiased, bool stable, const Type &partials, REST) {
  ignore(options, "a normalisation");
  return poplin::normStatistics(graph, acts, eps, program, unbiased, stable, partials, context);
}

Tensor batchNormWhiten(Graph &graph, const Tensor &acts, const Tensor &mean,
                       const Tensor &invStdDev, Sequence &program, REST) {
  ignore(options, "a normalisation");
  return poplin::normWhiten(graph, acts, mean, invStdDev, program, context);
}

Pair batchNormalise(Graph &graph, const Tensor &acts, const Tensor &gamma, const Tensor &beta,
                    const Tensor &mean, const Tensor &invStdDev, Sequence &program, REST) {
  const Tensor whitened = batchNormWhiten(graph, acts, mean, invStdDev, program, context, options);
  return {poplin::normalise(graph, whitened, gamma, beta, program, context), whitened};
}

Tensor batchNormalise(Graph &graph, const Tensor &acts, const Tensor &multiplicand,
                      const Tensor &addend, Sequence &program, REST) {
  ignore(options, "a normalisation");
  return poplin::normalise(graph, acts, multiplicand, addend, program, context);
}

Pair batchNormParamGradients(Graph &graph, const Tensor &whitened, const Tensor &gradsIn,
                             Sequence &program, const Type &partials, REST) {
  ignore(options, "a normalisation");
  return poplin::normParamGradients(graph, whitened, gradsIn, program, partials, context);
}

Tensor batchNormGradients(Graph &graph, const Tensor &whitened, const Tensor &gradsIn,
                          const Tensor &invStdDev, const Tensor &gamma, Sequence &program,
                          const Type &partials, REST) {
  ignore(options, "a normalisation");
  return poplin::normStatisticsGradients(
      graph, whitened, poplin::normGradients(graph, gradsIn, gamma, program, context), invStdDev,
      program, partials, context);
}

} // namespace bn
} // namespace popnn

#undef REST
