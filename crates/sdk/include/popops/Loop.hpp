// Loops with a counter.
#pragma once

#include <poplar/Graph.hpp>

namespace popops {

using CountedLoopBodyType = std::function<poplar::program::Program(const poplar::Tensor &count)>;

poplar::program::Sequence countedLoop(poplar::Graph &graph, std::size_t count,
                                      const CountedLoopBodyType &body,
                                      const poplar::DebugContext & = {});
poplar::program::Sequence countedLoop(poplar::Graph &graph, std::size_t begin, std::size_t end,
                                      std::size_t step, const CountedLoopBodyType &body,
                                      const poplar::DebugContext & = {});

// Runs until the count equals `limit`.
poplar::program::Sequence countedForLoop(poplar::Graph &graph, int start,
                                         const poplar::Tensor &limit, int step,
                                         const poplar::program::Program &body,
                                         const poplar::DebugContext & = {});
poplar::program::Sequence countedForLoop(poplar::Graph &graph, const poplar::Tensor &count,
                                         int start, const poplar::Tensor &limit, int step,
                                         const poplar::program::Program &body,
                                         const poplar::DebugContext & = {});

} // namespace popops
