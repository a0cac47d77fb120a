// Convolutions, of [batch, channels, field...] by [groups, out channels, in channels, kernel...].
#pragma once

#include <poplin/ConvParams.hpp>
#include <poplin/MatMul.hpp>

namespace poplin {

poplar::Tensor createInput(poplar::Graph &graph, const ConvParams &params,
                           const poplar::DebugContext & = {}, const poplar::OptionFlags & = {},
                           PlanningCache * = nullptr);
poplar::Tensor createWeights(poplar::Graph &graph, const ConvParams &params,
                             const poplar::DebugContext & = {}, const poplar::OptionFlags & = {},
                             PlanningCache * = nullptr);
poplar::Tensor createConvOutput(poplar::Graph &graph, const ConvParams &params,
                                const poplar::DebugContext & = {}, const poplar::OptionFlags & = {},
                                PlanningCache * = nullptr);
poplar::Tensor createBiases(poplar::Graph &graph, const poplar::Tensor &activations,
                            const poplar::DebugContext & = "biases");

poplar::Tensor convolution(poplar::Graph &graph, const poplar::Tensor &in,
                           const poplar::Tensor &weights, const ConvParams &params,
                           bool transposeAndFlipWeights, poplar::program::Sequence &program,
                           const poplar::DebugContext & = {}, const poplar::OptionFlags & = {},
                           PlanningCache * = nullptr);
void convolutionWithOutput(poplar::Graph &graph, const poplar::Tensor &in,
                           const poplar::Tensor &weights, const poplar::Tensor &out,
                           const ConvParams &params, bool transposeAndFlipWeights,
                           poplar::program::Sequence &program, const poplar::DebugContext & = {},
                           const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
void weightsTransposeChansFlipXY(poplar::Graph &graph, const poplar::Tensor &from,
                                 const poplar::Tensor &to, poplar::program::Sequence &program,
                                 const poplar::DebugContext & = {},
                                 const poplar::OptionFlags & = {});
void addBias(poplar::Graph &graph, const poplar::Tensor &activations, const poplar::Tensor &biases,
             poplar::program::Sequence &program, const poplar::DebugContext & = {});

// `params` are those of the forward pass.
poplar::Tensor calculateWeightDeltas(poplar::Graph &graph, const poplar::Tensor &deltas,
                                     const poplar::Tensor &activations, const ConvParams &params,
                                     poplar::program::Sequence &program,
                                     const poplar::DebugContext & = {},
                                     const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
void convolutionWeightUpdate(poplar::Graph &graph, const poplar::Tensor &deltas,
                             const poplar::Tensor &weights, const poplar::Tensor &activations,
                             const ConvParams &params, float scale,
                             poplar::program::Sequence &program, const poplar::DebugContext & = {},
                             const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
void convolutionBiasUpdate(poplar::Graph &graph, const poplar::Tensor &deltas,
                           const poplar::Tensor &biases, float scale,
                           const poplar::OptionFlags &options, poplar::program::Sequence &program,
                           const poplar::DebugContext & = {});
void convolutionWeightUpdate(poplar::Graph &graph, const poplar::Tensor &deltas,
                             const poplar::Tensor &weights, const poplar::Tensor &activations,
                             const ConvParams &params, const poplar::Tensor &scale,
                             poplar::program::Sequence &program, const poplar::DebugContext & = {},
                             const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
void convolutionBiasUpdate(poplar::Graph &graph, const poplar::Tensor &deltas,
                           const poplar::Tensor &biases, const poplar::Tensor &scale,
                           const poplar::OptionFlags &options, poplar::program::Sequence &program,
                           const poplar::DebugContext & = {});

void reportPlanInfo(std::ostream &out, const poplar::Graph &graph, const ConvParams &params,
                    const poplar::OptionFlags & = {}, PlanningCache * = nullptr);

} // namespace poplin
