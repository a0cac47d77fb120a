// popops: reductions and tests of whole tensors; and gcl's reductions across replicas.
#include "../poplar/state.hpp"

#include <gcl/Collectives.hpp>
#include <popops/AllTrue.hpp>
#include <popops/Reduce.hpp>

using namespace poplar;
using namespace poplar::detail;
using poplar::program::Sequence;
using poputil::poplibs_error;

namespace popops {
namespace {

// In the order of `Operation`.
const char *const OPERATIONS[] = {"add",         "mul",        "min",        "max",
                                  "logical_and", "logical_or", "square_add", "log_add"};

// One reduction. Unsigned sums and products have the bits of signed ones, which is all that
// `reduce` has.
class Reduction {
public:
  Reduction(const Tensor &in, Type type, const Shape &dims, const ReduceParams &params,
            const OptionFlags &flags)
      : type(type) {
    const bool wraps = params.op == Operation::ADD || params.op == Operation::MUL ||
                       params.op == Operation::SQUARE_ADD;
    within = wraps && !params.useScale && in.elementType() == UNSIGNED_INT && type == UNSIGNED_INT
                 ? INT
                 : type;
    keys.tensor("in", within == type ? in : in.reinterpret(INT))
        .json("dims", listOf(dims))
        .text("operation", OPERATIONS[int(params.op)]);
    if (params.update)
      keys.flag("update", true);
    if (params.useScale)
      keys.tensor("scale", params.scale.reshape({}));
    Options options(flags, "a reduction");
    Step accumulate;
    for (const auto &option : {std::make_pair("accumType.inVertex", "in_vertex"),
                               std::make_pair("accumType.interTile", "between_tiles")}) {
      const string given = options.text(option.first);
      if (!given.empty() && given != "float" && given != "half")
        fail<invalid_option>("bad-value", "the option `" + string(option.first) +
                                              "` is float or half, not `" + given + "`");
      if (!given.empty() && type.isFloatingPoint())
        accumulate.text(option.second, given);
    }
    if (!accumulate.entries.empty())
      keys.json("accumulate", accumulate.str());
  }

  // Adds its keys to a step or a table. `out` may be empty.
  Step in(Step step, Graph &graph, const Tensor &out) const {
    step.entries += (step.entries.empty() ? "" : ",") + keys.entries;
    step.named = keys.named;
    return out.valid() ? step.out(graph, out.reinterpret(within))
                       : step.type("type", within).out(graph);
  }

  Tensor add(Graph &graph, const Tensor &out, Sequence &program,
             const DebugContext &context) const {
    return addOp(graph, in(Step("reduce", context, "reduce"), graph, out), program)
        .reinterpret(type);
  }

  // It is only tried now, and added when its set is compiled, with any others that join it.
  void add(Graph &graph, const Tensor &out, vector<ComputeSet> &sets,
           const DebugContext &context) const {
    Step table = in(Step(), graph, out);
    table.where = context.getLocation();
    Access::state(graph).tryOp(Step("reduce_many", context).tables("reductions", {table}));
    if (sets.empty())
      sets.push_back(graph.addComputeSet(named(context, "reduce")));
    setOf(graph, sets[0]).reductions.push_back(table);
  }

  Type type;

private:
  Type within;
  Step keys;
};

Tensor anyWhere(Graph &graph, const char *test, const Tensor &tensor, Sequence &program,
                const DebugContext &context) {
  return reduce(graph, mapped(graph, test, {tensor.flatten()}, program, context), {0},
                Operation::LOGICAL_OR, program, context);
}

} // namespace

std::ostream &operator<<(std::ostream &out, const Operation &op) {
  return out << OPERATIONS[int(op)];
}

#define REST const DebugContext &context, const OptionFlags &options

Tensor reduce(Graph &graph, const Tensor &in, const Type &type, const Shape &dims,
              const ReduceParams &params, Sequence &program, REST) {
  return Reduction(in, type, dims, params, options).add(graph, Tensor(), program, context);
}

Tensor reduce(Graph &graph, const Tensor &in, const Shape &dims, const ReduceParams &params,
              Sequence &program, REST) {
  return reduce(graph, in, in.elementType(), dims, params, program, context, options);
}

void reduceWithOutput(Graph &graph, const Tensor &in, const Tensor &out, const Shape &dims,
                      const ReduceParams &params, Sequence &program, REST) {
  Reduction(in, out.elementType(), dims, params, options).add(graph, out, program, context);
}

Tensor reduce(Graph &graph, const Tensor &in, const Type &type, const Shape &dims,
              const ReduceParams &params, vector<ComputeSet> &sets, REST) {
  if (params.update)
    fail<poplibs_error>("bad-value",
                        "a reduction that updates needs an output: call `reduceWithOutput`");
  Shape shape;
  for (unsigned dim = 0; dim < in.rank(); ++dim)
    if (!std::count(dims.begin(), dims.end(), dim))
      shape.push_back(in.dim(dim));
  const Tensor out =
      graph.addVariable(type, shape, VariableMappingMethod::LINEAR, named(context, "reduce"));
  reduceWithOutput(graph, in, out, dims, params, sets, context, options);
  return out;
}

Tensor reduce(Graph &graph, const Tensor &in, const Shape &dims, const ReduceParams &params,
              vector<ComputeSet> &sets, REST) {
  return reduce(graph, in, in.elementType(), dims, params, sets, context, options);
}

void reduceWithOutput(Graph &graph, const Tensor &in, const Tensor &out, const Shape &dims,
                      const ReduceParams &params, vector<ComputeSet> &sets, REST) {
  Reduction(in, out.elementType(), dims, params, options).add(graph, out, sets, context);
}

SingleReduceOp::SingleReduceOp(const Tensor &in, const Shape &dims, const ReduceParams &params,
                               const string &debugName)
    : in(in), dims(dims), params(params), useOutType(false), debugName(debugName) {}

SingleReduceOp::SingleReduceOp(const Tensor &in, const Shape &dims, const ReduceParams &params,
                               Type outType, const string &debugName)
    : in(in), dims(dims), params(params), useOutType(true), outType(outType), debugName(debugName) {
}

void reduceMany(Graph &graph, const vector<SingleReduceOp> &reductions, vector<Tensor> &outputs,
                Sequence &program, REST) {
  if (!outputs.empty() && outputs.size() != reductions.size())
    fail<poplibs_error>("bad-shape", to_string(reductions.size()) + " reductions cannot have " +
                                         to_string(outputs.size()) + " outputs");
  vector<Step> tables;
  vector<Type> types;
  for (const SingleReduceOp &one : reductions) {
    const Tensor out = outputs.empty() ? Tensor() : outputs[tables.size()];
    types.push_back(out.valid()      ? out.elementType()
                    : one.useOutType ? one.outType
                                     : one.in.elementType());
    Step table;
    table.label = one.debugName;
    tables.push_back(
        Reduction(one.in, types.back(), one.dims, one.params, options).in(table, graph, out));
  }
  if (tables.empty())
    return;
  outputs = addOps(graph, Step("reduce_many", context, "reduceMany").tables("reductions", tables),
                   program);
  for (size_t place = 0; place < outputs.size(); ++place)
    outputs[place] = outputs[place].reinterpret(types[place]);
}

Tensor allTrue(Graph &graph, const Tensor &tensor, Sequence &program, const DebugContext &context) {
  return reduce(graph, tensor.flatten(), {0}, Operation::LOGICAL_AND, program,
                named(context, "allTrue"));
}

Tensor hasNaN(Graph &graph, const Tensor &tensor, Sequence &program, const DebugContext &context) {
  return anyWhere(graph, "_1 != _1", tensor, program, named(context, "hasNaN"));
}

Tensor hasNaNOrInf(Graph &graph, const Tensor &tensor, Sequence &program,
                   const DebugContext &context) {
  return anyWhere(graph, "!is_finite(_1)", tensor, program, named(context, "hasNaNOrInf"));
}

} // namespace popops

namespace gcl {

static Tensor allReduce(Graph &graph, const Tensor &data, const Tensor &out, CollectiveOperator op,
                        Sequence &program, const CommGroup &group, REST) {
  const char *const operations[] = {"add",         "add",        "mul",        "min", "max",
                                    "logical_and", "logical_or", "square_add", "add"};
  if (group.type == CommGroupType::ORTHOGONAL)
    refuse("an `ORTHOGONAL` group of replicas");
  ignore(options, "a collective");
  const unsigned size = op == CollectiveOperator::LOCAL    ? 1
                        : group.type == CommGroupType::ALL ? graph.getReplicationFactor()
                                                           : group.replicaGroupSize;
  const Tensor sum = addOp(graph,
                           Step("all_reduce", context, "allReduce")
                               .tensor("in", data)
                               .text("operation", operations[int(op)])
                               .number("group_size", size)
                               .out(graph, out),
                           program);
  return op == CollectiveOperator::MEAN ? mapped(graph, "_1 / " + to_string(size), {sum}, program,
                                                 named(context, "allReduce"), sum)
                                        : sum;
}

Tensor allReduceCrossReplica(Graph &graph, const Tensor &data, CollectiveOperator op,
                             Sequence &program, REST) {
  return allReduce(graph, data, {}, op, program, {}, context, options);
}

Tensor allReduceCrossReplica(Graph &graph, const Tensor &data, CollectiveOperator op,
                             Sequence &program, const CommGroup &group, REST) {
  return allReduce(graph, data, {}, op, program, group, context, options);
}

vector<Tensor> allReduceCrossReplica(Graph &graph, const vector<Tensor> &data,
                                     CollectiveOperator op, Sequence &program,
                                     const CommGroup &group, REST) {
  vector<Tensor> results;
  for (const Tensor &one : data)
    results.push_back(allReduce(graph, one, {}, op, program, group, context, options));
  return results;
}

void allReduceInPlaceCrossReplica(Graph &graph, const Tensor &data, CollectiveOperator op,
                                  Sequence &program, const CommGroup &group, REST) {
  allReduce(graph, data, data, op, program, group, context, options);
}

} // namespace gcl

#undef REST
