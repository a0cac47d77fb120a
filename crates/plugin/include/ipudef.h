// The short vectors.
#pragma once

#include <poplar/HalfFloat.hpp>

// They are reached by casting a field's address, which may have only the alignment of a lane.
#define IPUSIM_VECTORS(name, T)                                                                    \
  typedef T name##2 __attribute__((vector_size(2 * sizeof(T)), aligned(sizeof(T))));               \
  typedef T name##4 __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T))));
IPUSIM_VECTORS(float, float)
IPUSIM_VECTORS(int, int)
IPUSIM_VECTORS(uint, unsigned)
IPUSIM_VECTORS(short, short)
IPUSIM_VECTORS(ushort, unsigned short)
IPUSIM_VECTORS(char, signed char)
IPUSIM_VECTORS(uchar, unsigned char)
#undef IPUSIM_VECTORS

namespace ipusim {

template <int N> struct Halves {
  half lanes[N];

  half &operator[](std::size_t lane) { return lanes[lane]; }
  const half &operator[](std::size_t lane) const { return lanes[lane]; }

  static Halves all(half value) {
    Halves result;
    for (half &lane : result.lanes) {
      lane = value;
    }
    return result;
  }

  // One call for each 64 bits, which is what a tile does in one operation.
  template <char Op> static Halves apply(const Halves &a, const Halves &b) {
    constexpr int together = N < 4 ? N : 4;
    Halves result;
    for (int first = 0; first < N; first += together) {
      unsigned long x = 0, y = 0;
      __builtin_memcpy(&x, a.lanes + first, 2 * together);
      __builtin_memcpy(&y, b.lanes + first, 2 * together);
      x = Op == '/' ? ipusim_divide_lanes(together, x, y) : ipusim_lanes(Op, together, x, y);
      __builtin_memcpy(static_cast<void *>(result.lanes + first), &x, 2 * together);
    }
    return result;
  }

#define IPUSIM_LANEWISE(op)                                                                        \
  friend Halves operator op(Halves a, Halves b) { return apply<#op[0]>(a, b); }                    \
  friend Halves operator op(Halves a, half b) { return a op all(b); }                              \
  friend Halves operator op(half a, Halves b) { return all(a) op b; }                              \
  Halves &operator op##=(Halves other) { return *this = *this op other; }                          \
  Halves &operator op##=(half other) { return *this = *this op other; }
  IPUSIM_LANEWISE(+)
  IPUSIM_LANEWISE(-)
  IPUSIM_LANEWISE(*)
  IPUSIM_LANEWISE(/)
#undef IPUSIM_LANEWISE

  Halves operator-() const { return *this * half(-1); }

  // Each lane is all ones where the comparison holds.
#define IPUSIM_LANEWISE(op)                                                                        \
  friend auto operator op(Halves a, Halves b) {                                                    \
    std::conditional_t<N == 2, short2, short4> mask;                                               \
    static_assert(sizeof mask == sizeof a, "only half2 and half4 can be compared");                \
    for (int lane = 0; lane < N; ++lane) {                                                         \
      mask[lane] = -(a[lane] op b[lane]);                                                          \
    }                                                                                              \
    return mask;                                                                                   \
  }
  IPUSIM_LANEWISE(==)
  IPUSIM_LANEWISE(!=)
  IPUSIM_LANEWISE(<)
  IPUSIM_LANEWISE(<=)
  IPUSIM_LANEWISE(>)
  IPUSIM_LANEWISE(>=)
#undef IPUSIM_LANEWISE
};

} // namespace ipusim

using half2 = ipusim::Halves<2>;
using half4 = ipusim::Halves<4>;
using half8 = ipusim::Halves<8>;
