// The element-wise operators.
#pragma once

// Each has a class in `expr`, an enumerator, a function, and its text in ipusim's `map`. One with
// no text is made of the others.
// clang-format off
#define IPUSIM_UNARY(X) \
  X(Abs, ABSOLUTE, abs, "abs(@1)") \
  X(Asin, ASIN, asin, "atan2(@1, sqrt(1 - square(@1)))") \
  X(BitwiseNot, BITWISE_NOT, bitwiseNot, "bitwise_not(@1)") \
  X(Cbrt, CBRT, cbrt, "(sign(@1) * pow(abs(@1), 1 / 3))") \
  X(Ceil, CEIL, ceil, "ceil(@1)") \
  X(Cos, COS, cos, "cos(@1)") \
  X(CountLeadingZeros, COUNT_LEADING_ZEROS, countLeadingZeros, "") \
  X(Erf, ERF, erf, "erf(@1)") \
  X(Exp, EXPONENT, exp, "exp(@1)") \
  X(Expm1, EXPONENT_MINUS_ONE, expm1, "expm1(@1)") \
  X(Exp2, EXPONENT2, exp2, "pow(2, @1)") \
  X(Floor, FLOOR, floor, "floor(@1)") \
  X(GeluErf, GELU_ERF, geluErf, "gelu_erf(@1)") \
  X(Inv, INVERSE, inv, "inverse(@1)") \
  X(IsFinite, IS_FINITE, isFinite, "is_finite(@1)") \
  X(IsInf, IS_INF, isInf, "(abs(@1) == inf)") \
  X(IsNaN, IS_NAN, isNaN, "(@1 != @1)") \
  X(Log, LOGARITHM, log, "log(@1)") \
  X(Log1p, LOGARITHM_ONE_PLUS, log1p, "log1p(@1)") \
  X(Not, LOGICAL_NOT, logicalNot, "(!@1)") \
  X(Neg, NEGATE, neg, "(-@1)") \
  X(NearbyInt, NEARBY_INT, nearbyint, "round_even(@1)") \
  X(Popcount, POPCOUNT, popcount, "") \
  X(Relu, RELU, rectify, "relu(@1)") \
  X(Signum, SIGNUM, signum, "sign(@1)") \
  X(Sin, SIN, sin, "sin(@1)") \
  X(Tan, TAN, tan, "(sin(@1) / cos(@1))") \
  X(Tanh, TANH, tanh, "tanh(@1)") \
  X(Round, ROUND, round, "round(@1)") \
  X(Sqrt, SQRT, sqrt, "sqrt(@1)") \
  X(Square, SQUARE, square, "square(@1)") \
  X(Sigmoid, SIGMOID, sigmoid, "sigmoid(@1)") \
  X(Rsqrt, RSQRT, rsqrt, "rsqrt(@1)") \
  X(Trunc, TRUNC, trunc, "(sign(@1) * floor(abs(@1)))")

#define IPUSIM_BINARY(X) \
  X(Add, ADD, add, "(@1 + @2)") \
  X(Atan2, ATAN2, atan2, "atan2(@1, @2)") \
  X(BitwiseAnd, BITWISE_AND, bitwiseAnd, "bitwise_and(@1, @2)") \
  X(BitwiseOr, BITWISE_OR, bitwiseOr, "bitwise_or(@1, @2)") \
  X(BitwiseXor, BITWISE_XOR, bitwiseXor, "bitwise_xor(@1, @2)") \
  X(BitwiseXnor, BITWISE_XNOR, bitwiseXnor, "bitwise_not(bitwise_xor(@1, @2))") \
  X(Divide, DIVIDE, div, "(@1 / @2)") \
  X(Equal, EQUAL, eq, "(@1 == @2)") \
  X(Gte, GREATER_THAN_EQUAL, gteq, "(@1 >= @2)") \
  X(Gt, GREATER_THAN, gt, "(@1 > @2)") \
  X(InvStdDevToVariance, INV_STD_DEV_TO_VARIANCE, invStdDevToVariance, "inv_std_dev_to_variance(@1, @2)") \
  X(Lte, LESS_THAN_EQUAL, lteq, "(@1 <= @2)") \
  X(And, LOGICAL_AND, logicalAnd, "(@1 && @2)") \
  X(Or, LOGICAL_OR, logicalOr, "(@1 || @2)") \
  X(Lt, LESS_THAN, lt, "(@1 < @2)") \
  X(Max, MAXIMUM, max, "max(@1, @2)") \
  X(Min, MINIMUM, min, "min(@1, @2)") \
  X(Mul, MULTIPLY, mul, "(@1 * @2)") \
  X(NotEqual, NOT_EQUAL, neq, "(@1 != @2)") \
  X(Pow, POWER, pow, "pow(@1, @2)") \
  X(Rem, REMAINDER, rem, "(@1 % @2)") \
  X(Shl, SHIFT_LEFT, shiftLeft, "shift_left(@1, @2)") \
  X(Shr, SHIFT_RIGHT, shiftRight, "shift_right(@1, @2)") \
  X(ShrSE, SHIFT_RIGHT_SIGN_EXTEND, shiftRightSignExtend, "shift_right(@1, @2)") \
  X(Sub, SUBTRACT, sub, "(@1 - @2)") \
  X(VarianceToInvStdDev, VARIANCE_TO_INV_STD_DEV, varianceToInvStdDev, "variance_to_inv_std_dev(@1, @2)")

#define IPUSIM_TERNARY(X) \
  X(Clamp, CLAMP, clamp, "clamp(@1, @2, @3)") \
  X(Select, SELECT, select, "select(@3, @1, @2)")

// The binary classes that have a symbol.
#define IPUSIM_SYMBOLS(X) \
  X(Add, +) X(Sub, -) X(Mul, *) X(Divide, /) X(Rem, %) X(BitwiseAnd, &) \
  X(BitwiseOr, |) X(BitwiseXor, ^) X(Shl, <<) X(Shr, >>) X(Equal, ==) X(NotEqual, !=) \
  X(Lt, <) X(Lte, <=) X(Gt, >) X(Gte, >=) X(And, &&) X(Or, ||)
// clang-format on

namespace popops {
namespace expr {

#define IPUSIM_ENUMERATOR(Class, ENUMERATOR, function, text) ENUMERATOR,
enum class UnaryOpType { IPUSIM_UNARY(IPUSIM_ENUMERATOR) };
enum class BinaryOpType { IPUSIM_BINARY(IPUSIM_ENUMERATOR) };
enum class TernaryOpType { IPUSIM_TERNARY(IPUSIM_ENUMERATOR) };
#undef IPUSIM_ENUMERATOR

} // namespace expr
} // namespace popops
