// popnn: non-linearities, losses and pooling.
#include "../poplar/state.hpp"

#include <popnn/Loss.hpp>
#include <popnn/NonLinearity.hpp>
#include <popnn/Pooling.hpp>
#include <popops/Encoding.hpp>
#include <popops/Reduce.hpp>
#include <popops/Sort.hpp>

using namespace poplar;
using namespace poplar::detail;
using namespace poplar::program;
using popops::Operation;
using poputil::poplibs_error;

namespace popnn {
namespace {

// In the order of `NonLinearityType`. A gradient is of `_1`, at the activations `_2`.
const struct {
  const char *name, *value, *gradient;
} FUNCTIONS[] = {
    {"sigmoid", "sigmoid(_1)", "sigmoid_grad(_1, _2)"},
    {"hardSigmoid", "clamp(0.2 * _1 + 0.5, 0, 1)", nullptr},
    {"relu", "relu(_1)", "relu_grad(_1, _2)"},
    {"tanh", "tanh(_1)", "tanh_grad(_1, _2)"},
    {"gelu", "gelu(_1)",
     "t = tanh(0.7978845608 * _2 * (1 + 0.044715 * square(_2))); _1 * 0.5 * (1 + t + _2 * (1 - "
     "square(t)) * 0.7978845608 * (1 + 0.134145 * square(_2)))"},
    {"geluErf", "gelu_erf(_1)",
     "_1 * (0.5 + 0.5 * erf(0.7071067812 * _2) + 0.3989422804 * _2 * exp(-0.5 * square(_2)))"},
    {"swish", "_1 * sigmoid(_1)", "s = sigmoid(_2); _1 * s * (1 + _2 * (1 - s))"},
    {"softmax", nullptr, nullptr},
    {"softmax", nullptr, nullptr},
    {"softmaxScaled", nullptr, nullptr},
};

// PopLibs' factor, a little under the greatest half.
float scalingOf(NonLinearityType type) {
  return type == NonLinearityType::SOFTMAX_SCALED ? 62000 : 1;
}

Tensor apply(Graph &graph, NonLinearityType type, const Tensor &tensor, const Tensor &out,
             Sequence &program, const DebugContext &context) {
  const auto &function = FUNCTIONS[int(type)];
  if (type == NonLinearityType::SOFTMAX_SCALED) {
    // The scaling is there to keep what a half would lose, so until then the values are floats.
    const DebugContext own = named(context, function.name);
    const Tensor wide =
        tensor.elementType() == HALF ? mapped(graph, "f32(_1)", {tensor}, program, own) : tensor;
    return mapped(graph, nameOf(tensor.elementType()) + ("(_1 * " + spelt(scalingOf(type)) + ")"),
                  {apply(graph, NonLinearityType::SOFTMAX, wide, {}, program, own)}, program, own,
                  out);
  }
  if (!function.value)
    return addOp(graph,
                 Step("softmax", context, function.name).tensor("in", tensor).out(graph, out),
                 program);
  return mapped(graph, function.value, {tensor}, program, named(context, function.name), out);
}

const Tensor &matrix(const Tensor &rows) {
  if (rows.rank() != 2)
    fail<poplibs_error>("bad-shape", "the op takes rows of rank 2, not " + describe(rows));
  return rows;
}

Tensor placeOf(const char *op, Graph &graph, const Tensor &rows, Sequence &program,
               const DebugContext &context) {
  return addOp(graph, Step(op, context, op).tensor("in", matrix(rows)).out(graph), program)
      .reinterpret(UNSIGNED_INT);
}

} // namespace

Tensor nonLinearity(Graph &graph, NonLinearityType type, const Tensor &tensor, Sequence &program,
                    const DebugContext &context) {
  return apply(graph, type, tensor, {}, program, context);
}
void nonLinearityInPlace(Graph &graph, NonLinearityType type, const Tensor &tensor,
                         Sequence &program, const DebugContext &context) {
  apply(graph, type, tensor, tensor, program, context);
}
void nonLinearityInPlace(Graph &graph, NonLinearityType type, const Tensor &tensor, ComputeSet set,
                         const DebugContext &context) {
  apply(graph, type, tensor, tensor, setOf(graph, set).ops, context);
}

Tensor nonLinearity(Graph &graph, NonLinearityType type, const Tensor &tensor, float &scaling,
                    Sequence &program, const DebugContext &context) {
  scaling = scalingOf(type);
  return nonLinearity(graph, type, tensor, program, context);
}
void nonLinearityInPlace(Graph &graph, NonLinearityType type, const Tensor &tensor, float &scaling,
                         Sequence &program, const DebugContext &context) {
  scaling = scalingOf(type);
  nonLinearityInPlace(graph, type, tensor, program, context);
}

Tensor nonLinearityInputGradient(Graph &graph, NonLinearityType type, const Tensor &activations,
                                 const Tensor &gradient, Sequence &program,
                                 const DebugContext &context) {
  const auto &function = FUNCTIONS[int(type)];
  if (!function.gradient)
    refuse("`nonLinearityInputGradient` of " + string(function.name));
  return mapped(graph, function.gradient, {gradient, activations}, program,
                named(context, function.name + string("Gradient")));
}

Tensor logSoftmax(Graph &graph, const Tensor &tensor, Sequence &program,
                  const DebugContext &context) {
  return addOp(graph, Step("log_softmax", context, "logSoftmax").tensor("in", tensor).out(graph),
               program);
}
void logSoftmaxInPlace(Graph &graph, const Tensor &tensor, Sequence &program,
                       const DebugContext &context) {
  addOp(graph, Step("log_softmax", context, "logSoftmax").tensor("in", tensor).out(graph, tensor),
        program);
}

Program calcLoss(Graph &graph, const Tensor &outputs, const Tensor &labels, const Tensor &loss,
                 const Tensor &deltas, LossType type, const DebugContext &given) {
  const DebugContext context = named(given, "loss");
  Sequence program;
  const Tensor wanted = graph.clone(matrix(outputs), {context, "one_hot"});
  popops::encodeOneHot(graph, labels, wanted, program, {context, "one_hot"});
  const Tensor label = labels.flatten().expand({1}).reinterpret(UNSIGNED_INT);
  mapped(graph, "select(_3 == " + to_string(popops::MASKED_LABEL_CODE) + ", 0, _1 - _2)",
         {outputs, wanted, label}, program, {context, "deltas"}, deltas);
  // The least normal number keeps the logarithm finite.
  const string least = outputs.elementType() == HALF ? "6.103515625e-5" : "1.1754943508222875e-38";
  const Tensor terms =
      type == CROSS_ENTROPY_LOSS
          ? mapped(graph, "-_2 * log(max(_1, " + least + "))", {outputs, wanted}, program,
                   {context, "terms"})
          : mapped(graph, "0.5 * square(_1)", {deltas}, program, {context, "terms"});
  popops::reduceWithOutput(graph, terms, loss, {1}, Operation::ADD, program, {context, "sum"});
  return program;
}

Program calcLoss(Graph &graph, const Tensor &outputs, const Tensor &labels, const Tensor &loss,
                 const Tensor &deltas, const Tensor &numCorrect, LossType type,
                 const DebugContext &context) {
  const Program accuracy = calcAccuracy(graph, outputs, labels, numCorrect, context);
  return Sequence{accuracy, calcLoss(graph, outputs, labels, loss, deltas, type, context)};
}

Program calcLoss(Graph &graph, const Tensor &outputs, const Tensor &labels, const Tensor &loss,
                 const Tensor &deltas, const Tensor &deltasScale, const Tensor &outputScaling,
                 LossType type, const DebugContext &given) {
  if (type != CROSS_ENTROPY_LOSS)
    refuse("scales for a loss other than `CROSS_ENTROPY_LOSS`");
  const DebugContext context = named(given, "loss");
  Sequence program;
  const Tensor plain = mapped(graph, "f32(_1) / f32(_2)", {outputs, outputScaling.reshape({})},
                              program, {context, "unscale"});
  const Tensor gaps = graph.clone(plain, {context, "gaps"});
  program.add(calcLoss(graph, plain, labels, loss, gaps, type, context));
  mapped(graph, nameOf(deltas.elementType()) + string("(_1 * f32(_2))"),
         {gaps, deltasScale.reshape({})}, program, {context, "scale"}, deltas);
  return program;
}

Program calcLoss(Graph &graph, const Tensor &outputs, const Tensor &labels, const Tensor &loss,
                 const Tensor &deltas, const Tensor &deltasScale, const Tensor &outputScaling,
                 const Tensor &numCorrect, LossType type, const DebugContext &context) {
  const Program accuracy = calcAccuracy(graph, outputs, labels, numCorrect, context);
  return Sequence{accuracy, calcLoss(graph, outputs, labels, loss, deltas, deltasScale,
                                     outputScaling, type, context)};
}

Program calcAccuracy(Graph &graph, const Tensor &outputs, const Tensor &labels,
                     const Tensor &numCorrect, const DebugContext &given) {
  const DebugContext context(given, "accuracy");
  Sequence program;
  const Tensor hits =
      mapped(graph, "i32(_1 == _2)",
             {argMax(graph, outputs, program, context), labels.flatten().reinterpret(UNSIGNED_INT)},
             program, context);
  popops::reduceWithOutput(graph, hits, numCorrect.reinterpret(INT), {0}, {Operation::ADD, true},
                           program, context);
  return program;
}

Tensor argMax(Graph &graph, const Tensor &rows, Sequence &program, const DebugContext &context) {
  return placeOf("arg_max", graph, rows, program, context);
}
Tensor argMin(Graph &graph, const Tensor &rows, Sequence &program, const DebugContext &context) {
  return placeOf("arg_min", graph, rows, program, context);
}

std::pair<Tensor, Tensor> maxAndArgMax(Graph &graph, const Tensor &rows, Sequence &program,
                                       const DebugContext &context) {
  return {popops::reduce(graph, matrix(rows), {1}, Operation::MAX, program, context),
          argMax(graph, rows, program, context)};
}

std::pair<Tensor, Tensor> minAndArgMin(Graph &graph, const Tensor &rows, Sequence &program,
                                       const DebugContext &context) {
  return {popops::reduce(graph, matrix(rows), {1}, Operation::MIN, program, context),
          argMin(graph, rows, program, context)};
}

// Its results are [batch, 1, k].
Tensor topK(Graph &graph, const Tensor &rows, Tensor &indices, unsigned k, bool, Sequence &program,
            const DebugContext &context) {
  const auto top = popops::topKWithPermutation(graph, program, matrix(rows),
                                               {k, true, popops::SortOrder::DESCENDING}, context);
  indices = top.second.expand({1});
  return top.first.expand({1});
}

namespace pooling {

PoolParams::PoolParams(PoolingType type, const Shape &field, const Shape &kernel,
                       const vector<unsigned> &stride, const vector<int> &lower,
                       const vector<int> &upper, size_t channels, size_t batch, Type dType)
    : poolingType(type), inputFieldShape(field), kernelShape(kernel), stride(stride),
      inputTruncationOrPaddingLower(lower), inputTruncationOrPaddingUpper(upper),
      numChannels(channels), batchSize(batch), dType(dType) {}

Shape PoolParams::getOutputFieldShape() const {
  const size_t dims = getNumFieldDims();
  if (Shape{kernelShape.size(), stride.size(), inputTruncationOrPaddingLower.size(),
            inputTruncationOrPaddingUpper.size()} != Shape(4, dims) ||
      std::count(stride.begin(), stride.end(), 0u))
    fail<poplibs_error>("bad-shape", "a pooling needs a kernel, a stride above 0 and two paddings "
                                     "for each dimension of its field");
  Shape field;
  for (size_t dim = 0; dim < dims; ++dim) {
    const long room = long(inputFieldShape[dim]) + inputTruncationOrPaddingLower[dim] +
                      inputTruncationOrPaddingUpper[dim] - long(kernelShape[dim]);
    field.push_back(room < 0 ? 0 : room / stride[dim] + 1);
  }
  return field;
}

Tensor pool(Graph &graph, const PoolParams &params, const Tensor &given, Sequence &program,
            const DebugContext &context, const OptionFlags &options) {
  const char *const kinds[] = {"max", "average", "sum"};
  ignore(options, "a pooling");
  Tensor in = given;
  Shape lower, upper;
  for (unsigned dim = 0, dims = params.getOutputFieldShape().size(); dim < dims; ++dim) {
    const int before = params.inputTruncationOrPaddingLower[dim],
              after = params.inputTruncationOrPaddingUpper[dim];
    in = in.slice(std::max(-before, 0), in.dim(dim + 2) - std::max(-after, 0), dim + 2);
    lower.push_back(std::max(before, 0));
    upper.push_back(std::max(after, 0));
  }
  Step step("pool", context, "pool");
  step.tensor("in", in)
      .text("kind", kinds[int(params.poolingType)])
      .json("kernel", listOf(params.kernelShape))
      .json("stride", listOf(params.stride));
  return addOp(
      graph,
      step.json("padding_lower", listOf(lower)).json("padding_upper", listOf(upper)).out(graph),
      program);
}

} // namespace pooling
} // namespace popnn
