// The short vectors. Some sources define the names of these themselves, so ipudef.h gives them.
#pragma once

#include <initializer_list>

#include <poplar/HalfFloat.hpp>

namespace ipusim {

// The most that a tile asks of a load or a store of these.
constexpr unsigned naturalAlignment(unsigned bytes) { return bytes < 8 ? bytes : 8; }

#define IPUSIM_VECTOR(name, bytes)                                                                 \
  name __attribute__((vector_size(bytes), aligned(naturalAlignment(bytes))))
#define IPUSIM_VECTORS(name, T)                                                                    \
  typedef T IPUSIM_VECTOR(name##2, 2 * sizeof(T));                                                 \
  typedef T IPUSIM_VECTOR(name##4, 4 * sizeof(T));
IPUSIM_VECTORS(float, float)
IPUSIM_VECTORS(int, int)
IPUSIM_VECTORS(uint, unsigned)
IPUSIM_VECTORS(short, short)
IPUSIM_VECTORS(ushort, unsigned short)
IPUSIM_VECTORS(char, signed char)
IPUSIM_VECTORS(uchar, unsigned char)
#undef IPUSIM_VECTORS
#undef IPUSIM_VECTOR

using half2 = Halves<2>;
using half4 = Halves<4>;
using half8 = Halves<8>;

// A vector of 128 bits is worked on as two of 64.
template <int Part> IPUSIM_INLINE float2 partOf(float4 whole) {
  return float2{whole[2 * Part], whole[2 * Part + 1]};
}
IPUSIM_INLINE float4 joinParts(float2 low, float2 high) {
  return float4{low[0], low[1], high[0], high[1]};
}
template <int N> struct Parts {
  Halves<N / 2> parts[2];
};
template <int Part, int N> IPUSIM_INLINE Halves<N / 2> partOf(Halves<N> whole) {
  return __builtin_bit_cast(Parts<N>, whole).parts[Part];
}
template <int N> IPUSIM_INLINE Halves<2 * N> joinParts(Halves<N> low, Halves<N> high) {
  return __builtin_bit_cast(Halves<2 * N>, Parts<2 * N>{low, high});
}

// `lanewise`, for any length.
template <typename Function, typename T, typename... Rest>
IPUSIM_INLINE T inParts(T first, Rest... rest) {
  if constexpr (sizeof first > 8) {
    const auto low = lanewise<Function>(partOf<0>(first), partOf<0>(rest)...);
    return joinParts(low, lanewise<Function>(partOf<1>(first), partOf<1>(rest)...));
  } else {
    return lanewise<Function>(first, rest...);
  }
}

template <int N> struct alignas(naturalAlignment(2 * N)) Halves {
  // Only the bits of this matter. The optimiser would take an integer, or an array of halves, apart
  // and put it together again round each instruction.
  using Register = std::conditional_t<N == 2, float, double>;
  Register registers[N > 4 ? 2 : 1];

  Halves() = default;
  IPUSIM_INLINE constexpr Halves(std::initializer_list<half> lanes) : registers{packed(lanes, 0)} {
    if constexpr (N > 4) {
      registers[1] = packed(lanes, 4);
    }
  }

  IPUSIM_INLINE half &operator[](std::size_t lane) { return reinterpret_cast<half *>(this)[lane]; }
  IPUSIM_INLINE const half &operator[](std::size_t lane) const {
    return reinterpret_cast<const half *>(this)[lane];
  }

  // It is free, since an instruction can broadcast an operand.
  IPUSIM_INLINE static Halves all(half value) {
    if constexpr (N > 4) {
      return joinParts(Halves<N / 2>::all(value), Halves<N / 2>::all(value));
    } else {
      return issue<noPrice>([](half x) { return fromWord<Halves>(toWord(x) * inEachLane); }, value);
    }
  }

#define IPUSIM_LANEWISE(op, Function)                                                              \
  IPUSIM_INLINE friend Halves operator op(Halves a, Halves b) { return inParts<Function>(a, b); }  \
  IPUSIM_INLINE friend Halves operator op(Halves a, half b) { return a op all(b); }                \
  IPUSIM_INLINE friend Halves operator op(half a, Halves b) { return all(a) op b; }                \
  IPUSIM_INLINE Halves &operator op##=(Halves other) { return *this = *this op other; }            \
  IPUSIM_INLINE Halves &operator op##=(half other) { return *this = *this op other; }
  IPUSIM_LANEWISE(+, Add)
  IPUSIM_LANEWISE(-, Subtract)
  IPUSIM_LANEWISE(*, Multiply)
  IPUSIM_LANEWISE(/, Divide)
#undef IPUSIM_LANEWISE

  IPUSIM_INLINE Halves operator-() const {
    if constexpr (N > 4) {
      return joinParts(-partOf<0>(*this), -partOf<1>(*this));
    } else {
      const auto negate = [](Halves x) { return fromWord<Halves>(toWord(x) ^ inEachLane << 15); };
      return issue<oneFloat>(negate, *this);
    }
  }

  // Each lane is all ones where the comparison holds.
#define IPUSIM_LANEWISE(op, Function)                                                              \
  IPUSIM_INLINE friend auto operator op(Halves a, Halves b) {                                      \
    static_assert(N <= 4, "only half2 and half4 can be compared");                                 \
    return lanewise<Function, std::conditional_t<N == 2, short2, short4>>(a, b);                   \
  }
  IPUSIM_LANEWISE(==, Equal)
  IPUSIM_LANEWISE(!=, Unequal)
  IPUSIM_LANEWISE(<, Less)
  IPUSIM_LANEWISE(<=, AtMost)
  IPUSIM_LANEWISE(>, Greater)
  IPUSIM_LANEWISE(>=, AtLeast)
#undef IPUSIM_LANEWISE

private:
  static constexpr Word inEachLane = 0x0001'0001'0001'0001;

  IPUSIM_INLINE static constexpr Word placed(std::initializer_list<half> lanes, unsigned lane) {
    return lane < lanes.size() ? toWord(lanes.begin()[lane]) << lane % 4 * 16 : 0;
  }
  IPUSIM_INLINE static constexpr Register packed(std::initializer_list<half> lanes, int first) {
    return fromWord<Register>(placed(lanes, first) | placed(lanes, first + 1) |
                              placed(lanes, first + 2) | placed(lanes, first + 3));
  }
};

// `__builtin_convertvector`, for vectors of halves too.
template <typename To, typename From> IPUSIM_INLINE To convertVector(From from) {
  constexpr bool fromHalves = laneBytes<From> == 2, toHalves = laneBytes<To> == 2;
  if constexpr (fromHalves && toHalves) {
    return from;
  } else if constexpr (fromHalves && sizeof from == 4) {
    const auto widen = [](From x) { return float2{readLane(x, 0), readLane(x, 1)}; };
    return convertVector<To>(issue<oneFloat>(widen, from));
  } else if constexpr (fromHalves) {
    const float2 low = convertVector<float2>(partOf<0>(from));
    return convertVector<To>(joinParts(low, convertVector<float2>(partOf<1>(from))));
  } else if constexpr (toHalves && sizeof(To) == 4) {
    const auto narrow = [](float2 x) {
      return fromWord<To>(asLane<To>(x[0], 0) | asLane<To>(x[1], 1));
    };
    return issue<oneFloat>(narrow, convertVector<float2>(from));
  } else if constexpr (toHalves) {
    const auto narrow = [](float2 x, float2 y) {
      return fromWord<To>(asLane<To>(x[0], 0) | asLane<To>(x[1], 1) | asLane<To>(y[0], 2) |
                          asLane<To>(y[1], 3));
    };
    const float4 floats = convertVector<float4>(from);
    return issue<oneFloat>(narrow, partOf<0>(floats), partOf<1>(floats));
  } else {
    return __builtin_convertvector(from, To);
  }
}

} // namespace ipusim
