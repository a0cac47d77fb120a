// Functions of floats, applied to each lane of a float, a half or a short vector of either.
#pragma once

#include <ipusim/issue.hpp>

namespace poplar {
class half;
}

namespace ipusim {

// What a function costs, whatever its lanes.
struct Cost {
  Operation kind = Operation::floating;
  // The instructions for each 64 bits, or 0 if there is one for each lane.
  unsigned together = 0;
  unsigned latency = 0;
  // That of an instruction for two halves, or 0 if they have to be widened.
  unsigned pairLatency = 0;

  constexpr unsigned of(bool areHalves, unsigned lanes, unsigned operands) const {
    const unsigned pairs = areHalves ? (lanes + 1) / 2 : 0;
    return together               ? price(kind, together)
           : pairs && pairLatency ? price(kind, pairs, pairLatency)
                                  : price(kind, lanes, latency, pairs * (operands + 1));
  }
};
constexpr Cost oneForAll{Operation::floating, 1};

// A result that is an operand, but for its sign. It needs no rounding, so it may be infinite.
struct Exact {
  float value;
};

// Defines a function for `lanewise`. It gives a float, an `Exact`, a `bool` to fill the lane with,
// or the lane's bits as an `unsigned`.
#define IPUSIM_FUNCTION(Name, itsCost, parameters, ...)                                            \
  struct Name {                                                                                    \
    static constexpr Cost cost = itsCost;                                                          \
    IPUSIM_INLINE static auto of parameters { return __VA_ARGS__; }                                \
  };

IPUSIM_FUNCTION(Add, oneForAll, (float x, float y), x + y)
IPUSIM_FUNCTION(Subtract, oneForAll, (float x, float y), x - y)
IPUSIM_FUNCTION(Multiply, oneForAll, (float x, float y), (x * y))
IPUSIM_FUNCTION(Divide, {Operation::divide}, (float x, float y), x / y)
IPUSIM_FUNCTION(Equal, oneForAll, (float x, float y), x == y)
IPUSIM_FUNCTION(Unequal, oneForAll, (float x, float y), x != y)
IPUSIM_FUNCTION(Less, oneForAll, (float x, float y), x < y)
IPUSIM_FUNCTION(AtMost, oneForAll, (float x, float y), x <= y)
IPUSIM_FUNCTION(Greater, oneForAll, (float x, float y), x > y)
IPUSIM_FUNCTION(AtLeast, oneForAll, (float x, float y), x >= y)

template <int N> struct Halves;

template <typename T> constexpr unsigned laneBytes = 4;
template <> inline constexpr unsigned laneBytes<poplar::half> = 2;
template <int N> constexpr unsigned laneBytes<Halves<N>> = 2;
template <typename T> constexpr unsigned laneCount = sizeof(T) / laneBytes<T>;

// These two are for the host's side of an instruction.
template <typename T> IPUSIM_INLINE float readLane(T vector, unsigned lane) {
  const Word bits = toWord(vector) >> 8 * laneBytes<T> * lane;
  return laneBytes<T> == 2 ? widenHalf(bits) : fromWord<float>(bits);
}
template <typename T, typename Value> IPUSIM_INLINE Word asLane(Value value, unsigned lane) {
  constexpr unsigned width = 8 * laneBytes<T>;
  if constexpr (std::is_same_v<Value, bool>) {
    return value * ((1ul << width) - 1) << width * lane;
  } else if constexpr (std::is_same_v<Value, unsigned>) {
    return Word(value) << width * lane;
  } else if constexpr (std::is_same_v<Value, Exact>) {
    return (width == 16 ? narrowFloat(value.value) : toWord(value.value)) << width * lane;
  } else {
    return (width == 16 ? ipusim_narrow(value) : toWord<float>(value)) << width * lane;
  }
}

template <typename Function, typename Result> struct EachLane {
  template <typename T, typename... Rest> Result operator()(T first, Rest... rest) const {
    Word result = 0;
    for (unsigned lane = 0; lane < laneCount<T>; ++lane) {
      result |= asLane<T>(Function::of(readLane(first, lane), readLane(rest, lane)...), lane);
    }
    return fromWord<Result>(result);
  }
};

// The bits of the result are given as a `Result`, if that is not void. There are at most 64.
template <typename Function, typename Result = void, typename T, typename... Rest>
IPUSIM_INLINE std::conditional_t<std::is_void_v<Result>, T, Result> lanewise(T first,
                                                                             Rest... rest) {
  constexpr unsigned operands = 1 + sizeof...(rest);
  constexpr unsigned price = Function::cost.of(laneBytes<T> == 2, laneCount<T>, operands);
  using Given = std::conditional_t<std::is_void_v<Result>, T, Result>;
  return issue<price>(EachLane<Function, Given>(), first, rest...);
}

} // namespace ipusim
