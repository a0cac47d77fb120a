// Several convolutions that share their supersteps.
#pragma once

#include <poplin/Convolution.hpp>

namespace poplin {

namespace multiconv {

struct CreateTensorArgs {
  ConvParams params;
  poplar::OptionFlags options;
  std::string name;
};

struct ConvolutionArgs {
  poplar::Tensor inputs, weights;
  ConvParams params;
  poplar::OptionFlags options;
};

struct CalculateWeightDeltasArgs {
  poplar::Tensor zDeltas, activations;
  ConvParams params;
  poplar::OptionFlags options;
};

struct ConvWeightUpdateArgs {
  poplar::Tensor zDeltas, weights, activations, scale;
  ConvParams params;
  poplar::OptionFlags options;
};

struct ConvWeightUpdateArgsScalar {
  poplar::Tensor zDeltas, weights, activations;
  float scale;
  ConvParams params;
  poplar::OptionFlags options;
};

poplar::Tensor createInput(poplar::Graph &graph, const std::vector<CreateTensorArgs> &args,
                           unsigned index, const poplar::OptionFlags & = {},
                           PlanningCache * = nullptr);
poplar::Tensor createWeights(poplar::Graph &graph, const std::vector<CreateTensorArgs> &args,
                             unsigned index, const poplar::OptionFlags & = {},
                             PlanningCache * = nullptr);
std::vector<poplar::Tensor>
convolution(poplar::Graph &graph, const std::vector<ConvolutionArgs> &args,
            bool transposeAndFlipWeights, poplar::program::Sequence &program,
            const poplar::DebugContext & = {}, const poplar::OptionFlags & = {},
            PlanningCache * = nullptr);
std::vector<poplar::Tensor>
calculateWeightDeltas(poplar::Graph &graph, const std::vector<CalculateWeightDeltasArgs> &args,
                      poplar::program::Sequence &program, const poplar::DebugContext & = {},
                      const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
void convolutionWeightUpdate(poplar::Graph &graph, const std::vector<ConvWeightUpdateArgs> &args,
                             poplar::program::Sequence &program, const poplar::DebugContext & = {},
                             const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
void convolutionWeightUpdate(poplar::Graph &graph,
                             const std::vector<ConvWeightUpdateArgsScalar> &args,
                             poplar::program::Sequence &program, const poplar::DebugContext & = {},
                             const poplar::OptionFlags & = {}, PlanningCache * = nullptr);

} // namespace multiconv

} // namespace poplin
