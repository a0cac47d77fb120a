// Tests of whole tensors, which give a scalar.
#pragma once

#include <poplar/Graph.hpp>

namespace popops {

poplar::Tensor allTrue(poplar::Graph &graph, const poplar::Tensor &tensor,
                       poplar::program::Sequence &program, const poplar::DebugContext & = {});
poplar::Tensor hasNaN(poplar::Graph &graph, const poplar::Tensor &tensor,
                      poplar::program::Sequence &program, const poplar::DebugContext & = {});
poplar::Tensor hasNaNOrInf(poplar::Graph &graph, const poplar::Tensor &tensor,
                           poplar::program::Sequence &program, const poplar::DebugContext & = {});

} // namespace popops
