// The functions that a tile has instructions for, with the latencies of the Tile Vertex ISA 1.2.3.
#pragma once

#include <cmath>

#include <ipusim/lanes.hpp>

namespace ipusim {

constexpr Cost elementary(unsigned latency, unsigned pairLatency = 0) {
  return {Operation::elementary, 0, latency, pairLatency};
}

IPUSIM_FUNCTION(Exp, elementary(3, 2), (float x), std::exp(x))
IPUSIM_FUNCTION(Exp2, elementary(3, 2), (float x), std::exp2(x))
IPUSIM_FUNCTION(Log, elementary(6, 2), (float x), std::log(x))
IPUSIM_FUNCTION(Log2, elementary(6, 2), (float x), std::log2(x))
IPUSIM_FUNCTION(Rsqrt, elementary(4), (float x), 1 / std::sqrt(x))
IPUSIM_FUNCTION(Sigmoid, elementary(5, 2), (float x), 1 / (1 + std::exp(-x)))
IPUSIM_FUNCTION(Sqrt, elementary(5), (float x), std::sqrt(x))
IPUSIM_FUNCTION(Tanh, elementary(5, 1), (float x), std::tanh(x))

// One NaN gives the other operand. Hosts differ over two zeros, so +0 is made the greater.
IPUSIM_INLINE float greaterOf(float x, float y) {
  return y != y || x > y || (x == y && std::signbit(y)) ? x : y;
}
IPUSIM_INLINE float lesserOf(float x, float y) { return -greaterOf(-x, -y); }

IPUSIM_FUNCTION(Max, oneForAll, (float x, float y), Exact{greaterOf(x, y)})
IPUSIM_FUNCTION(Min, oneForAll, (float x, float y), Exact{lesserOf(x, y)})
IPUSIM_FUNCTION(Abs, oneForAll, (float x), Exact{std::fabs(x)})
IPUSIM_FUNCTION(CopySign, oneForAll, (float x, float y), Exact{std::copysign(x, y)})
IPUSIM_FUNCTION(AbsAdd, oneForAll, (float x, float y), std::fabs(x) + std::fabs(y))
IPUSIM_FUNCTION(AbsMax, oneForAll, (float x, float y), Exact{greaterOf(std::fabs(x), std::fabs(y))})

IPUSIM_FUNCTION(IsFinite, oneForAll, (float x), unsigned(std::isfinite(x)))
IPUSIM_FUNCTION(IsInfinite, oneForAll, (float x), unsigned(std::isinf(x)))
IPUSIM_FUNCTION(IsNan, oneForAll, (float x), unsigned(std::isnan(x)))

} // namespace ipusim
