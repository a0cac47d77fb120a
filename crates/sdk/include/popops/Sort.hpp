// Sorting, and the extremes of the last dimension.
#pragma once

#include <poplar/Graph.hpp>

namespace popops {

// These are ascending.
poplar::Tensor sort(poplar::Graph &graph, const poplar::Tensor &tensor, unsigned dim,
                    poplar::program::Sequence &program, const poplar::DebugContext & = {});
void sortInPlace(poplar::Graph &graph, const poplar::Tensor &tensor, unsigned dim,
                 poplar::program::Sequence &program, const poplar::DebugContext & = {});
// Gives the values, in the order of their keys.
poplar::Tensor sortKeyValue(poplar::Graph &graph, const poplar::Tensor &keys,
                            const poplar::Tensor &values, unsigned dim,
                            poplar::program::Sequence &program, const poplar::DebugContext & = {});
void sortKeyValueInPlace(poplar::Graph &graph, const poplar::Tensor &keys,
                         const poplar::Tensor &values, unsigned dim,
                         poplar::program::Sequence &program, const poplar::DebugContext & = {});

enum class SortOrder { NONE, ASCENDING, DESCENDING };

struct TopKParams {
  TopKParams(unsigned k, bool largest, SortOrder sortOrder, bool stableSort = false)
      : k(k), largest(largest), sortOrder(sortOrder), stableSort(stableSort) {}
  unsigned k;
  bool largest;
  SortOrder sortOrder;
  bool stableSort;
};

poplar::Tensor createTopKInput(poplar::Graph &graph, const poplar::Type &type,
                               const std::vector<std::size_t> &shape, const TopKParams &params,
                               const poplar::DebugContext & = {});
poplar::Tensor topK(poplar::Graph &graph, poplar::program::Sequence &program,
                    const poplar::Tensor &tensor, const TopKParams &params,
                    const poplar::DebugContext & = {});
std::pair<poplar::Tensor, poplar::Tensor>
topKKeyValue(poplar::Graph &graph, poplar::program::Sequence &program, const poplar::Tensor &keys,
             const poplar::Tensor &values, const TopKParams &params,
             const poplar::DebugContext & = {});
std::pair<poplar::Tensor, poplar::Tensor> topKWithPermutation(poplar::Graph &graph,
                                                              poplar::program::Sequence &program,
                                                              const poplar::Tensor &tensor,
                                                              const TopKParams &params,
                                                              const poplar::DebugContext & = {});

} // namespace popops
