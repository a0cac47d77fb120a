// Pooling, of [batch, channels, field...].
#pragma once

#include <poplar/Graph.hpp>

namespace popnn {

enum class PoolingType { MAX, AVG, SUM };

namespace pooling {

struct PoolParams {
  PoolParams(PoolingType type, const std::vector<std::size_t> &field,
             const std::vector<std::size_t> &kernel, const std::vector<unsigned> &stride,
             const std::vector<int> &lower, const std::vector<int> &upper, std::size_t channels,
             std::size_t batch, poplar::Type dType);
  std::size_t getNumFieldDims() const { return inputFieldShape.size(); }
  std::vector<std::size_t> getOutputFieldShape() const;

  PoolingType poolingType;
  std::vector<std::size_t> inputFieldShape, kernelShape;
  std::vector<unsigned> stride;
  std::vector<int> inputTruncationOrPaddingLower, inputTruncationOrPaddingUpper;
  std::size_t numChannels, batchSize;
  poplar::Type dType;
};

poplar::Tensor pool(poplar::Graph &graph, const PoolParams &params, const poplar::Tensor &in,
                    poplar::program::Sequence &program, const poplar::DebugContext & = {},
                    const poplar::OptionFlags & = {});

} // namespace pooling

} // namespace popnn
