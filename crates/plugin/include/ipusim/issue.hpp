// The tile's instructions that the host's language lacks.
//
// `issue` works out a result on the host, and tells the counter what a tile would pay for it. The
// optimiser sees only one call, which it may move or merge as it would the instruction.
#pragma once

#include <type_traits>
#include <utility>

#include <ipusim/runtime.h>

// A call that was left would be counted as one.
#define IPUSIM_INLINE [[gnu::always_inline]] inline

namespace ipusim {

// The order is that of `Operation` in crates/vertex.
enum class Operation : unsigned {
  memory,
  narrowStore,
  integer,
  branch,
  floating,
  divide,
  convert,
  elementary,
  integerDivide,
  doubles,
  library,
  trigonometric,
};

// `count` instructions of one kind, and `floats` more that widen, narrow or shuffle for them. Only
// an elementary function has a `latency` of its own, from 1 to 6. crates/worker reads the bytes.
constexpr unsigned price(Operation kind, unsigned count = 1, unsigned latency = 0,
                         unsigned floats = 0) {
  return static_cast<unsigned>(kind) | count << 8 | latency << 16 | floats << 24;
}
constexpr unsigned noPrice = price(Operation::floating, 0);
// For what the counter must see for itself, and so is not issued.
constexpr unsigned inPlace = ~0u;
constexpr unsigned oneFloat = price(Operation::floating);
constexpr unsigned oneInteger = price(Operation::integer);

template <unsigned Bytes>
using Bits = std::conditional_t<
    Bytes == 1, unsigned char,
    std::conditional_t<Bytes == 2, unsigned short, std::conditional_t<Bytes == 4, unsigned, Word>>>;

template <typename T> IPUSIM_INLINE constexpr Word toWord(T value) {
  return __builtin_bit_cast(Bits<sizeof(T)>, value);
}
template <typename T> IPUSIM_INLINE constexpr T fromWord(Word word) {
  if constexpr (std::is_same_v<T, bool>) {
    return word != 0;
  } else {
    return __builtin_bit_cast(T, static_cast<Bits<sizeof(T)>>(word));
  }
}

template <typename Host, typename Places, typename... Operands> struct OnHost;
template <typename Host, std::size_t... Places, typename... Operands>
struct OnHost<Host, std::index_sequence<Places...>, Operands...> {
  // The counter knows this name, and counts nothing within it. clang flattens only one level, so
  // whatever `Host` calls must be `IPUSIM_INLINE`.
  [[gnu::flatten]] static Word ipusimOnHost(Word first, Word second, Word third) noexcept {
    [[maybe_unused]] const Word words[] = {first, second, third};
    const Host host = __builtin_bit_cast(Host, '\0');
    if constexpr (std::is_void_v<decltype(host(Operands()...))>) {
      return host(fromWord<Operands>(words[Places])...), 0;
    } else {
      return toWord(host(fromWord<Operands>(words[Places])...));
    }
  }
};

// The result of `host`, a function object with no state, on up to three operands of up to 64 bits.
// It must depend on nothing else, unless it is issued `InOrder`.
template <unsigned Price, bool InOrder = false, typename Host, typename... Operands>
IPUSIM_INLINE auto issue(Host host, Operands... operands) {
#ifdef IPUSIM_COUNTING
  using Result = decltype(host(operands...));
  const Word words[3] = {toWord(operands)...};
  const auto onHost = OnHost<Host, std::index_sequence_for<Operands...>, Operands...>::ipusimOnHost;
  const Word word = InOrder ? ipusim_issue_in_order(Price, onHost, words[0], words[1], words[2])
                            : ipusim_issue(Price, onHost, words[0], words[1], words[2]);
  if constexpr (!std::is_void_v<Result>) {
    return fromWord<Result>(word);
  }
#else
  return host(operands...);
#endif
}

// The base of a `host` that knows how it is issued.
template <unsigned Price, bool InOrder = false> struct Priced {
  static constexpr unsigned itsPrice = Price;
  static constexpr bool isInOrder = InOrder;
};

} // namespace ipusim
