// The instructions on floats whose lanes are not independent, or that change the type, after the
// Tile Vertex ISA 1.2.3.
#pragma once

#include <ipusim/functions.hpp>
#include <ipusim/vectors.hpp>

namespace ipusim {

struct Clamp : Priced<oneFloat> {
  template <typename T, typename Range> T operator()(T x, Range range) const {
    const float low = readLane(range, 0), high = readLane(range, 1);
    Word result = 0;
    for (unsigned lane = 0; lane < laneCount<T>; ++lane) {
      const float value = readLane(x, lane);
      const bool hasNan = value != value || low != low || high != high;
      result |= asLane<T>(Exact{hasNan ? NAN : value > high ? high : greaterOf(value, low)}, lane);
    }
    return fromWord<T>(result);
  }
};

// Makes one lane of a `Result` from each two neighbouring halves.
template <typename Function, typename Result> struct Pairwise : Priced<oneFloat> {
  template <typename T> Result operator()(T x) const {
    Word result = 0;
    for (unsigned pair = 0; pair < laneCount<Result>; ++pair) {
      const auto value = Function::of(readLane(x, 2 * pair), readLane(x, 2 * pair + 1));
      result |= asLane<Result>(value, pair);
    }
    return fromWord<Result>(result);
  }
};
template <typename Result> using PairMax = Pairwise<Max, Result>;
template <typename Result> using PairSum = Pairwise<Add, Result>;

struct Widen : Priced<oneFloat> {
  float operator()(half x) const { return readLane(x, 0); }
};

// 1 is a signalling NaN, 2 a quiet one, 3 and 4 are infinite, and the rest are finite, as
// Graphcore's compiler has it. No more is published, so we go on in the order of the ISA's text:
// zeros, subnormals and normals, each with the negative first.
template <typename Result> struct Classify : Priced<oneFloat> {
  template <typename T> Result operator()(T x) const {
    constexpr float leastNormal = laneBytes<T> == 2 ? 0x1p-14f : 0x1p-126f;
    Word result = 0;
    for (unsigned lane = 0; lane < laneCount<T>; ++lane) {
      const float value = readLane(x, lane), size = std::fabs(value);
      const unsigned pair = size == INFINITY ? 3 : size == 0 ? 5 : size < leastNormal ? 7 : 9;
      const Word kind = size != size ? 1 + (toWord(value) >> 22 & 1) : pair + !std::signbit(value);
      result |= kind << 16 * lane;
    }
    return fromWord<Result>(result);
  }
};

} // namespace ipusim
