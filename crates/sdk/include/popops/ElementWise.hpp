// Element-wise ops. Each gives a new tensor, or works `InPlace` on its first operand, or
// `WithOutput`.
#pragma once

#include <poplar/Graph.hpp>
#include <popops/Expr.hpp>
#include <poputil/DebugInfo.hpp>

namespace popops {

poplar::Tensor map(poplar::Graph &graph, const expr::Expr &expr,
                   const std::vector<poplar::Tensor> &operands, poplar::program::Sequence &program,
                   const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});
void mapInPlace(poplar::Graph &graph, const expr::Expr &expr,
                const std::vector<poplar::Tensor> &operands, poplar::program::Sequence &program,
                const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});
void mapWithOutput(poplar::Graph &graph, const expr::Expr &expr,
                   const std::vector<poplar::Tensor> &operands, const poplar::Tensor &out,
                   poplar::program::Sequence &program, const poplar::DebugContext & = {},
                   const poplar::OptionFlags & = {});

poplar::Tensor map(poplar::Graph &graph, expr::UnaryOpType op, const poplar::Tensor &a,
                   poplar::program::Sequence &program, const poplar::DebugContext & = {},
                   const poplar::OptionFlags & = {});
poplar::Tensor map(poplar::Graph &graph, expr::BinaryOpType op, const poplar::Tensor &a,
                   const poplar::Tensor &b, poplar::program::Sequence &program,
                   const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});
poplar::Tensor map(poplar::Graph &graph, expr::TernaryOpType op, const poplar::Tensor &a,
                   const poplar::Tensor &b, const poplar::Tensor &c,
                   poplar::program::Sequence &program, const poplar::DebugContext & = {},
                   const poplar::OptionFlags & = {});
void mapInPlace(poplar::Graph &graph, expr::UnaryOpType op, const poplar::Tensor &a,
                poplar::program::Sequence &program, const poplar::DebugContext & = {},
                const poplar::OptionFlags & = {});
void mapInPlace(poplar::Graph &graph, expr::BinaryOpType op, const poplar::Tensor &a,
                const poplar::Tensor &b, poplar::program::Sequence &program,
                const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});
void mapInPlace(poplar::Graph &graph, expr::TernaryOpType op, const poplar::Tensor &a,
                const poplar::Tensor &b, const poplar::Tensor &c,
                poplar::program::Sequence &program, const poplar::DebugContext & = {},
                const poplar::OptionFlags & = {});

// A tensor, or a number that is converted to the type of the other operand.
struct TensorOrNumber {
  TensorOrNumber(const poplar::Tensor &tensor) : tensor(&tensor) {}
  template <class T, class = poplar::detail::IfNumber<T>>
  TensorOrNumber(T number) : number(number) {}

  const poplar::Tensor *tensor = nullptr;
  poplar::detail::Number number = 0;
};

#define IPUSIM_FORMS(function, ...)                                                                \
  poplar::Tensor function(poplar::Graph &, __VA_ARGS__, poplar::program::Sequence &,               \
                          const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});    \
  void function##InPlace(poplar::Graph &, __VA_ARGS__, poplar::program::Sequence &,                \
                         const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});     \
  void function##WithOutput(poplar::Graph &, __VA_ARGS__, const poplar::Tensor &out,               \
                            poplar::program::Sequence &, const poplar::DebugContext & = {},        \
                            const poplar::OptionFlags & = {});
#define IPUSIM_OP(Class, ENUMERATOR, function, text) IPUSIM_FORMS(function, const poplar::Tensor &a)
IPUSIM_UNARY(IPUSIM_OP)
#undef IPUSIM_OP
#define IPUSIM_OP(Class, ENUMERATOR, function, text)                                               \
  IPUSIM_FORMS(function, TensorOrNumber a, TensorOrNumber b)
IPUSIM_BINARY(IPUSIM_OP)
#undef IPUSIM_OP
#define IPUSIM_OP(Class, ENUMERATOR, function, text)                                               \
  IPUSIM_FORMS(function, const poplar::Tensor &a, const poplar::Tensor &b, const poplar::Tensor &c)
IPUSIM_TERNARY(IPUSIM_OP)
#undef IPUSIM_OP
#undef IPUSIM_FORMS

poplar::Tensor varianceToInvStdDev(poplar::Graph &graph, const poplar::Tensor &variance,
                                   TensorOrNumber epsilon, poplar::program::Sequence &program,
                                   const poplar::Type &type, const poplar::DebugContext & = {},
                                   const poplar::OptionFlags & = {});
poplar::Tensor invStdDevToVariance(poplar::Graph &graph, const poplar::Tensor &invStdDev,
                                   TensorOrNumber epsilon, poplar::program::Sequence &program,
                                   const poplar::Type &type, const poplar::DebugContext & = {},
                                   const poplar::OptionFlags & = {});

} // namespace popops
