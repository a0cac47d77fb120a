// Counting, and one-hot rows.
#pragma once

#include <poplar/Graph.hpp>

namespace popops {

// A label that stands for no class.
constexpr unsigned MASKED_LABEL_CODE = 0xFFFFFFFF;

void iota(poplar::Graph &graph, const poplar::Tensor &tensor, unsigned start,
          poplar::program::Sequence &program, const poplar::DebugContext & = {});
void iota(poplar::Graph &graph, const poplar::Tensor &tensor, int start,
          poplar::program::Sequence &program, const poplar::DebugContext & = {});
void encodeOneHot(poplar::Graph &graph, const poplar::Tensor &indices,
                  const poplar::Tensor &encoded, poplar::program::Sequence &program,
                  const poplar::DebugContext & = {});
void encodeOneHot(poplar::Graph &graph, const poplar::Tensor &indices,
                  const poplar::Tensor &encoded, poplar::program::Sequence &program,
                  const poplar::Tensor &on, const poplar::Tensor &off,
                  const poplar::DebugContext & = {});

} // namespace popops
