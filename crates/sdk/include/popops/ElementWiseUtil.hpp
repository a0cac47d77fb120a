// Outputs for element-wise work.
#pragma once

#include <poplar/Graph.hpp>

namespace popops {

poplar::Tensor createOutputForElementWiseOp(poplar::Graph &graph,
                                            const std::vector<poplar::Tensor> &inputs,
                                            const poplar::Type &type,
                                            const poplar::DebugContext & = {});

} // namespace popops
