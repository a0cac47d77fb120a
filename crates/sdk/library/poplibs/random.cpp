// poprand, over the op `random`.
#include "../poplar/state.hpp"

#include <cmath>
#include <poprand/RandomGen.hpp>

using namespace poplar;
using namespace poplar::detail;
using poplar::program::Sequence;

namespace poprand {
namespace {

// An odd factor, which spreads modifiers far apart.
const std::uint32_t SPREAD = 0x9E3779B9u;

// The seed of the calls that have none. Each of those moves it on.
const Tensor &sharedSeed(Graph &graph) {
  Tensor &seed = Access::state(graph).seed;
  if (!seed.valid()) {
    Graph top = graph.getTopLevelGraph();
    seed = top.addVariable(UNSIGNED_INT, {2}, VariableMappingMethod::LINEAR,
                           {"seed", SourceLocation()});
    top.setInitialValue(seed, 0);
  }
  return seed;
}

Tensor draw(Graph &graph, const Tensor *seed, std::uint32_t modifier, const Tensor &like, Type type,
            const char *key, const string &value, Sequence &program, const DebugContext &given) {
  const DebugContext context = named(given, key);
  const Tensor own = seed ? seed->flatten() : sharedSeed(graph);
  const Tensor out =
      like.containsAliases()
          ? graph.addVariable(type, like.shape(), VariableMappingMethod::LINEAR, context)
          : graph.clone(type, like, context);
  addOp(graph,
        Step("random", context)
            .json(key, value)
            .tensor("seed", own)
            .number("modifier", seed ? modifier : 0)
            .out(graph, out),
        program);
  if (!seed)
    mapped(graph, "_1 + 1", {own[0]}, program, {context, "next_seed"}, own[0]);
  return out;
}

string pairOf(double first, double second) {
  return jsonList({jsonNumber(first), jsonNumber(second)});
}

} // namespace

#define SEED Graph &graph, const Tensor *seed, std::uint32_t modifier
#define REST Sequence &program, const DebugContext &context

Tensor uniform(SEED, const Tensor &like, const Type &type, double low, double high, REST) {
  // PopLibs' integers may reach `high`.
  const double end = type == FLOAT || type == HALF ? high : high + 1;
  return draw(graph, seed, modifier, like, type, "uniform", pairOf(low, end), program, context);
}
Tensor normal(SEED, const Tensor &like, const Type &type, double mean, double stdDev, REST) {
  return draw(graph, seed, modifier, like, type, "normal", pairOf(mean, stdDev), program, context);
}
Tensor bernoulli(SEED, const Tensor &like, const Type &type, double probability, REST) {
  return draw(graph, seed, modifier, like, type, "bernoulli", jsonNumber(probability), program,
              context);
}

// As in PopLibs, it draws until all but one element in 10,000 are inside, and those are uniform.
Tensor truncatedNormal(SEED, const Tensor &like, const Type &type, double mean, double stdDev,
                       double alpha, Sequence &program, const DebugContext &given) {
  if (!(alpha > 0))
    fail<poputil::poplibs_error>("bad-value", "`alpha` must be above 0, not " + spelt(alpha));
  const DebugContext context = named(given, "truncatedNormal");
  const Tensor kept = uniform(graph, seed, modifier, like, FLOAT, -alpha, alpha, program, context);
  // Where more would be needed, the distribution is nearly uniform anyway.
  const double draws = std::min(16.0, -4 / std::log10(std::erfc(alpha / std::sqrt(2))));
  for (unsigned round = 0; round == 0 || round < draws; ++round) {
    const Tensor fresh =
        normal(graph, seed, modifier + (round + 1) * SPREAD, like, FLOAT, 0, 1, program, context);
    mapped(graph, "select(abs(_2) <= " + spelt(alpha) + ", _2, _1)", {kept, fresh}, program,
           context, kept);
  }
  return mapped(graph, nameOf(type) + ("(_1 * " + spelt(stdDev) + " + " + spelt(mean) + ")"),
                {kept}, program, context);
}

Tensor dropout(SEED, const Tensor &input, const Tensor &like, double keepProbability, double scale,
               REST) {
  const Tensor kept = bernoulli(graph, seed, modifier, like, input.elementType(), keepProbability,
                                program, named(context, "dropout"));
  return mapped(graph, "select(_2 != 0, _1 * " + spelt(scale) + ", 0)", {input, kept}, program,
                named(context, "dropout"));
}

void setSeed(Graph &graph, const Tensor &seed, std::uint32_t modifier, REST) {
  const Tensor &own = sharedSeed(graph);
  mapped(graph, "_1 + " + to_string(modifier * SPREAD), {seed.flatten()}, program,
         named(context, "setSeed"), own);
}

} // namespace poprand

#undef REST
#undef SEED
