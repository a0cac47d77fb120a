// Matrix products: of rank 2, or `Grouped`, with the groups first.
#pragma once

#include <poplar/Graph.hpp>

namespace poplin {

// The simulator keeps its own plans.
class PlanningCache {};

namespace matmul {
using poplin::PlanningCache;
}

poplar::Tensor matMul(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                      poplar::program::Sequence &program, const poplar::DebugContext & = {},
                      const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
poplar::Tensor matMul(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                      poplar::program::Sequence &program, const poplar::Type &outType,
                      const poplar::DebugContext & = {}, const poplar::OptionFlags & = {},
                      PlanningCache * = nullptr);
poplar::Tensor matMulGrouped(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                             poplar::program::Sequence &program, const poplar::Type &outType,
                             const poplar::DebugContext & = {}, const poplar::OptionFlags & = {},
                             PlanningCache * = nullptr);
void matMulWithOutput(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                      const poplar::Tensor &out, poplar::program::Sequence &program,
                      const poplar::DebugContext & = {}, const poplar::OptionFlags & = {},
                      PlanningCache * = nullptr);
void matMulGroupedWithOutput(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                             const poplar::Tensor &out, poplar::program::Sequence &program,
                             const poplar::DebugContext & = {}, const poplar::OptionFlags & = {},
                             PlanningCache * = nullptr);

// c += scale × ab.
void matMulAcc(poplar::Graph &graph, const poplar::Tensor &c, float scale, const poplar::Tensor &a,
               const poplar::Tensor &b, poplar::program::Sequence &program,
               const poplar::DebugContext & = {}, const poplar::OptionFlags & = {},
               PlanningCache * = nullptr);
void matMulAcc(poplar::Graph &graph, const poplar::Tensor &c, const poplar::Tensor &scale,
               const poplar::Tensor &a, const poplar::Tensor &b, poplar::program::Sequence &program,
               const poplar::DebugContext & = {}, const poplar::OptionFlags & = {},
               PlanningCache * = nullptr);
void matMulGroupedAcc(poplar::Graph &graph, const poplar::Tensor &c, float scale,
                      const poplar::Tensor &a, const poplar::Tensor &b,
                      poplar::program::Sequence &program, const poplar::DebugContext & = {},
                      const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
void matMulGroupedAcc(poplar::Graph &graph, const poplar::Tensor &c, const poplar::Tensor &scale,
                      const poplar::Tensor &a, const poplar::Tensor &b,
                      poplar::program::Sequence &program, const poplar::DebugContext & = {},
                      const poplar::OptionFlags & = {}, PlanningCache * = nullptr);

// Operands that are laid out for the plan.
poplar::Tensor createMatMulInputLHS(poplar::Graph &graph, const poplar::Type &type,
                                    const std::vector<std::size_t> &aShape,
                                    const std::vector<std::size_t> &bShape,
                                    const poplar::DebugContext & = {},
                                    const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
poplar::Tensor createMatMulInputLHS(poplar::Graph &graph, const poplar::Type &inType,
                                    const poplar::Type &outType,
                                    const std::vector<std::size_t> &aShape,
                                    const std::vector<std::size_t> &bShape,
                                    const poplar::DebugContext & = {},
                                    const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
poplar::Tensor createMatMulGroupedInputLHS(
    poplar::Graph &graph, const poplar::Type &inType, const poplar::Type &outType,
    const std::vector<std::size_t> &aShape, const std::vector<std::size_t> &bShape,
    const poplar::DebugContext & = {}, const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
poplar::Tensor createMatMulInputRHS(poplar::Graph &graph, const poplar::Type &type,
                                    const std::vector<std::size_t> &aShape,
                                    const std::vector<std::size_t> &bShape,
                                    const poplar::DebugContext & = {},
                                    const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
poplar::Tensor createMatMulInputRHS(poplar::Graph &graph, const poplar::Type &inType,
                                    const poplar::Type &outType,
                                    const std::vector<std::size_t> &aShape,
                                    const std::vector<std::size_t> &bShape,
                                    const poplar::DebugContext & = {},
                                    const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
poplar::Tensor createMatMulGroupedInputRHS(
    poplar::Graph &graph, const poplar::Type &inType, const poplar::Type &outType,
    const std::vector<std::size_t> &aShape, const std::vector<std::size_t> &bShape,
    const poplar::DebugContext & = {}, const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
poplar::Tensor createMatMulOutput(poplar::Graph &graph, const poplar::Type &type,
                                  const std::vector<std::size_t> &aShape,
                                  const std::vector<std::size_t> &bShape,
                                  const poplar::DebugContext & = {},
                                  const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
poplar::Tensor createMatMulOutput(poplar::Graph &graph, const poplar::Type &inType,
                                  const poplar::Type &outType,
                                  const std::vector<std::size_t> &aShape,
                                  const std::vector<std::size_t> &bShape,
                                  const poplar::DebugContext & = {},
                                  const poplar::OptionFlags & = {}, PlanningCache * = nullptr);
poplar::Tensor
createMatMulGroupedOutput(poplar::Graph &graph, const poplar::Type &inType,
                          const poplar::Type &outType, const std::vector<std::size_t> &aShape,
                          const std::vector<std::size_t> &bShape, const poplar::DebugContext & = {},
                          const poplar::OptionFlags & = {}, PlanningCache * = nullptr);

poplar::Tensor transposeGroupedMatrix(const poplar::Tensor &matrices);
void matMulReportPlan(std::ostream &out, const poplar::Graph &graph, const poplar::Type &inType,
                      const poplar::Type &outType, const std::vector<std::size_t> &aShape,
                      const std::vector<std::size_t> &bShape, const poplar::OptionFlags & = {},
                      PlanningCache * = nullptr);

} // namespace poplin
