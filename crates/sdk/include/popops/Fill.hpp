// One value in every element. The work is done where the elements are.
#pragma once

#include <poplar/Graph.hpp>

namespace popops {

void fill(poplar::Graph &graph, const poplar::Tensor &tensor, poplar::program::Sequence &program,
          poplar::detail::Number value, const poplar::DebugContext & = {});
void fill(poplar::Graph &graph, const poplar::Tensor &tensor, unsigned tile, poplar::ComputeSet set,
          poplar::detail::Number value);
void fill(poplar::Graph &graph, const poplar::Tensor &tensor,
          const std::vector<poplar::Interval> &regions, unsigned tile, poplar::ComputeSet set,
          poplar::detail::Number value);
void fill(poplar::Graph &graph, const poplar::Tensor &tensor,
          const poplar::Graph::TileToTensorMapping &mapping, poplar::ComputeSet set,
          poplar::detail::Number value);

// For a call that names the type, as in `fill<float>`.
template <class T>
void fill(poplar::Graph &graph, const poplar::Tensor &tensor, poplar::program::Sequence &program,
          typename std::common_type<T>::type value, const poplar::DebugContext &context = {}) {
  fill(graph, tensor, program, poplar::detail::Number(value), context);
}

void zero(poplar::Graph &graph, const poplar::Tensor &tensor, poplar::program::Sequence &program,
          const poplar::DebugContext & = {});
void zero(poplar::Graph &graph, const poplar::Tensor &tensor, unsigned tile,
          poplar::ComputeSet set);
void zero(poplar::Graph &graph, const poplar::Tensor &tensor,
          const std::vector<poplar::Interval> &regions, unsigned tile, poplar::ComputeSet set);
void zero(poplar::Graph &graph, const poplar::Tensor &tensor,
          const poplar::Graph::TileToTensorMapping &mapping, poplar::ComputeSet set);

} // namespace popops
