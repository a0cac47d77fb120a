// `half`: IEEE binary16. Every operation rounds, as on a tile.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include <ipusim/lanes.hpp>

namespace ipusim {

// The number that an operand is or, for a scalar edge, stands for.
template <typename T, typename = void> struct Number {};
template <typename T>
struct Number<T, std::enable_if_t<std::is_arithmetic_v<T> || std::is_same_v<T, poplar::half>>> {
  using type = T;
};
template <typename T> struct Number<T, std::enable_if_t<std::is_enum_v<T>>> {
  using type = std::underlying_type_t<T>;
};
template <typename T> struct Number<T, std::void_t<typename T::IpusimScalar>> {
  using type = typename T::IpusimScalar;
};
template <typename T> using NumberOf = typename Number<std::decay_t<T>>::type;

template <typename... T>
using IfAnyEdge =
    std::enable_if_t<((std::is_class_v<T> && !std::is_same_v<T, NumberOf<T>>) || ...)>;

// The type of arithmetic on two operands, if one of them is a half.
template <typename A, typename B, typename X = NumberOf<A>, typename Y = NumberOf<B>>
using Mixed = std::enable_if_t<
    std::is_same_v<X, poplar::half> || std::is_same_v<Y, poplar::half>,
    std::conditional_t<std::is_floating_point_v<X>, X,
                       std::conditional_t<std::is_floating_point_v<Y>, Y, poplar::half>>>;

template <typename T> IPUSIM_INLINE constexpr NumberOf<T> valueOf(const T &operand) {
  if constexpr (std::is_same_v<std::remove_cv_t<T>, NumberOf<T>> || std::is_enum_v<T>) {
    return static_cast<NumberOf<T>>(operand);
  } else {
    return *operand;
  }
}

} // namespace ipusim

namespace poplar {

class half {
public:
  half() = default;

  template <typename T, typename N = ipusim::NumberOf<T>,
            typename = std::enable_if_t<std::is_arithmetic_v<N>>>
  IPUSIM_INLINE constexpr half(const T &number)
      : bits(narrow(static_cast<float>(ipusim::valueOf(number)))) {}

  IPUSIM_INLINE constexpr operator float() const {
    if (__builtin_is_constant_evaluated()) {
      return ipusim::widenHalf(bits);
    }
    const float widened = ipusim::issue<ipusim::oneFloat>(Widen(), bits);
    return __builtin_constant_p(bits) ? ipusim::widenHalf(bits) : widened;
  }

  // For `volatile` halves. As templates, these leave the class trivial.
  template <int = 0> IPUSIM_INLINE half(const volatile half &other) : bits(other.bits) {}
  template <int = 0> IPUSIM_INLINE half &operator=(const volatile half &other) {
    return bits = other.bits, *this;
  }
  template <int = 0> IPUSIM_INLINE void operator=(half other) volatile { bits = other.bits; }
  IPUSIM_INLINE operator float() const volatile { return fromBits(bits); }

  IPUSIM_INLINE static constexpr half fromBits(unsigned short bits) { return half(bits, nullptr); }

  IPUSIM_INLINE constexpr half operator+() const { return *this; }
  IPUSIM_INLINE constexpr half operator-() const {
    if (__builtin_is_constant_evaluated()) {
      return fromBits(Negate()(bits));
    }
    const unsigned short negated = ipusim::issue<ipusim::oneFloat>(Negate(), bits);
    return fromBits(__builtin_constant_p(bits) ? Negate()(bits) : negated);
  }

private:
  IPUSIM_INLINE constexpr half(unsigned short bits, std::nullptr_t) : bits(bits) {}

  struct Widen {
    float operator()(unsigned short bits) const { return ipusim::widenHalf(bits); }
  };
  struct Narrow {
    unsigned short operator()(float value) const { return ipusim_narrow(value); }
  };
  struct Negate {
    constexpr unsigned short operator()(unsigned short bits) const { return bits ^ 0x8000; }
  };

  // A literal is converted by the compiler, at no cost and never at random. clang is late to find
  // that a value is no literal, so the instruction stands outside the test, where it can be moved.
  IPUSIM_INLINE static constexpr unsigned short narrow(float value) {
    if (__builtin_is_constant_evaluated()) {
      return ipusim::narrowFloat(value);
    }
    const unsigned short narrowed = ipusim::issue<ipusim::oneFloat>(Narrow(), value);
    return __builtin_constant_p(value) && -65504 <= value && value <= 65504
               ? ipusim::narrowFloat(value)
               : narrowed;
  }

  unsigned short bits;
};

#define IPUSIM_HALF(x) half(ipusim::valueOf(x))

#define IPUSIM_ARITHMETIC(op, Function)                                                            \
  template <typename A, typename B, typename R = ipusim::Mixed<A, B>>                              \
  IPUSIM_INLINE constexpr R operator op(const A &a, const B &b) {                                  \
    if constexpr (!std::is_same_v<R, half>) {                                                      \
      return R(ipusim::valueOf(a)) op R(ipusim::valueOf(b));                                       \
    } else if (__builtin_is_constant_evaluated()) {                                                \
      return float(IPUSIM_HALF(a)) op float(IPUSIM_HALF(b));                                       \
    } else {                                                                                       \
      return ipusim::lanewise<ipusim::Function>(IPUSIM_HALF(a), IPUSIM_HALF(b));                   \
    }                                                                                              \
  }                                                                                                \
  template <typename B, typename = ipusim::NumberOf<B>>                                            \
  IPUSIM_INLINE constexpr half &operator op##=(half & a, const B & b) {                            \
    return a = a op b;                                                                             \
  }                                                                                                \
  template <typename B, typename = ipusim::NumberOf<B>>                                            \
  IPUSIM_INLINE void operator op##=(volatile half & a, const B & b) {                              \
    a = half(a op b);                                                                              \
  }
IPUSIM_ARITHMETIC(+, Add)
IPUSIM_ARITHMETIC(-, Subtract)
IPUSIM_ARITHMETIC(*, Multiply)
IPUSIM_ARITHMETIC(/, Divide)
#undef IPUSIM_ARITHMETIC

#define IPUSIM_COMPARISON(op, Function)                                                            \
  template <typename A, typename B, typename R = ipusim::Mixed<A, B>>                              \
  IPUSIM_INLINE constexpr bool operator op(const A &a, const B &b) {                               \
    if constexpr (!std::is_same_v<R, half>) {                                                      \
      return R(ipusim::valueOf(a)) op R(ipusim::valueOf(b));                                       \
    } else if (__builtin_is_constant_evaluated()) {                                                \
      return float(IPUSIM_HALF(a)) op float(IPUSIM_HALF(b));                                       \
    } else {                                                                                       \
      return ipusim::lanewise<ipusim::Function, bool>(IPUSIM_HALF(a), IPUSIM_HALF(b));             \
    }                                                                                              \
  }
IPUSIM_COMPARISON(==, Equal)
IPUSIM_COMPARISON(!=, Unequal)
IPUSIM_COMPARISON(<, Less)
IPUSIM_COMPARISON(<=, AtMost)
IPUSIM_COMPARISON(>, Greater)
IPUSIM_COMPARISON(>=, AtLeast)
#undef IPUSIM_COMPARISON
#undef IPUSIM_HALF

IPUSIM_INLINE constexpr half &operator++(half &x) { return x += 1; }
IPUSIM_INLINE constexpr half &operator--(half &x) { return x -= 1; }
IPUSIM_INLINE constexpr half operator++(half &x, int) {
  const half before = x;
  return ++x, before;
}
IPUSIM_INLINE constexpr half operator--(half &x, int) {
  const half before = x;
  return --x, before;
}

// An 8-bit float, which QuarterFloat.hpp converts.
class quarter {
  unsigned char bits;
};

} // namespace poplar

using poplar::half;
using poplar::quarter;

IPUSIM_INLINE constexpr half operator""_h(long double value) { return static_cast<float>(value); }
IPUSIM_INLINE constexpr half operator""_h(unsigned long long value) { return value; }

template <> class std::numeric_limits<half> : public std::numeric_limits<float> {
public:
  static constexpr int digits = 11, digits10 = 3, max_digits10 = 5;
  static constexpr int min_exponent = -13, min_exponent10 = -4;
  static constexpr int max_exponent = 16, max_exponent10 = 4;
  static constexpr half min() { return half::fromBits(0x0400); }
  static constexpr half max() { return half::fromBits(0x7bff); }
  static constexpr half lowest() { return half::fromBits(0xfbff); }
  static constexpr half epsilon() { return half::fromBits(0x1400); }
  static constexpr half round_error() { return half::fromBits(0x3800); }
  static constexpr half denorm_min() { return half::fromBits(0x0001); }
  static constexpr half infinity() { return half::fromBits(0x7c00); }
  static constexpr half quiet_NaN() { return half::fromBits(0x7e00); }
  static constexpr half signaling_NaN() { return half::fromBits(0x7d00); }
};
