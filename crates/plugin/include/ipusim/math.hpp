// A bare `sqrt` of a float is single precision on a tile, where the host's <cmath> makes it double.
#pragma once

#include <cmath>
#include <cstdlib>

#include <poplar/HalfFloat.hpp>

namespace ipusim {

template <typename T> constexpr bool isSingle = std::is_same_v<T, float> || std::is_same_v<T, half>;

// Each must be a float, a half, or a scalar edge of either.
template <typename... T> using IfSingle = std::enable_if_t<(isSingle<NumberOf<T>> && ...)>;

} // namespace ipusim

// A template of any number of operands gives way to every other overload that fits as well.
#define IPUSIM_SINGLE(name)                                                                        \
  template <typename... T, typename = ipusim::IfSingle<T...>>                                      \
  IPUSIM_INLINE constexpr auto name(const T &...x)->decltype(std::name(float(x)...)) {             \
    return std::name(float(x)...);                                                                 \
  }
#define IPUSIM_FIRST_SINGLE(name)                                                                  \
  template <typename T, typename... Rest, typename = ipusim::IfSingle<T>>                          \
  IPUSIM_INLINE auto name(const T &x, Rest... rest)->decltype(std::name(float(x), rest...)) {      \
    return std::name(float(x), rest...);                                                           \
  }

// clang-format off
IPUSIM_SINGLE(abs) IPUSIM_SINGLE(acos) IPUSIM_SINGLE(acosh) IPUSIM_SINGLE(asin) IPUSIM_SINGLE(asinh)
IPUSIM_SINGLE(atan) IPUSIM_SINGLE(atan2) IPUSIM_SINGLE(atanh) IPUSIM_SINGLE(cbrt)
IPUSIM_SINGLE(ceil) IPUSIM_SINGLE(copysign) IPUSIM_SINGLE(cos) IPUSIM_SINGLE(cosh)
IPUSIM_SINGLE(erf) IPUSIM_SINGLE(erfc) IPUSIM_SINGLE(exp) IPUSIM_SINGLE(exp2) IPUSIM_SINGLE(expm1)
IPUSIM_SINGLE(fabs) IPUSIM_SINGLE(fdim) IPUSIM_SINGLE(floor) IPUSIM_SINGLE(fma) IPUSIM_SINGLE(fmax)
IPUSIM_SINGLE(fmin) IPUSIM_SINGLE(fmod) IPUSIM_SINGLE(hypot) IPUSIM_SINGLE(ilogb)
IPUSIM_SINGLE(isfinite) IPUSIM_SINGLE(isinf) IPUSIM_SINGLE(isnan) IPUSIM_SINGLE(isnormal)
IPUSIM_SINGLE(lgamma) IPUSIM_SINGLE(llrint) IPUSIM_SINGLE(llround) IPUSIM_SINGLE(log)
IPUSIM_SINGLE(log10) IPUSIM_SINGLE(log1p) IPUSIM_SINGLE(log2) IPUSIM_SINGLE(logb)
IPUSIM_SINGLE(lrint) IPUSIM_SINGLE(lround) IPUSIM_SINGLE(nearbyint) IPUSIM_SINGLE(nextafter)
IPUSIM_SINGLE(pow) IPUSIM_SINGLE(remainder) IPUSIM_SINGLE(rint) IPUSIM_SINGLE(round)
IPUSIM_SINGLE(signbit) IPUSIM_SINGLE(sin) IPUSIM_SINGLE(sinh) IPUSIM_SINGLE(sqrt) IPUSIM_SINGLE(tan)
IPUSIM_SINGLE(tanh) IPUSIM_SINGLE(tgamma) IPUSIM_SINGLE(trunc)
IPUSIM_FIRST_SINGLE(frexp) IPUSIM_FIRST_SINGLE(ldexp) IPUSIM_FIRST_SINGLE(modf)
IPUSIM_FIRST_SINGLE(remquo) IPUSIM_FIRST_SINGLE(scalbln) IPUSIM_FIRST_SINGLE(scalbn)
// clang-format on

#undef IPUSIM_FIRST_SINGLE
#undef IPUSIM_SINGLE
