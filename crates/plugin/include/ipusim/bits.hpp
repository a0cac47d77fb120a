// The instructions that work on bits and move bytes, after the Tile Vertex ISA 1.2.3.
#pragma once

#include <ipusim/vectors.hpp>

namespace ipusim {

// Integers have one pipeline, and floats the other.
template <typename T> using OnItsPipeline = Priced<std::is_integral_v<T> ? oneInteger : oneFloat>;

template <typename T> struct And : OnItsPipeline<T> {
  T operator()(T x, T y) const { return fromWord<T>(toWord(x) & toWord(y)); }
};
template <typename T> struct AndNot : OnItsPipeline<T> {
  T operator()(T x, T y) const { return fromWord<T>(toWord(x) & ~toWord(y)); }
};
template <typename T> struct Or : OnItsPipeline<T> {
  T operator()(T x, T y) const { return fromWord<T>(toWord(x) | toWord(y)); }
};
template <typename T> struct Not : OnItsPipeline<T> {
  T operator()(T x) const { return fromWord<T>(~toWord(x)); }
};

struct ReverseInBytes : Priced<oneInteger> {
  unsigned operator()(unsigned x) const {
    x = (x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f);
    x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
    return (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  }
};

struct CountSignBits : Priced<oneInteger> {
  unsigned operator()(int x) const { return __builtin_clrsb(x); }
};

// Each hexadecimal digit of `Order` says which byte goes there. Those of `high` are 4 to 7.
template <unsigned Order> struct PickBytes : Priced<oneInteger> {
  unsigned operator()(unsigned low, unsigned high = 0) const {
    const Word bytes = low | Word(high) << 32;
    unsigned result = 0;
    for (unsigned place = 0; place < 4; ++place) {
      result |= (bytes >> 8 * (Order >> 4 * place & 7) & 0xff) << 8 * place;
    }
    return result;
  }
};

// One lane of each operand.
template <int First, int Second> struct PickLanes : Priced<oneFloat> {
  float2 operator()(float2 x, float2 y) const { return float2{x[First], y[Second]}; }
};

} // namespace ipusim
