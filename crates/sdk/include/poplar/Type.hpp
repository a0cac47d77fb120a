// The types of elements.
#pragma once

#include <poplar/ArrayRef.hpp>
#include <type_traits>

namespace poplar {

class Type {
public:
  enum class Id {
    Bool,
    Char,
    SignedChar,
    UnsignedChar,
    Short,
    UnsignedShort,
    Int,
    UnsignedInt,
    Long,
    UnsignedLong,
    LongLong,
    UnsignedLongLong,
    Quarter,
    Half,
    Float,
  };

  constexpr Type() : id(Id::Float) {}
  constexpr explicit Type(Id id) : id(id) {}

  // As a codelet spells it.
  StringRef toString() const;
  constexpr bool isFloatingPoint() const { return id >= Id::Quarter; }
  constexpr bool requiresMetadata() const { return id == Id::Quarter; }
  constexpr bool operator==(const Type &other) const { return id == other.id; }
  constexpr bool operator!=(const Type &other) const { return id != other.id; }
  constexpr bool operator<(const Type &other) const { return id < other.id; }

  Id id;
};

std::ostream &operator<<(std::ostream &out, const Type &type);

constexpr Type BOOL{Type::Id::Bool}, CHAR{Type::Id::Char}, SIGNED_CHAR{Type::Id::SignedChar},
    UNSIGNED_CHAR{Type::Id::UnsignedChar}, SHORT{Type::Id::Short},
    UNSIGNED_SHORT{Type::Id::UnsignedShort}, INT{Type::Id::Int},
    UNSIGNED_INT{Type::Id::UnsignedInt}, LONG{Type::Id::Long},
    UNSIGNED_LONG{Type::Id::UnsignedLong}, LONGLONG{Type::Id::LongLong},
    UNSIGNED_LONGLONG{Type::Id::UnsignedLongLong}, QUARTER{Type::Id::Quarter}, HALF{Type::Id::Half},
    FLOAT{Type::Id::Float};

template <class T> struct equivalent_device_type;
#define IPUSIM_EQUIVALENT(Host, device)                                                            \
  template <> struct equivalent_device_type<Host> { Type value = device; };
IPUSIM_EQUIVALENT(bool, BOOL)
IPUSIM_EQUIVALENT(char, CHAR)
IPUSIM_EQUIVALENT(signed char, SIGNED_CHAR)
IPUSIM_EQUIVALENT(unsigned char, UNSIGNED_CHAR)
IPUSIM_EQUIVALENT(short, SHORT)
IPUSIM_EQUIVALENT(unsigned short, UNSIGNED_SHORT)
IPUSIM_EQUIVALENT(int, INT)
IPUSIM_EQUIVALENT(unsigned, UNSIGNED_INT)
IPUSIM_EQUIVALENT(long, LONG)
IPUSIM_EQUIVALENT(unsigned long, UNSIGNED_LONG)
IPUSIM_EQUIVALENT(long long, LONGLONG)
IPUSIM_EQUIVALENT(unsigned long long, UNSIGNED_LONGLONG)
IPUSIM_EQUIVALENT(float, FLOAT)
#undef IPUSIM_EQUIVALENT

namespace detail {

template <class T, class Result = void>
using IfNumber =
    typename std::enable_if<std::is_arithmetic<T>::value || std::is_enum<T>::value, Result>::type;

// A number of the host's. An integer keeps all its bits, of which a narrower type takes the low
// ones.
struct Number {
  template <class T, class = IfNumber<T>>
  Number(T given)
      : value(static_cast<double>(given)), isInteger(!std::is_floating_point<T>::value),
        bits(isInteger ? static_cast<std::uint64_t>(given) : 0) {}

  double value;
  bool isInteger;
  std::uint64_t bits;
};

// Borrowed numbers, of any of the host's types.
struct Numbers {
  template <class T>
  Numbers(const T *data, std::size_t size) : data(data), size(size), read(at<T>) {}
  Number operator[](std::size_t index) const { return read(data, index); }

  const void *data;
  std::size_t size;

private:
  template <class T> static Number at(const void *data, std::size_t index) {
    return static_cast<const T *>(data)[index];
  }
  Number (*read)(const void *, std::size_t);
};

} // namespace detail
} // namespace poplar
