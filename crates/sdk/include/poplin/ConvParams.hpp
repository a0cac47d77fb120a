// What a convolution computes.
#pragma once

#include <poplar/Graph.hpp>

namespace poplin {

struct ConvParams {
  using Sizes = std::vector<unsigned>;

  // In this order, for each dimension of the field.
  struct InputTransform {
    InputTransform(std::size_t dims = 0);
    InputTransform(Sizes truncationLower, Sizes truncationUpper, Sizes dilation, Sizes paddingLower,
                   Sizes paddingUpper, std::vector<bool> flip);
    Sizes truncationLower, truncationUpper, dilation, paddingLower, paddingUpper;
    std::vector<bool> flip;
  };

  struct OutputTransform {
    OutputTransform(std::size_t dims = 0);
    OutputTransform(Sizes truncationLower, Sizes truncationUpper, Sizes stride, Sizes paddingLower,
                    Sizes paddingUpper);
    Sizes truncationLower, truncationUpper, stride, paddingLower, paddingUpper;
  };

  // The channels are those of one group.
  ConvParams() = default;
  ConvParams(poplar::Type type, std::size_t batch, const std::vector<std::size_t> &field,
             const std::vector<std::size_t> &kernel, std::size_t inChannels,
             std::size_t outChannels, std::size_t groups);
  ConvParams(poplar::Type inType, poplar::Type outType, std::size_t batch,
             const std::vector<std::size_t> &field, const std::vector<std::size_t> &kernel,
             std::size_t inChannels, std::size_t outChannels, std::size_t groups);
  ConvParams(poplar::Type inType, poplar::Type outType, std::size_t batch,
             const std::vector<std::size_t> &field, const std::vector<std::size_t> &kernel,
             std::size_t inChannels, std::size_t outChannels, std::size_t groups,
             InputTransform input, InputTransform kernelTransform, OutputTransform output);

  std::size_t getBatchSize() const { return batchSize; }
  std::size_t getNumConvGroups() const { return numConvGroups; }
  std::size_t getNumFieldDims() const { return inputFieldShape.size(); }
  std::size_t getNumInputChansPerConvGroup() const { return inputChannelsPerConvGroup; }
  std::size_t getNumOutputChansPerConvGroup() const { return outputChannelsPerConvGroup; }
  std::size_t getNumInputChans() const { return numConvGroups * inputChannelsPerConvGroup; }
  std::size_t getNumOutputChans() const { return numConvGroups * outputChannelsPerConvGroup; }
  std::size_t getInputSize(unsigned dim) const { return inputFieldShape.at(dim); }
  std::vector<std::size_t> getInputFieldShape() const { return inputFieldShape; }
  std::vector<std::size_t> getKernelShape() const { return kernelShape; }
  unsigned getTransformedInputSize(unsigned dim) const;
  unsigned getTransformedKernelSize(unsigned dim) const;
  std::size_t getUntransformedOutputSize(unsigned dim) const;
  std::size_t getOutputSize(unsigned dim) const;
  std::vector<std::size_t> getOutputFieldShape() const;
  void validate() const;

  poplar::Type inputType, outputType;
  std::size_t batchSize = 0;
  std::vector<std::size_t> inputFieldShape, kernelShape;
  std::size_t inputChannelsPerConvGroup = 0, outputChannelsPerConvGroup = 0, numConvGroups = 0;
  InputTransform inputTransform, kernelTransform;
  OutputTransform outputTransform;
};

// Those of the pass that gives the gradient of the input, with `transposeAndFlipWeights`.
ConvParams getGradientParams(const ConvParams &forward);

} // namespace poplin
