// Linear mappings, and tensors that are laid out as others are.
#pragma once

#include <poplar/Graph.hpp>
#include <poputil/DebugInfo.hpp>

namespace poputil {

poplar::Graph::TileToTensorMapping calcLinearTileMapping(const poplar::Graph &graph,
                                                         const std::vector<std::size_t> &shape,
                                                         unsigned minElementsPerTile,
                                                         unsigned grainSize, unsigned offset = 0,
                                                         bool ascending = true);
poplar::Graph::TileToTensorMapping calcLinearTileMapping(const poplar::Target &target,
                                                         const std::vector<std::size_t> &shape,
                                                         unsigned minElementsPerTile,
                                                         unsigned grainSize, unsigned offset = 0,
                                                         bool ascending = true);
poplar::Graph::TileToTensorMapping calcLinearTileMapping(const poplar::Graph &graph,
                                                         const poplar::Tensor &tensor,
                                                         unsigned offset = 0,
                                                         bool ascending = true);

void mapTensorLinearly(poplar::Graph &graph, const poplar::Tensor &tensor);
void mapTensorLinearly(poplar::Graph &graph, const poplar::Tensor &tensor,
                       unsigned minElementsPerTile, unsigned grainSize);
void mapTensorLinearlyWithOffset(poplar::Graph &graph, const poplar::Tensor &tensor,
                                 unsigned offset = 0, bool ascending = true);
void mapTensorLinearlyWithOffset(poplar::Graph &graph, const poplar::Tensor &tensor,
                                 unsigned minElementsPerTile, unsigned grainSize, unsigned offset,
                                 bool ascending = true);

// How many more elements the fullest tile has than it would under an even mapping.
unsigned getTileImbalance(const poplar::Graph::TileToTensorMapping &mapping,
                          unsigned minElementsPerTile = 0, unsigned grainSize = 1);
unsigned getTileImbalance(const poplar::Graph &graph, const poplar::Tensor &tensor,
                          unsigned minElementsPerTile = 0, unsigned grainSize = 1);

poplar::Tensor
cloneToIpu(poplar::Graph &graph, const poplar::Tensor &tensor, unsigned ipu,
           const poplar::DebugContext & = {},
           poplar::TensorCloneMethod = poplar::TensorCloneMethod::PRESERVE_ORDER_UNLESS_ALIASES);
poplar::Tensor
copyToIpu(poplar::Graph &graph, const poplar::Tensor &tensor, poplar::program::Sequence &program,
          unsigned ipu, const poplar::DebugContext & = {},
          poplar::TensorCloneMethod = poplar::TensorCloneMethod::PRESERVE_ORDER_UNLESS_ALIASES);
poplar::Tensor
createIpuCopy(poplar::Graph &graph, const poplar::Tensor &tensor, unsigned ipu,
              poplar::Tensor &copyFrom, poplar::Tensor &copyTo, const poplar::DebugContext & = {},
              poplar::TensorCloneMethod = poplar::TensorCloneMethod::PRESERVE_ORDER_UNLESS_ALIASES);
poplar::Tensor
cloneToGraph(poplar::Graph &from, poplar::Graph &to, const poplar::Tensor &tensor,
             const poplar::DebugContext & = {},
             poplar::TensorCloneMethod = poplar::TensorCloneMethod::PRESERVE_ORDER_UNLESS_ALIASES);
poplar::Tensor createBroadcastOperand(poplar::Graph &graph, const poplar::Tensor &full,
                                      const poplar::Type &type, unsigned dim, bool dither = false,
                                      const poplar::DebugContext & = {});

} // namespace poputil
