// Non-linearities. A softmax is along the last dimension.
#pragma once

#include <poplar/Graph.hpp>

namespace popnn {

enum class NonLinearityType {
  SIGMOID,
  HARD_SIGMOID,
  RELU,
  TANH,
  GELU,
  GELU_ERF,
  SWISH,
  SOFTMAX,
  SOFTMAX_STABLE,
  SOFTMAX_SCALED
};

poplar::Tensor nonLinearity(poplar::Graph &graph, NonLinearityType type,
                            const poplar::Tensor &tensor, poplar::program::Sequence &program,
                            const poplar::DebugContext & = {});
void nonLinearityInPlace(poplar::Graph &graph, NonLinearityType type, const poplar::Tensor &tensor,
                         poplar::program::Sequence &program, const poplar::DebugContext & = {});
void nonLinearityInPlace(poplar::Graph &graph, NonLinearityType type, const poplar::Tensor &tensor,
                         poplar::ComputeSet set, const poplar::DebugContext & = {});
// These say what the results are multiplied by, which is 1 but for `SOFTMAX_SCALED`.
poplar::Tensor nonLinearity(poplar::Graph &graph, NonLinearityType type,
                            const poplar::Tensor &tensor, float &scaling,
                            poplar::program::Sequence &program, const poplar::DebugContext & = {});
void nonLinearityInPlace(poplar::Graph &graph, NonLinearityType type, const poplar::Tensor &tensor,
                         float &scaling, poplar::program::Sequence &program,
                         const poplar::DebugContext & = {});
// `activations` are the outputs, but for GELU and swish the inputs.
poplar::Tensor nonLinearityInputGradient(poplar::Graph &graph, NonLinearityType type,
                                         const poplar::Tensor &activations,
                                         const poplar::Tensor &gradient,
                                         poplar::program::Sequence &program,
                                         const poplar::DebugContext & = {});

#define IPUSIM_NAMED(function, TYPE)                                                               \
  inline poplar::Tensor function(poplar::Graph &graph, const poplar::Tensor &tensor,               \
                                 poplar::program::Sequence &program,                               \
                                 const poplar::DebugContext &context = {}) {                       \
    return nonLinearity(graph, NonLinearityType::TYPE, tensor, program, context);                  \
  }                                                                                                \
  inline void function##InPlace(poplar::Graph &graph, const poplar::Tensor &tensor,                \
                                poplar::program::Sequence &program,                                \
                                const poplar::DebugContext &context = {}) {                        \
    nonLinearityInPlace(graph, NonLinearityType::TYPE, tensor, program, context);                  \
  }
IPUSIM_NAMED(sigmoid, SIGMOID)
IPUSIM_NAMED(relu, RELU)
IPUSIM_NAMED(tanh, TANH)
IPUSIM_NAMED(gelu, GELU)
IPUSIM_NAMED(geluErf, GELU_ERF)
IPUSIM_NAMED(swish, SWISH)
IPUSIM_NAMED(softmax, SOFTMAX)
IPUSIM_NAMED(softmaxStable, SOFTMAX_STABLE)
IPUSIM_NAMED(scaledSoftmaxStable, SOFTMAX_SCALED)
#undef IPUSIM_NAMED

poplar::Tensor logSoftmax(poplar::Graph &graph, const poplar::Tensor &tensor,
                          poplar::program::Sequence &program, const poplar::DebugContext & = {});
void logSoftmaxInPlace(poplar::Graph &graph, const poplar::Tensor &tensor,
                       poplar::program::Sequence &program, const poplar::DebugContext & = {});

} // namespace popnn
