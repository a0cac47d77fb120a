// popops: slices at run time, sorting, padding, counting and counted loops.
#include "../poplar/state.hpp"

#include <popops/DynamicSlice.hpp>
#include <popops/Encoding.hpp>
#include <popops/Fill.hpp>
#include <popops/Loop.hpp>
#include <popops/Pad.hpp>
#include <popops/Sort.hpp>

using namespace poplar;
using namespace poplar::detail;
using namespace poplar::program;
using poputil::poplibs_error;

namespace popops {
namespace {

void checkSlice(const Shape &shape, size_t offsets, const Shape &dims, const Shape &sizes) {
  if (dims.size() != sizes.size() || dims.size() != offsets)
    fail<poplibs_error>("bad-shape", "a slice needs one offset and one size for each of its " +
                                         to_string(dims.size()) + " dimension(s), not " +
                                         to_string(offsets) + " and " + to_string(sizes.size()));
  for (size_t place = 0; place < dims.size(); ++place)
    if (dims[place] >= shape.size() || sizes[place] > shape[dims[place]])
      fail<poplibs_error>("bad-shape", "cannot slice " + listOf(sizes) + " from the dimensions " +
                                           listOf(dims) + " of " + listOf(shape));
}

Step sliceOf(Graph &graph, const Tensor &tensor, const Tensor &offset, size_t dim, size_t size,
             const DebugContext &context, const Tensor &out = {}) {
  return Step("dynamic_slice", context, "dynamicSlice")
      .tensors("in", {tensor, offset})
      .number("dim", dim)
      .number("size", size)
      .out(graph, out);
}

Tensor slice(Graph &graph, const Tensor &out, Tensor tensor, const Tensor &offsets,
             const Shape &dims, const Shape &sizes, Sequence &program, const DebugContext &context,
             const OptionFlags &options) {
  ignore(options, "a slice");
  checkSlice(tensor.shape(), offsets.numElements(), dims, sizes);
  if (dims.empty())
    return mapped(graph, "_1", {tensor}, program, context, out);
  for (size_t place = 0; place < dims.size(); ++place)
    tensor = addOp(graph,
                   sliceOf(graph, tensor, offsets.flatten()[place], dims[place], sizes[place],
                           context, place + 1 == dims.size() ? out : Tensor()),
                   program);
  return tensor;
}

// The one dimension of a lookup.
unsigned lookupDim(const Shape &shape, const Shape &dims, const Shape &sizes,
                   const OptionFlags &options) {
  ignore(options, "a slice");
  checkSlice(shape, dims.size(), dims, sizes);
  if (dims.size() != 1 || sizes[0] != 1)
    refuse("several slices at once that are not each one entry of one dimension");
  return dims[0];
}

// From PopLibs' [lookups, ..., 1, ...] to the lookups in place of the 1.
Step update(const char *op, Graph &graph, const Tensor &tensor, const Tensor &slices,
            const Tensor &offsets, unsigned dim, const DebugContext &context) {
  return Step(op, context, "multiUpdate")
      .tensors("in", {slices.squeeze({dim + size_t(1)}).dimRoll(0, dim), offsets.flatten()})
      .number("dim", dim)
      .out(graph, tensor);
}

std::pair<Tensor, Tensor> top(Graph &graph, Sequence &program, const Tensor &keys,
                              const Tensor &values, const TopKParams &params, unsigned dim,
                              const DebugContext &context) {
  Step step("top_k", context, "topK");
  step.tensor("in", keys)
      .number("k", params.k)
      .number("dim", dim)
      .flag("largest", params.largest)
      .flag("stable", params.stableSort)
      .outs(graph, 2);
  if (values.valid())
    step.tensor("payload", values);
  vector<Tensor> results = addOps(graph, step, program);
  if (params.sortOrder == (params.largest ? SortOrder::ASCENDING : SortOrder::DESCENDING))
    for (Tensor &result : results)
      result = result.reverse(dim);
  return {results[0], values.valid() ? results[1] : results[1].reinterpret(UNSIGNED_INT)};
}

std::pair<Tensor, Tensor> sortBoth(Graph &graph, const Tensor &keys, const Tensor &values,
                                   unsigned dim, Sequence &program, const DebugContext &context) {
  return top(graph, program, keys, values,
             {unsigned(keys.dim(dim)), false, SortOrder::ASCENDING, true}, dim,
             named(context, "sort"));
}

// `padding` gives so many entries for the lower or the upper end.
Tensor padded(Tensor tensor, const vector<std::ptrdiff_t> &lower,
              const vector<std::ptrdiff_t> &upper,
              const std::function<Tensor(const Tensor &, unsigned dim, size_t count, bool isUpper)>
                  &padding) {
  if (lower.size() != upper.size() || lower.size() > tensor.rank())
    fail<poplibs_error>("bad-shape", "cannot pad " + describe(tensor) + " by " + listOf(lower) +
                                         " and " + listOf(upper));
  for (unsigned dim = 0; dim < lower.size(); ++dim) {
    vector<Tensor> parts{tensor};
    if (lower[dim] > 0)
      parts.insert(parts.begin(), padding(tensor, dim, lower[dim], false));
    if (upper[dim] > 0)
      parts.push_back(padding(tensor, dim, upper[dim], true));
    tensor = concat(parts, dim);
    tensor = tensor.slice(std::max<std::ptrdiff_t>(-lower[dim], 0),
                          tensor.dim(dim) + std::min<std::ptrdiff_t>(upper[dim], 0), dim);
  }
  return tensor;
}

vector<std::ptrdiff_t> only(unsigned dim, std::ptrdiff_t amount) {
  vector<std::ptrdiff_t> amounts(dim);
  amounts.push_back(amount);
  return amounts;
}

Tensor counting(Graph &graph, const Tensor &like, unsigned start, const DebugContext &context) {
  vector<unsigned> numbers(like.numElements());
  std::iota(numbers.begin(), numbers.end(), start);
  const Tensor constant = graph.addConstant(like.elementType(), like.shape(), numbers, context);
  graph.setTileMapping(constant, graph.getTileMapping(like));
  return constant;
}

// Each row's index, and each class, to broadcast against each other.
vector<Tensor> oneHotOperands(Graph &graph, const Tensor &indices, const Tensor &encoded,
                              const DebugContext &context) {
  return {indices.flatten().expand({1}),
          counting(graph,
                   graph.addVariable(indices.elementType(), {encoded.dim(1)},
                                     VariableMappingMethod::LINEAR),
                   0, context)};
}

Tensor counter(Graph &graph, Type type, const DebugContext &context) {
  return graph.addVariable(type, {1}, VariableMappingMethod::LINEAR, {context, "count"});
}

} // namespace

Tensor createSliceableTensor(Graph &graph, const Type &type, const Shape &shape, const Shape &dims,
                             const Shape &sizes, size_t, const DebugContext &context) {
  checkSlice(shape, dims.size(), dims, sizes);
  const Tensor tensor = planned(graph, type, shape, context);
  if (!dims.empty())
    plan(graph, sliceOf(graph, tensor, planned(graph, UNSIGNED_INT, {}, context), dims[0], sizes[0],
                        context));
  return tensor;
}

Tensor createSliceableTensor(Graph &graph, const Type &type, const Shape &shape, const Shape &dims,
                             const Shape &sizes, const SlicePlan &, const OptionFlags &options,
                             const DebugContext &context) {
  lookupDim(shape, dims, sizes, options);
  return planned(graph, type, shape, context);
}

Tensor createSliceTensor(Graph &graph, const Type &type, const Shape &shape, const Shape &dims,
                         const Shape &sizes, size_t numIndices, const SlicePlan &,
                         const OptionFlags &options, const DebugContext &context) {
  ignore(options, "a slice");
  checkSlice(shape, dims.size(), dims, sizes);
  Shape own = shape;
  for (size_t place = 0; place < dims.size(); ++place)
    own[dims[place]] = sizes[place];
  own.insert(own.begin(), numIndices);
  return planned(graph, type, own, context);
}

Tensor createSliceTensor(Graph &graph, const Tensor &tensor, const Shape &dims, const Shape &sizes,
                         size_t numIndices, const DebugContext &context) {
  return createSliceTensor(graph, tensor.elementType(), tensor.shape(), dims, sizes, numIndices, {},
                           {}, context);
}

Tensor createIndicesTensor(Graph &graph, const Shape &dims, size_t numIndices, const SlicePlan &,
                           const OptionFlags &options, const DebugContext &context) {
  ignore(options, "a slice");
  return planned(graph, UNSIGNED_INT, {numIndices, dims.size()}, context);
}

Tensor dynamicSlice(Graph &graph, const Tensor &tensor, const Tensor &offsets, const Shape &dims,
                    const Shape &sizes, Sequence &program, const DebugContext &context,
                    const OptionFlags &options) {
  return slice(graph, {}, tensor, offsets, dims, sizes, program, context, options);
}

void dynamicSliceWithOutput(Graph &graph, const Tensor &out, const Tensor &tensor,
                            const Tensor &offsets, const Shape &dims, const Shape &sizes,
                            Sequence &program, const DebugContext &context,
                            const OptionFlags &options) {
  slice(graph, out, tensor, offsets, dims, sizes, program, context, options);
}

// With several dimensions, it takes out a slab along the first, updates that, and puts it back.
void dynamicUpdate(Graph &graph, const Tensor &tensor, const Tensor &slice, const Tensor &given,
                   const Shape &dims, const Shape &sizes, Sequence &program,
                   const DebugContext &context, const OptionFlags &options) {
  ignore(options, "a slice");
  checkSlice(tensor.shape(), given.numElements(), dims, sizes);
  if (dims.empty())
    return program.add(Copy(slice, tensor, false, context));
  const Tensor offsets = given.flatten();
  Tensor slab = slice;
  if (dims.size() > 1) {
    slab = addOp(graph, sliceOf(graph, tensor, offsets[0], dims[0], sizes[0], context), program);
    dynamicUpdate(graph, slab, slice, offsets.slice(1, dims.size()), {dims.begin() + 1, dims.end()},
                  {sizes.begin() + 1, sizes.end()}, program, context);
  }
  addOp(graph,
        Step("dynamic_update", context, "dynamicUpdate")
            .tensors("in", {slab, offsets[0]})
            .number("dim", dims[0])
            .out(graph, tensor),
        program);
}

#define LOOKUP                                                                                     \
  const Shape &dims, const Shape &sizes, Sequence &program, const SlicePlan &,                     \
      const OptionFlags &options, const DebugContext &context

Tensor multiSlice(Graph &graph, const Tensor &tensor, const Tensor &offsets, LOOKUP) {
  const unsigned dim = lookupDim(tensor.shape(), dims, sizes, options);
  return gather(graph, tensor, offsets.flatten(), dim, program, {}, named(context, "multiSlice"))
      .dimRoll(dim)
      .expand({dim + size_t(1)});
}

void multiUpdate(Graph &graph, const Tensor &tensor, const Tensor &slices, const Tensor &offsets,
                 LOOKUP) {
  addOp(graph,
        update("scatter", graph, tensor, slices, offsets,
               lookupDim(tensor.shape(), dims, sizes, options), context),
        program);
}

void multiUpdateMax(Graph &graph, const Tensor &tensor, const Tensor &slices, const Tensor &offsets,
                    LOOKUP) {
  addOp(graph,
        update("scatter", graph, tensor, slices, offsets,
               lookupDim(tensor.shape(), dims, sizes, options), context)
            .text("operation", "max"),
        program);
}

void multiUpdateAdd(Graph &graph, const Tensor &tensor, const Tensor &slices, const Tensor &offsets,
                    const Tensor &scale, LOOKUP) {
  addOp(graph,
        update("scatter_add", graph, tensor, slices, offsets,
               lookupDim(tensor.shape(), dims, sizes, options), context)
            .tensor("scale", asScale(graph, scale, program, context)),
        program);
}

Tensor createGatherInput(Graph &graph, const Type &type, const Shape &shape, unsigned, GatherParams,
                         const DebugContext &context) {
  return planned(graph, type, shape, context);
}

Tensor gather(Graph &graph, const Tensor &input, const Tensor &indices, unsigned axis,
              Sequence &program, GatherParams, const DebugContext &context,
              const OptionFlags &options) {
  ignore(options, "a slice");
  return addOp(graph,
               Step("gather", context, "gather")
                   .tensors("in", {input, indices})
                   .number("dim", axis)
                   .out(graph),
               program);
}

Tensor sort(Graph &graph, const Tensor &tensor, unsigned dim, Sequence &program,
            const DebugContext &context) {
  return addOp(graph,
               Step("sort", context, "sort").tensor("in", tensor).number("dim", dim).out(graph),
               program);
}

void sortInPlace(Graph &graph, const Tensor &tensor, unsigned dim, Sequence &program,
                 const DebugContext &context) {
  addOp(graph,
        Step("sort", context, "sort").tensor("in", tensor).number("dim", dim).out(graph, tensor),
        program);
}

Tensor sortKeyValue(Graph &graph, const Tensor &keys, const Tensor &values, unsigned dim,
                    Sequence &program, const DebugContext &context) {
  return sortBoth(graph, keys, values, dim, program, context).second;
}

void sortKeyValueInPlace(Graph &graph, const Tensor &keys, const Tensor &values, unsigned dim,
                         Sequence &program, const DebugContext &context) {
  const auto sorted = sortBoth(graph, keys, values, dim, program, context);
  program.add(Copy(sorted.first, keys, false, context));
  program.add(Copy(sorted.second, values, false, context));
}

Tensor createTopKInput(Graph &graph, const Type &type, const Shape &shape, const TopKParams &params,
                       const DebugContext &context) {
  const Tensor tensor = planned(graph, type, shape, context);
  Sequence never;
  topK(graph, never, tensor, params, context);
  return tensor;
}

Tensor topK(Graph &graph, Sequence &program, const Tensor &tensor, const TopKParams &params,
            const DebugContext &context) {
  return topKWithPermutation(graph, program, tensor, params, context).first;
}

std::pair<Tensor, Tensor> topKKeyValue(Graph &graph, Sequence &program, const Tensor &keys,
                                       const Tensor &values, const TopKParams &params,
                                       const DebugContext &context) {
  return top(graph, program, keys, values, params, keys.rank() - 1, context);
}

std::pair<Tensor, Tensor> topKWithPermutation(Graph &graph, Sequence &program, const Tensor &tensor,
                                              const TopKParams &params,
                                              const DebugContext &context) {
  return top(graph, program, tensor, {}, params, tensor.rank() - 1, context);
}

Tensor pad(Graph &graph, const Tensor &tensor, const vector<std::ptrdiff_t> &lower,
           const vector<std::ptrdiff_t> &upper, Number value, padding::MappingMethod method) {
  return padded(
      tensor, lower, upper, [&](const Tensor &inner, unsigned dim, size_t count, bool isUpper) {
        Shape shape = inner.shape();
        shape[dim] = 1;
        // Unless it follows the edge, one element stands for all.
        const bool isEdge = method == padding::MappingMethod::EDGE && inner.numElements() > 0;
        Tensor constant =
            graph.addConstant(inner.elementType(), isEdge ? shape : Shape(),
                              converted(inner.elementType(), value), {"padding", SourceLocation()});
        if (isEdge)
          graph.setTileMapping(
              constant, graph.getTileMapping(inner.slice(isUpper ? inner.dim(dim) - 1 : 0,
                                                         isUpper ? inner.dim(dim) : 1, dim)));
        else
          graph.setTileMapping(constant, 0);
        return (isEdge ? constant : constant.flatten().broadcast(product(shape), 0).reshape(shape))
            .broadcast(count, dim);
      });
}

Tensor pad(Graph &graph, const Tensor &tensor, std::ptrdiff_t lower, std::ptrdiff_t upper,
           unsigned dim, Number value, padding::MappingMethod method) {
  return pad(graph, tensor, only(dim, lower), only(dim, upper), value, method);
}

Tensor pad(const Tensor &tensor, const vector<std::ptrdiff_t> &lower,
           const vector<std::ptrdiff_t> &upper, padding::Type type) {
  return padded(tensor, lower, upper,
                [&](const Tensor &inner, unsigned dim, size_t count, bool isUpper) {
                  const Tensor inwards = isUpper ? inner.reverse(dim) : inner;
                  const Tensor outwards = type == padding::Type::EDGE
                                              ? inwards.slice(0, 1, dim).broadcast(count, dim)
                                              : inwards.slice(1, count + 1, dim);
                  return isUpper ? outwards : outwards.reverse(dim);
                });
}

Tensor pad(const Tensor &tensor, std::ptrdiff_t lower, std::ptrdiff_t upper, unsigned dim,
           padding::Type type) {
  return pad(tensor, only(dim, lower), only(dim, upper), type);
}

void iota(Graph &graph, const Tensor &tensor, unsigned start, Sequence &program,
          const DebugContext &context) {
  program.add(Copy(counting(graph, tensor, start, context), tensor, false, named(context, "iota")));
}

void iota(Graph &graph, const Tensor &tensor, int start, Sequence &program,
          const DebugContext &context) {
  iota(graph, tensor, unsigned(start), program, context);
}

void encodeOneHot(Graph &graph, const Tensor &indices, const Tensor &encoded, Sequence &program,
                  const DebugContext &context) {
  mapped(graph, nameOf(encoded.elementType()) + string("(_1 == _2)"),
         oneHotOperands(graph, indices, encoded, context), program, named(context, "oneHot"),
         encoded);
}

void encodeOneHot(Graph &graph, const Tensor &indices, const Tensor &encoded, Sequence &program,
                  const Tensor &on, const Tensor &off, const DebugContext &context) {
  vector<Tensor> operands = oneHotOperands(graph, indices, encoded, context);
  operands.insert(operands.end(), {on.reshape({}), off.reshape({})});
  mapped(graph, "select(_1 == _2, _3, _4)", operands, program, named(context, "oneHot"), encoded);
}

Sequence countedLoop(Graph &graph, size_t begin, size_t end, size_t step,
                     const CountedLoopBodyType &body, const DebugContext &given) {
  const DebugContext context = named(given, "countedLoop");
  if (step == 0 || begin > end)
    fail<poplibs_error>("bad-value", "a loop cannot go from " + to_string(begin) + " to " +
                                         to_string(end) + " in steps of " + to_string(step));
  const Tensor count = counter(graph, UNSIGNED_INT, context);
  Sequence program, round{body(count)};
  fill(graph, count, program, begin, {context, "start"});
  mapped(graph, "_1 + " + to_string(step), {count}, round, {context, "step"}, count);
  program.add(Repeat((end - begin + step - 1) / step, round, context));
  return program;
}

Sequence countedLoop(Graph &graph, size_t count, const CountedLoopBodyType &body,
                     const DebugContext &context) {
  return countedLoop(graph, 0, count, 1, body, context);
}

Sequence countedForLoop(Graph &graph, const Tensor &count, int start, const Tensor &limit, int step,
                        const Program &body, const DebugContext &given) {
  const DebugContext context = named(given, "countedForLoop");
  Sequence program, test, round{body};
  fill(graph, count, program, start, {context, "start"});
  const Tensor goesOn =
      mapped(graph, "_1 != _2", {count.reshape({}), limit.reshape({})}, test, {context, "test"});
  mapped(graph, (step < 0 ? "_1 - " : "_1 + ") + to_string(std::llabs(step)), {count}, round,
         {context, "step"}, count);
  program.add(RepeatWhileTrue(test, goesOn, round, context));
  return program;
}

Sequence countedForLoop(Graph &graph, int start, const Tensor &limit, int step, const Program &body,
                        const DebugContext &context) {
  return countedForLoop(graph, counter(graph, limit.elementType(), context), start, limit, step,
                        body, context);
}

} // namespace popops

#undef LOOKUP
