// Splitting work, and other small helpers.
#pragma once

#include <climits>
#include <poplar/Graph.hpp>
#include <poputil/DebugInfo.hpp>

namespace poputil {

void mergeAdjacentRegions(std::vector<poplar::Interval> &regions);
void mergeAdjacentRegions(poplar::Graph::TileToTensorMapping &mapping);
std::vector<poplar::Interval> flattenIntervals(const poplar::Graph::TileToTensorMapping &intervals);
std::size_t intervalSequenceNumElements(const poplar::Graph::TileToTensorMapping &intervals);

// Into even parts of whole grains, and no more of them than makes the largest smaller.
poplar::Graph::TileToTensorMapping splitRegions(const std::vector<poplar::Interval> &regions,
                                                unsigned grainSize, unsigned maxParts,
                                                unsigned minPerPart = 0,
                                                unsigned maxPerPart = UINT_MAX,
                                                unsigned maxPerRegion = UINT_MAX);
poplar::Graph::TileToTensorMapping splitRegionsBetweenWorkers(
    const poplar::Target &target, const std::vector<poplar::Interval> &regions, unsigned grainSize,
    unsigned minPerPart = 0, unsigned maxPerPart = UINT_MAX, unsigned maxPerRegion = UINT_MAX);

// The same, where each region is several intervals that are contiguous on their tile.
std::vector<poplar::Graph::TileToTensorMapping>
splitRegions(const poplar::Graph::TileToTensorMapping &regions, unsigned grainSize,
             unsigned maxParts, unsigned minPerPart = 0, unsigned maxPerPart = UINT_MAX,
             unsigned maxPerRegion = UINT_MAX);
std::vector<poplar::Graph::TileToTensorMapping>
splitRegionsBetweenWorkers(const poplar::Target &target,
                           const poplar::Graph::TileToTensorMapping &regions, unsigned grainSize,
                           unsigned minPerPart = 0, unsigned maxPerPart = UINT_MAX,
                           unsigned maxPerRegion = UINT_MAX);

template <class T> std::vector<T> unflattenIndex(const std::vector<T> &shape, std::size_t index) {
  std::vector<T> place = shape;
  for (auto size = place.rbegin(); size != place.rend(); ++size) {
    const std::size_t outer = index / *size;
    *size = T(index - outer * *size);
    index = outer;
  }
  return place;
}

template <class T>
std::size_t flattenIndex(const std::vector<T> &shape, const std::vector<T> &place) {
  std::size_t index = 0, dim = 0;
  for (T size : shape)
    index = index * size + place.at(dim++);
  return index;
}

poplar::Tensor
duplicate(poplar::Graph &graph, const poplar::Tensor &tensor, poplar::program::Sequence &program,
          const poplar::DebugContext & = {},
          poplar::TensorCloneMethod = poplar::TensorCloneMethod::PRESERVE_ORDER_UNLESS_ALIASES);
poplar::Tensor
cloneN(poplar::Graph &graph, const poplar::Tensor &tensor, unsigned copies,
       const poplar::DebugContext & = {},
       poplar::TensorCloneMethod = poplar::TensorCloneMethod::PRESERVE_ORDER_UNLESS_ALIASES);
double castToDeviceHalfValue(const poplar::Target &target, double value);

} // namespace poputil
