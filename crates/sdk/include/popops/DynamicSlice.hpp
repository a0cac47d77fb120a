// Slices at offsets that only a run knows. One outside the tensor is an error.
#pragma once

#include <poplar/Graph.hpp>

namespace popops {

// Each op makes its own plan.
class SlicePlan {};

namespace embedding {
inline SlicePlan plan(const poplar::Graph &, const poplar::Type &, std::size_t, std::size_t,
                      const std::vector<std::size_t> &, const poplar::OptionFlags &) {
  return {};
}
} // namespace embedding

poplar::Tensor createSliceableTensor(poplar::Graph &graph, const poplar::Type &type,
                                     const std::vector<std::size_t> &shape,
                                     const std::vector<std::size_t> &dims,
                                     const std::vector<std::size_t> &sizes,
                                     std::size_t minGrainSize = 0,
                                     const poplar::DebugContext & = {});
poplar::Tensor createSliceableTensor(poplar::Graph &graph, const poplar::Type &type,
                                     const std::vector<std::size_t> &shape,
                                     const std::vector<std::size_t> &dims,
                                     const std::vector<std::size_t> &sizes, const SlicePlan &,
                                     const poplar::OptionFlags &options,
                                     const poplar::DebugContext & = {});
poplar::Tensor createSliceTensor(poplar::Graph &graph, const poplar::Tensor &tensor,
                                 const std::vector<std::size_t> &dims,
                                 const std::vector<std::size_t> &sizes, std::size_t numIndices,
                                 const poplar::DebugContext & = {});
poplar::Tensor createSliceTensor(poplar::Graph &graph, const poplar::Type &type,
                                 const std::vector<std::size_t> &shape,
                                 const std::vector<std::size_t> &dims,
                                 const std::vector<std::size_t> &sizes, std::size_t numIndices,
                                 const SlicePlan &, const poplar::OptionFlags &options,
                                 const poplar::DebugContext & = {});
poplar::Tensor createIndicesTensor(poplar::Graph &graph, const std::vector<std::size_t> &dims,
                                   std::size_t numIndices, const SlicePlan &,
                                   const poplar::OptionFlags &options,
                                   const poplar::DebugContext & = {});

poplar::Tensor dynamicSlice(poplar::Graph &graph, const poplar::Tensor &tensor,
                            const poplar::Tensor &offsets, const std::vector<std::size_t> &dims,
                            const std::vector<std::size_t> &sizes,
                            poplar::program::Sequence &program, const poplar::DebugContext & = {},
                            const poplar::OptionFlags & = {});
void dynamicSliceWithOutput(poplar::Graph &graph, const poplar::Tensor &out,
                            const poplar::Tensor &tensor, const poplar::Tensor &offsets,
                            const std::vector<std::size_t> &dims,
                            const std::vector<std::size_t> &sizes,
                            poplar::program::Sequence &program, const poplar::DebugContext & = {},
                            const poplar::OptionFlags & = {});
void dynamicUpdate(poplar::Graph &graph, const poplar::Tensor &tensor, const poplar::Tensor &slice,
                   const poplar::Tensor &offsets, const std::vector<std::size_t> &dims,
                   const std::vector<std::size_t> &sizes, poplar::program::Sequence &program,
                   const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});

// These take one dimension, and slices of 1.
poplar::Tensor multiSlice(poplar::Graph &graph, const poplar::Tensor &tensor,
                          const poplar::Tensor &offsets, const std::vector<std::size_t> &dims,
                          const std::vector<std::size_t> &sizes, poplar::program::Sequence &program,
                          const SlicePlan &, const poplar::OptionFlags &options,
                          const poplar::DebugContext & = {});
void multiUpdate(poplar::Graph &graph, const poplar::Tensor &tensor, const poplar::Tensor &slices,
                 const poplar::Tensor &offsets, const std::vector<std::size_t> &dims,
                 const std::vector<std::size_t> &sizes, poplar::program::Sequence &program,
                 const SlicePlan &, const poplar::OptionFlags &options,
                 const poplar::DebugContext & = {});
void multiUpdateAdd(poplar::Graph &graph, const poplar::Tensor &tensor,
                    const poplar::Tensor &slices, const poplar::Tensor &offsets,
                    const poplar::Tensor &scale, const std::vector<std::size_t> &dims,
                    const std::vector<std::size_t> &sizes, poplar::program::Sequence &program,
                    const SlicePlan &, const poplar::OptionFlags &options,
                    const poplar::DebugContext & = {});
void multiUpdateMax(poplar::Graph &graph, const poplar::Tensor &tensor,
                    const poplar::Tensor &slices, const poplar::Tensor &offsets,
                    const std::vector<std::size_t> &dims, const std::vector<std::size_t> &sizes,
                    poplar::program::Sequence &program, const SlicePlan &,
                    const poplar::OptionFlags &options, const poplar::DebugContext & = {});

struct GatherParams {
  GatherParams(std::size_t maxElementsPerTile = 65535) : maxElementsPerTile(maxElementsPerTile) {}
  std::size_t maxElementsPerTile;
};

poplar::Tensor createGatherInput(poplar::Graph &graph, const poplar::Type &type,
                                 const std::vector<std::size_t> &shape, unsigned axis,
                                 GatherParams = {}, const poplar::DebugContext & = {});
poplar::Tensor gather(poplar::Graph &graph, const poplar::Tensor &input,
                      const poplar::Tensor &indices, unsigned axis,
                      poplar::program::Sequence &program, GatherParams,
                      const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});

} // namespace popops
