// poplin: matrix products and convolutions.
#include "../poplar/state.hpp"

#include <poplin/MultiConvolution.hpp>
#include <popops/Cast.hpp>
#include <popops/Reduce.hpp>
#include <poputil/TileMapping.hpp>

using namespace poplar;
using namespace poplar::detail;
using namespace poplar::program;
using poputil::poplibs_error;

namespace poplin {
namespace {

Step &withOptions(Step &step, const OptionFlags &flags, Type type) {
  Options options(flags, "a matmul or a convolution");
  const string partials = options.text("partialsType", "float");
  // PopLibs too widens partials that are narrower than the operands.
  if (partials != "half" || type == HALF)
    step.text("partials", partials);
  if (options.has("availableMemoryProportion"))
    step.number("available_memory", options.number("availableMemoryProportion", 0));
  string pass = options.text("pass", options.text("fullyConnectedPass", "NONE"));
  pass.erase(0, pass.compare(0, 3, "FC_") == 0 ? 3 : 0);
  return pass.compare(0, 4, "NONE") == 0 ? step : step.text("pass", pass);
}

// The ops give the type of their operands. For a wider result those are widened first.
Tensor widened(Graph &graph, const Tensor &operand, Type outType, Sequence &program,
               const DebugContext &context) {
  if (operand.elementType() != HALF || outType != FLOAT)
    return operand;
  warn("ipusim multiplies in `float` when `half` operands give a `float` result, so it takes more "
       "cycles and memory than a device");
  return popops::cast(graph, operand, FLOAT, program, {context, "widen"});
}

// A new result, as its caller wants it.
Tensor delivered(Graph &graph, const Tensor &result, Type type, Sequence &program,
                 const DebugContext &context) {
  return result.elementType() == type
             ? result
             : popops::cast(graph, result, type, program, {context, "narrow"});
}

// `out` is empty, or has the type `type`.
Step productStep(Graph &graph, size_t rank, const Tensor &a, const Tensor &b, const Tensor &out,
                 Type type, Sequence &program, const DebugContext &context,
                 const OptionFlags &options) {
  if (a.rank() != rank || b.rank() != rank)
    fail<poplibs_error>("bad-shape", "this matmul takes operands of rank " + to_string(rank) +
                                         ", not " + describe(a) + " and " + describe(b));
  const vector<Tensor> operands{widened(graph, a, type, program, context),
                                widened(graph, b, type, program, context)};
  Step step("matmul", context, "matMul");
  return withOptions(step.tensors("in", operands).out(graph, out), options,
                     operands[0].elementType());
}

Tensor multiply(Graph &graph, size_t rank, const Tensor &a, const Tensor &b, Type type,
                Sequence &program, const DebugContext &context, const OptionFlags &options) {
  return delivered(
      graph,
      addOp(graph, productStep(graph, rank, a, b, {}, type, program, context, options), program),
      type, program, context);
}

enum Operand { LEFT, RIGHT, RESULT };

Tensor createOperand(Operand wanted, Graph &graph, size_t rank, Type inType, Type outType,
                     const Shape &aShape, const Shape &bShape, const DebugContext &context,
                     const OptionFlags &options) {
  const DebugContext other("unused", context.getLocation());
  const Tensor a = planned(graph, inType, aShape, wanted == LEFT ? context : other),
               b = planned(graph, inType, bShape, wanted == RIGHT ? context : other);
  Sequence never;
  const Tensor result =
      multiply(graph, rank, a, b, outType, never, wanted == RESULT ? context : other, options);
  return wanted == LEFT ? a : wanted == RIGHT ? b : graph.clone(result, context);
}

size_t dilated(size_t size, size_t dilation) { return size == 0 ? 0 : (size - 1) * dilation + 1; }

size_t transformedSize(size_t size, const ConvParams::InputTransform &own, unsigned dim) {
  return own.paddingLower.at(dim) +
         dilated(size - own.truncationLower.at(dim) - own.truncationUpper.at(dim),
                 own.dilation.at(dim)) +
         own.paddingUpper.at(dim);
}

Shape shapeOf(Shape leading, const Shape &rest) {
  leading.insert(leading.end(), rest.begin(), rest.end());
  return leading;
}

Shape inputShape(const ConvParams &params) {
  return shapeOf({params.batchSize, params.getNumInputChans()}, params.inputFieldShape);
}
Shape outputShape(const ConvParams &params) {
  return shapeOf({params.batchSize, params.getNumOutputChans()}, params.getOutputFieldShape());
}
Shape weightShape(const ConvParams &params) {
  return shapeOf(
      {params.numConvGroups, params.outputChannelsPerConvGroup, params.inputChannelsPerConvGroup},
      params.kernelShape);
}

void checkShape(const Tensor &tensor, const Shape &shape, const char *role) {
  if (tensor.shape() != shape)
    fail<poplibs_error>("bad-shape", string("the ") + role +
                                         " of this convolution must have the shape " +
                                         listOf(shape) + ", not " + listOf(tensor.shape()));
}

Tensor transposedAndFlipped(Tensor weights) {
  weights = weights.rank() > 2 ? weights.dimRoll(1, 2) : weights;
  for (unsigned dim = 3; dim < weights.rank(); ++dim)
    weights = weights.reverse(dim);
  return weights;
}

// `conv` has strides, dilations and the padding of its input. The other transforms become views:
// padding the kernel and truncating the output both only cut positions off the padded input.
class Convolution {
public:
  explicit Convolution(const ConvParams &params) : params(params) {
    params.validate();
    const auto &in = params.inputTransform, &kernel = params.kernelTransform;
    for (unsigned dim = 0; dim < params.getNumFieldDims(); ++dim) {
      for (bool isUpper : {false, true}) {
        const auto side = [&](const vector<unsigned> &lower, const vector<unsigned> &upper,
                              bool isFlipped) {
          return long((isUpper != isFlipped ? upper : lower)[dim]);
        };
        const long step = in.dilation[dim];
        const long left = side(in.paddingLower, in.paddingUpper, in.flip[dim]) -
                          side(kernel.paddingLower, kernel.paddingUpper, kernel.flip[dim]) -
                          side(params.outputTransform.truncationLower,
                               params.outputTransform.truncationUpper, false);
        cuts[isUpper].push_back(left < 0 ? (step - 1 - left) / step : 0);
        paddings[isUpper].push_back(left + cuts[isUpper].back() * step);
      }
    }
  }

  Tensor input(const Tensor &in) const {
    checkShape(in, inputShape(params), "input");
    return cut(viewed(in, params.inputTransform), cuts[0], cuts[1]);
  }

  Tensor weights(Tensor given) const {
    given = given.rank() + 1 == weightShape(params).size() && params.numConvGroups == 1
                ? given.expand({0})
                : given;
    checkShape(given, weightShape(params), "weights");
    return viewed(given.flatten(0, 2), params.kernelTransform);
  }

  // The part of an output that is not padding.
  Tensor output(const Tensor &out) const {
    checkShape(out, outputShape(params), "output");
    return cut(out, params.outputTransform.paddingLower, params.outputTransform.paddingUpper);
  }

  Tensor padded(Graph &graph, const Tensor &computed, Sequence &program,
                const DebugContext &context) const {
    const Tensor result = delivered(graph, computed, params.outputType, program, context);
    if (result.shape() == outputShape(params))
      return result;
    const Tensor out = graph.addVariable(result.elementType(), outputShape(params),
                                         VariableMappingMethod::LINEAR, context);
    pad(graph, out, program, context);
    program.add(Copy(result, output(out), false, context));
    return out;
  }

  void pad(Graph &graph, const Tensor &out, Sequence &program, const DebugContext &context) const {
    if (output(out).shape() != out.shape())
      addOp(graph, Step("fill", context, "convolution").number("value", 0).out(graph, out),
            program);
  }

  // `out` may be empty.
  Step forward(Step step, Graph &graph, const Tensor &in, const Tensor &given, const Tensor &out,
               Sequence &program, const OptionFlags &options) const {
    const auto operand = [&](const Tensor &own) {
      return widened(graph, own, params.outputType, program, {step.label, step.where});
    };
    return withKeys(step.tensors("in", {input(operand(in)), weights(operand(given))})
                        .out(graph, out.valid() ? output(out) : out),
                    params.outputType == FLOAT ? FLOAT : params.inputType, options);
  }

  // `out` has the weights' shape.
  Step gradient(Step step, Graph &graph, const Tensor &deltas, const Tensor &in, const Tensor &out,
                const OptionFlags &options) const {
    const auto &kernel = params.kernelTransform;
    const auto isUsed = [](const vector<unsigned> &sizes) {
      return std::count(sizes.begin(), sizes.end(), 0u) != long(sizes.size());
    };
    if (!out.valid() && (isUsed(kernel.truncationLower) || isUsed(kernel.truncationUpper)))
      refuse("`calculateWeightDeltas` for a truncated kernel");
    const Shape shape = out.valid() ? weights(out).shape() : shapeOf({0, 0}, params.kernelShape);
    step.tensors("in", {output(deltas), input(in)})
        .json("kernel", listOf(Shape(shape.begin() + 2, shape.end())));
    return withKeys(step.out(graph, out.valid() ? weights(out) : out), params.inputType, options);
  }

  // From a new result of `gradient`.
  Tensor asWeights(const Tensor &result) const {
    return viewed(result, params.kernelTransform).reshape(weightShape(params));
  }

private:
  template <class Sizes> static Tensor cut(Tensor tensor, const Sizes &lower, const Sizes &upper) {
    for (unsigned dim = 0; dim < lower.size(); ++dim)
      tensor = tensor.slice(lower[dim], tensor.dim(dim + 2) - upper[dim], dim + 2);
    return tensor;
  }

  static Tensor viewed(Tensor tensor, const ConvParams::InputTransform &transform) {
    tensor = cut(tensor, transform.truncationLower, transform.truncationUpper);
    for (unsigned dim = 0; dim < transform.flip.size(); ++dim)
      tensor = transform.flip[dim] ? tensor.reverse(dim + 2) : tensor;
    return tensor;
  }

  Step withKeys(Step &step, Type type, const OptionFlags &options) const {
    step.json("stride", listOf(params.outputTransform.stride))
        .json("dilation", listOf(params.kernelTransform.dilation))
        .json("input_dilation", listOf(params.inputTransform.dilation));
    step.json("padding_lower", listOf(paddings[0]))
        .json("padding_upper", listOf(paddings[1]))
        .number("groups", params.numConvGroups);
    return withOptions(step, options, type);
  }

  const ConvParams &params;
  // For the lower end and the upper.
  Shape cuts[2], paddings[2];
};

Tensor createOperand(Operand wanted, Graph &graph, const ConvParams &params,
                     const DebugContext &context, const OptionFlags &options) {
  const DebugContext other("unused", context.getLocation());
  params.validate();
  const Tensor in =
      planned(graph, params.inputType, inputShape(params), wanted == LEFT ? context : other);
  const Tensor weights =
      planned(graph, params.inputType, weightShape(params), wanted == RIGHT ? context : other);
  Sequence never;
  const Tensor result = convolution(graph, in, weights, params, false, never, other, options);
  return wanted == LEFT ? in : wanted == RIGHT ? weights : graph.clone(result, context);
}

Shape allButChannels(const Tensor &activations) {
  Shape dims{0};
  for (size_t dim = 2; dim < activations.rank(); ++dim)
    dims.push_back(dim);
  return dims;
}

} // namespace

#define REST const DebugContext &context, const OptionFlags &options, PlanningCache *
#define SHAPES const Shape &aShape, const Shape &bShape, REST

Tensor matMul(Graph &graph, const Tensor &a, const Tensor &b, Sequence &program, REST) {
  return multiply(graph, 2, a, b, a.elementType(), program, context, options);
}

#define FORMS(Grouped, rank)                                                                       \
  Tensor matMul##Grouped(Graph &graph, const Tensor &a, const Tensor &b, Sequence &program,        \
                         const Type &type, REST) {                                                 \
    return multiply(graph, rank, a, b, type, program, context, options);                           \
  }                                                                                                \
  void matMul##Grouped##WithOutput(Graph &graph, const Tensor &a, const Tensor &b,                 \
                                   const Tensor &out, Sequence &program, REST) {                   \
    addOp(graph,                                                                                   \
          productStep(graph, rank, a, b, out, out.elementType(), program, context, options),       \
          program);                                                                                \
  }                                                                                                \
  void matMul##Grouped##Acc(Graph &graph, const Tensor &c, float scale, const Tensor &a,           \
                            const Tensor &b, Sequence &program, REST) {                            \
    addOp(graph,                                                                                   \
          productStep(graph, rank, a, b, c, c.elementType(), program, context, options)            \
              .flag("update", true)                                                                \
              .number("scale", scale),                                                             \
          program);                                                                                \
  }                                                                                                \
  void matMul##Grouped##Acc(Graph &graph, const Tensor &c, const Tensor &scale, const Tensor &a,   \
                            const Tensor &b, Sequence &program, REST) {                            \
    addOp(graph,                                                                                   \
          productStep(graph, rank, a, b, c, c.elementType(), program, context, options)            \
              .flag("update", true)                                                                \
              .tensor("scale", asScale(graph, scale, program, context)),                           \
          program);                                                                                \
  }
FORMS(, 2)
FORMS(Grouped, 3)
#undef FORMS

#define FORMS(Name, operand)                                                                       \
  Tensor createMatMul##Name(Graph &graph, const Type &type, SHAPES) {                              \
    return createOperand(operand, graph, 2, type, type, aShape, bShape, context, options);         \
  }                                                                                                \
  Tensor createMatMul##Name(Graph &graph, const Type &inType, const Type &outType, SHAPES) {       \
    return createOperand(operand, graph, 2, inType, outType, aShape, bShape, context, options);    \
  }                                                                                                \
  Tensor createMatMulGrouped##Name(Graph &graph, const Type &inType, const Type &outType,          \
                                   SHAPES) {                                                       \
    return createOperand(operand, graph, 3, inType, outType, aShape, bShape, context, options);    \
  }
FORMS(InputLHS, LEFT)
FORMS(InputRHS, RIGHT)
FORMS(Output, RESULT)
#undef FORMS

Tensor transposeGroupedMatrix(const Tensor &matrices) { return matrices.dimShuffle({0, 2, 1}); }

void matMulReportPlan(std::ostream &out, const Graph &, const Type &, const Type &, const Shape &,
                      const Shape &, const OptionFlags &, PlanningCache *) {
  out << "ipusim gives the plan with its step, in the profile.\n";
}

void reportPlanInfo(std::ostream &out, const Graph &graph, const ConvParams &, const OptionFlags &,
                    PlanningCache *) {
  matMulReportPlan(out, graph, {}, {}, {}, {});
}

ConvParams::InputTransform::InputTransform(size_t dims)
    : truncationLower(dims), truncationUpper(dims), dilation(dims, 1), paddingLower(dims),
      paddingUpper(dims), flip(dims) {}

ConvParams::InputTransform::InputTransform(Sizes truncationLower, Sizes truncationUpper,
                                           Sizes dilation, Sizes paddingLower, Sizes paddingUpper,
                                           vector<bool> flip)
    : truncationLower(truncationLower), truncationUpper(truncationUpper), dilation(dilation),
      paddingLower(paddingLower), paddingUpper(paddingUpper), flip(flip) {}

ConvParams::OutputTransform::OutputTransform(size_t dims)
    : truncationLower(dims), truncationUpper(dims), stride(dims, 1), paddingLower(dims),
      paddingUpper(dims) {}

ConvParams::OutputTransform::OutputTransform(Sizes truncationLower, Sizes truncationUpper,
                                             Sizes stride, Sizes paddingLower, Sizes paddingUpper)
    : truncationLower(truncationLower), truncationUpper(truncationUpper), stride(stride),
      paddingLower(paddingLower), paddingUpper(paddingUpper) {}

#define SIZES                                                                                      \
  size_t batch, const Shape &field, const Shape &kernel, size_t inChannels, size_t outChannels,    \
      size_t groups

ConvParams::ConvParams(Type type, SIZES)
    : ConvParams(type, type, batch, field, kernel, inChannels, outChannels, groups) {}

ConvParams::ConvParams(Type inType, Type outType, SIZES)
    : ConvParams(inType, outType, batch, field, kernel, inChannels, outChannels, groups,
                 field.size(), field.size(), field.size()) {}

ConvParams::ConvParams(Type inType, Type outType, SIZES, InputTransform input,
                       InputTransform kernelTransform, OutputTransform output)
    : inputType(inType), outputType(outType), batchSize(batch), inputFieldShape(field),
      kernelShape(kernel), inputChannelsPerConvGroup(inChannels),
      outputChannelsPerConvGroup(outChannels), numConvGroups(groups), inputTransform(input),
      kernelTransform(kernelTransform), outputTransform(output) {}

unsigned ConvParams::getTransformedInputSize(unsigned dim) const {
  return transformedSize(inputFieldShape.at(dim), inputTransform, dim);
}
unsigned ConvParams::getTransformedKernelSize(unsigned dim) const {
  return transformedSize(kernelShape.at(dim), kernelTransform, dim);
}

size_t ConvParams::getUntransformedOutputSize(unsigned dim) const {
  return std::max(long(getTransformedInputSize(dim)) + 1 - long(getTransformedKernelSize(dim)), 0L);
}

size_t ConvParams::getOutputSize(unsigned dim) const {
  const OutputTransform &own = outputTransform;
  const size_t kept = getUntransformedOutputSize(dim) - own.truncationLower.at(dim) -
                      own.truncationUpper.at(dim),
               stride = std::max(own.stride.at(dim), 1u);
  return own.paddingLower.at(dim) + (kept + stride - 1) / stride + own.paddingUpper.at(dim);
}

Shape ConvParams::getOutputFieldShape() const {
  Shape field;
  while (field.size() < getNumFieldDims())
    field.push_back(getOutputSize(field.size()));
  return field;
}

void ConvParams::validate() const {
  const size_t dims = getNumFieldDims();
  const OutputTransform &out = outputTransform;
  Shape lengths{kernelShape.size(), out.truncationLower.size(), out.truncationUpper.size(),
                out.stride.size(),  out.paddingLower.size(),    out.paddingUpper.size()};
  for (const InputTransform *own : {&inputTransform, &kernelTransform})
    lengths = shapeOf(lengths, {own->truncationLower.size(), own->truncationUpper.size(),
                                own->dilation.size(), own->paddingLower.size(),
                                own->paddingUpper.size(), own->flip.size()});
  if (lengths != Shape(lengths.size(), dims))
    fail<poplibs_error>(
        "bad-shape",
        "the kernel and each transform of a convolution need an entry for each of the field's " +
            to_string(dims) + " dimension(s)");
  for (unsigned dim = 0; dim < dims; ++dim) {
    const auto cuts = [&](const Sizes &lower, const Sizes &upper) {
      return size_t(lower[dim]) + upper[dim];
    };
    if (!inputTransform.dilation[dim] || !kernelTransform.dilation[dim] || !out.stride[dim])
      fail<poplibs_error>("bad-value", "a convolution has a stride or a dilation of 0");
    if (cuts(inputTransform.truncationLower, inputTransform.truncationUpper) >
            inputFieldShape[dim] ||
        cuts(kernelTransform.truncationLower, kernelTransform.truncationUpper) > kernelShape[dim] ||
        cuts(out.truncationLower, out.truncationUpper) > getUntransformedOutputSize(dim))
      fail<poplibs_error>("bad-shape", "a convolution truncates more of dimension " +
                                           to_string(dim) + " than there is");
  }
}

// Each transform is undone in turn: the output's by the input's, and the reverse.
ConvParams getGradientParams(const ConvParams &forward) {
  forward.validate();
  ConvParams back(forward.inputType, forward.outputType, forward.batchSize,
                  forward.getOutputFieldShape(), forward.kernelShape,
                  forward.outputChannelsPerConvGroup, forward.inputChannelsPerConvGroup,
                  forward.numConvGroups);
  const auto &in = forward.inputTransform, &kernel = forward.kernelTransform;
  const auto &out = forward.outputTransform;
  if (std::count(in.flip.begin(), in.flip.end(), true))
    refuse("`getGradientParams` for a flipped input");
  back.kernelTransform = {kernel.truncationUpper, kernel.truncationLower, kernel.dilation,
                          kernel.paddingUpper,    kernel.paddingLower,    kernel.flip};
  back.inputTransform = {out.paddingLower,    out.paddingUpper,    out.stride,
                         out.truncationLower, out.truncationUpper, in.flip};
  back.outputTransform = {in.paddingLower, in.paddingUpper, in.dilation, in.truncationLower,
                          in.truncationUpper};
  for (unsigned dim = 0; dim < forward.getNumFieldDims(); ++dim) {
    const unsigned reach = forward.getTransformedKernelSize(dim) - 1;
    const size_t skipped =
        forward.getUntransformedOutputSize(dim) - back.getTransformedInputSize(dim);
    back.inputTransform.paddingLower[dim] += reach;
    back.inputTransform.paddingUpper[dim] += reach + skipped;
  }
  return back;
}

Tensor createInput(Graph &graph, const ConvParams &params, REST) {
  return createOperand(LEFT, graph, params, context, options);
}
Tensor createWeights(Graph &graph, const ConvParams &params, REST) {
  return createOperand(RIGHT, graph, params, context, options);
}
Tensor createConvOutput(Graph &graph, const ConvParams &params, REST) {
  return createOperand(RESULT, graph, params, context, options);
}
Tensor createBiases(Graph &graph, const Tensor &activations, const DebugContext &context) {
  return poputil::createBroadcastOperand(graph, activations, activations.elementType(), 1, false,
                                         context);
}

Tensor convolution(Graph &graph, const Tensor &in, const Tensor &weights, const ConvParams &params,
                   bool isFlipped, Sequence &program, REST) {
  const Convolution own(params);
  const Step step =
      own.forward(Step("conv", context, "convolution"), graph, in,
                  isFlipped ? transposedAndFlipped(weights) : weights, {}, program, options);
  return own.padded(graph, addOp(graph, step, program), program, context);
}

void convolutionWithOutput(Graph &graph, const Tensor &in, const Tensor &weights, const Tensor &out,
                           const ConvParams &params, bool isFlipped, Sequence &program, REST) {
  const Convolution own(params);
  own.pad(graph, out, program, context);
  addOp(graph,
        own.forward(Step("conv", context, "convolution"), graph, in,
                    isFlipped ? transposedAndFlipped(weights) : weights, out, program, options),
        program);
}

void weightsTransposeChansFlipXY(Graph &, const Tensor &from, const Tensor &to, Sequence &program,
                                 const DebugContext &context, const OptionFlags &options) {
  ignore(options, "a transposition of weights");
  checkShape(to, transposedAndFlipped(from).shape(), "weights");
  program.add(Copy(transposedAndFlipped(from), to, false, context));
}

void addBias(Graph &graph, const Tensor &activations, const Tensor &biases, Sequence &program,
             const DebugContext &context) {
  mapped(graph, "_1 + _2",
         {activations, biases.expand(Shape(allButChannels(activations).size() - 1, 1))}, program,
         named(context, "addBias"), activations);
}

Tensor calculateWeightDeltas(Graph &graph, const Tensor &deltas, const Tensor &activations,
                             const ConvParams &params, Sequence &program, REST) {
  const Convolution own(params);
  return own.asWeights(addOp(graph,
                             own.gradient(Step("conv_weight_grad", context, "weightDeltas"), graph,
                                          deltas, activations, {}, options),
                             program));
}

// Makes a gradient's step add to the weights, at a scale.
static Step updating(Step step, float scale, Graph &, Sequence &, const DebugContext &) {
  return step.flag("update", true).number("scale", scale);
}
static Step updating(Step step, const Tensor &scale, Graph &graph, Sequence &program,
                     const DebugContext &context) {
  return step.flag("update", true).tensor("scale", asScale(graph, scale, program, context));
}

void convolutionWeightUpdate(Graph &graph, const Tensor &deltas, const Tensor &weights,
                             const Tensor &activations, const ConvParams &params, float scale,
                             Sequence &program, REST) {
  const Step step = Convolution(params).gradient(Step("conv_weight_grad", context, "weightUpdate"),
                                                 graph, deltas, activations, weights, options);
  addOp(graph, updating(step, scale, graph, program, context), program);
}

void convolutionWeightUpdate(Graph &graph, const Tensor &deltas, const Tensor &weights,
                             const Tensor &activations, const ConvParams &params,
                             const Tensor &scale, Sequence &program, REST) {
  const Step step = Convolution(params).gradient(Step("conv_weight_grad", context, "weightUpdate"),
                                                 graph, deltas, activations, weights, options);
  addOp(graph, updating(step, scale, graph, program, context), program);
}

void convolutionBiasUpdate(Graph &graph, const Tensor &deltas, const Tensor &biases,
                           const Tensor &scale, const OptionFlags &options, Sequence &program,
                           const DebugContext &context) {
  ignore(options, "an update of biases");
  popops::reduceWithOutput(graph, deltas, biases, allButChannels(deltas),
                           {popops::Operation::ADD, true, asScale(graph, scale, program, context)},
                           program, named(context, "biasUpdate"));
}

void convolutionBiasUpdate(Graph &graph, const Tensor &deltas, const Tensor &biases, float scale,
                           const OptionFlags &options, Sequence &program,
                           const DebugContext &context) {
  const Tensor constant = graph.addConstant(FLOAT, {}, scale, context);
  graph.setTileMapping(constant, 0);
  convolutionBiasUpdate(graph, deltas, biases, constant, options, program, context);
}

namespace multiconv {
namespace {

vector<Tensor> together(Graph &graph, const vector<Step> &tables, Sequence &program,
                        const DebugContext &context, const OptionFlags &options) {
  ignore(options, "a multi-convolution");
  return tables.empty()
             ? vector<Tensor>()
             : addOps(graph,
                      Step("multi_conv", context, "multiConvolution").tables("convs", tables),
                      program);
}

Step gradientTable() { return Step().text("op", "conv_weight_grad"); }

// The operands of all are planned at once, and only one is kept.
Tensor createOperand(Operand wanted, Graph &graph, const vector<CreateTensorArgs> &args,
                     unsigned index, const OptionFlags &options) {
  if (index >= args.size())
    fail<poplibs_error>("bad-value", "there is no convolution " + to_string(index) + " among " +
                                         to_string(args.size()));
  vector<ConvolutionArgs> all;
  for (const CreateTensorArgs &one : args) {
    const auto operand = [&](Operand role, const Shape &shape) {
      return planned(
          graph, one.params.inputType, shape,
          {role == wanted && all.size() == index ? one.name : "unused", SourceLocation()});
    };
    all.push_back({operand(LEFT, inputShape(one.params)), operand(RIGHT, weightShape(one.params)),
                   one.params, one.options});
  }
  Sequence never;
  convolution(graph, all, false, never, SourceLocation(), options);
  return wanted == LEFT ? all[index].inputs : all[index].weights;
}

} // namespace

Tensor createInput(Graph &graph, const vector<CreateTensorArgs> &args, unsigned index,
                   const OptionFlags &options, PlanningCache *) {
  return createOperand(LEFT, graph, args, index, options);
}
Tensor createWeights(Graph &graph, const vector<CreateTensorArgs> &args, unsigned index,
                     const OptionFlags &options, PlanningCache *) {
  return createOperand(RIGHT, graph, args, index, options);
}

vector<Tensor> convolution(Graph &graph, const vector<ConvolutionArgs> &args, bool isFlipped,
                           Sequence &program, REST) {
  vector<Step> tables;
  for (const ConvolutionArgs &one : args)
    tables.push_back(Convolution(one.params)
                         .forward(Step(), graph, one.inputs,
                                  isFlipped ? transposedAndFlipped(one.weights) : one.weights, {},
                                  program, one.options));
  vector<Tensor> results = together(graph, tables, program, context, options);
  for (size_t place = 0; place < args.size(); ++place)
    results[place] =
        Convolution(args[place].params).padded(graph, results[place], program, context);
  return results;
}

vector<Tensor> calculateWeightDeltas(Graph &graph, const vector<CalculateWeightDeltasArgs> &args,
                                     Sequence &program, REST) {
  vector<Step> tables;
  for (const CalculateWeightDeltasArgs &one : args)
    tables.push_back(
        Convolution(one.params)
            .gradient(gradientTable(), graph, one.zDeltas, one.activations, {}, one.options));
  vector<Tensor> results = together(graph, tables, program, context, options);
  for (size_t place = 0; place < args.size(); ++place)
    results[place] = Convolution(args[place].params).asWeights(results[place]);
  return results;
}

template <class Args>
static void updateWeights(Graph &graph, const vector<Args> &args, Sequence &program, REST) {
  vector<Step> tables;
  for (const Args &one : args)
    tables.push_back(updating(Convolution(one.params)
                                  .gradient(gradientTable(), graph, one.zDeltas, one.activations,
                                            one.weights, one.options),
                              one.scale, graph, program, context));
  together(graph, tables, program, context, options);
}

void convolutionWeightUpdate(Graph &graph, const vector<ConvWeightUpdateArgs> &args,
                             Sequence &program, REST) {
  updateWeights(graph, args, program, context, options, nullptr);
}

void convolutionWeightUpdate(Graph &graph, const vector<ConvWeightUpdateArgsScalar> &args,
                             Sequence &program, REST) {
  updateWeights(graph, args, program, context, options, nullptr);
}

} // namespace multiconv
} // namespace poplin

#undef REST
#undef SHAPES
#undef SIZES
