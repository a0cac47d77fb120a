// Conversions between types.
#pragma once

#include <poplar/Graph.hpp>

namespace popops {

poplar::Tensor cast(poplar::Graph &graph, const poplar::Tensor &from, const poplar::Type &type,
                    poplar::program::Sequence &program, const poplar::DebugContext & = {});
void castWithOutput(poplar::Graph &graph, const poplar::Tensor &from, const poplar::Tensor &to,
                    poplar::program::Sequence &program, const poplar::DebugContext & = {});
poplar::program::Program cast(poplar::Graph &graph, const poplar::Tensor &from,
                              const poplar::Tensor &to, const poplar::DebugContext & = {});
void cast(poplar::Graph &graph, const poplar::Tensor &from, const poplar::Tensor &to,
          poplar::ComputeSet set);
poplar::Tensor cast(poplar::Graph &graph, const poplar::Tensor &from, const poplar::Type &type,
                    poplar::ComputeSet set, const poplar::DebugContext & = {});

} // namespace popops
