// `half`: IEEE binary16. Every operation rounds, as on a tile.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include <ipusim/runtime.h>

namespace poplar {
class half;
}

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
template <typename T> constexpr bool isHalf = std::is_same_v<NumberOf<T>, poplar::half>;

// The type of arithmetic on two operands, if one of them is a half.
template <typename A, typename B, typename X = NumberOf<A>, typename Y = NumberOf<B>>
using Mixed = std::enable_if_t<
    std::is_same_v<X, poplar::half> || std::is_same_v<Y, poplar::half>,
    std::conditional_t<std::is_floating_point_v<X>, X,
                       std::conditional_t<std::is_floating_point_v<Y>, Y, poplar::half>>>;

template <typename T> constexpr NumberOf<T> valueOf(const T &operand) {
  if constexpr (std::is_same_v<T, NumberOf<T>> || std::is_enum_v<T>) {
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
  constexpr half(const T &number) : bits(narrow(static_cast<float>(ipusim::valueOf(number)))) {}

  constexpr operator float() const {
    return isKnown(bits) ? ipusim::widenHalf(bits) : ipusim_widen(bits);
  }

  static constexpr half fromBits(unsigned short bits) { return half(bits, nullptr); }

  // A half as an operand of arithmetic on halves, and the result of such arithmetic.
  constexpr float ipusimOperand() const {
    return isKnown(bits) ? ipusim::widenHalf(bits) : ipusim_free_widen(bits);
  }
  static constexpr half ipusimResult(float value) {
    return fromBits(__builtin_is_constant_evaluated() ? ipusim::narrowFloat(value)
                                                      : ipusim_free_narrow(value));
  }

  constexpr half operator+() const { return *this; }
  constexpr half operator-() const { return fromBits(bits ^ 0x8000); }

private:
  constexpr half(unsigned short bits, std::nullptr_t) : bits(bits) {}

  template <typename T> [[gnu::always_inline]] static constexpr bool isKnown(T value) {
    return __builtin_is_constant_evaluated() || __builtin_constant_p(value);
  }

  // A literal is converted by the compiler, at no cost and never at random.
  [[gnu::always_inline]] static constexpr unsigned short narrow(float value) {
    const bool isLiteral = __builtin_constant_p(value) && -65504 <= value && value <= 65504;
    return __builtin_is_constant_evaluated() || isLiteral ? ipusim::narrowFloat(value)
                                                          : ipusim_narrow(value);
  }

  unsigned short bits;
};

#define IPUSIM_OPERAND(x) half(ipusim::valueOf(x)).ipusimOperand()

#define IPUSIM_ARITHMETIC(op)                                                                      \
  template <typename A, typename B, typename R = ipusim::Mixed<A, B>>                              \
  constexpr R operator op(const A &a, const B &b) {                                                \
    if constexpr (std::is_same_v<R, half>) {                                                       \
      return half::ipusimResult(IPUSIM_OPERAND(a) op IPUSIM_OPERAND(b));                           \
    } else {                                                                                       \
      return R(ipusim::valueOf(a)) op R(ipusim::valueOf(b));                                       \
    }                                                                                              \
  }                                                                                                \
  template <typename B, typename = ipusim::NumberOf<B>>                                            \
  constexpr half &operator op##=(half & a, const B & b) {                                          \
    return a = a op b;                                                                             \
  }
IPUSIM_ARITHMETIC(+)
IPUSIM_ARITHMETIC(-)
IPUSIM_ARITHMETIC(*)
IPUSIM_ARITHMETIC(/)
#undef IPUSIM_ARITHMETIC

#define IPUSIM_COMPARISON(op)                                                                      \
  template <typename A, typename B, typename R = ipusim::Mixed<A, B>>                              \
  constexpr bool operator op(const A &a, const B &b) {                                             \
    if constexpr (std::is_same_v<R, half>) {                                                       \
      return IPUSIM_OPERAND(a) op IPUSIM_OPERAND(b);                                               \
    } else {                                                                                       \
      return R(ipusim::valueOf(a)) op R(ipusim::valueOf(b));                                       \
    }                                                                                              \
  }
IPUSIM_COMPARISON(==)
IPUSIM_COMPARISON(!=)
IPUSIM_COMPARISON(<)
IPUSIM_COMPARISON(<=)
IPUSIM_COMPARISON(>)
IPUSIM_COMPARISON(>=)
#undef IPUSIM_COMPARISON
#undef IPUSIM_OPERAND

constexpr half &operator++(half &x) { return x += 1; }
constexpr half &operator--(half &x) { return x -= 1; }
constexpr half operator++(half &x, int) {
  const half before = x;
  return ++x, before;
}
constexpr half operator--(half &x, int) {
  const half before = x;
  return --x, before;
}

// A codelet may mention it, but no tensor has this type.
class quarter {
  unsigned char bits;
};

} // namespace poplar

using poplar::half;
using poplar::quarter;

constexpr half operator""_h(long double value) { return static_cast<float>(value); }
constexpr half operator""_h(unsigned long long value) { return value; }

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
