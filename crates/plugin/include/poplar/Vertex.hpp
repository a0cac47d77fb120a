// The base classes of a codelet, and the types of its fields.
//
// On the host every field is a pointer, a count and a tag, whatever its layout. ipusim finds the
// fields in the debug information, by the arguments of their base class `ipusim::Field`.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include <ipusim/builtins.hpp>
#include <ipusim/math.hpp>
#include <ipusim/runtime.h>
#include <poplar/HalfFloat.hpp>
#include <poplar/Loops.hpp>
#include <poplar/QuarterFloat.hpp>
#include <poplar/VectorLayout.hpp>

#ifndef WORKER_ALIGN
#define WORKER_ALIGN
#endif
#ifndef __clang__
#define __builtin_assume(condition) ((void)0)
#endif

namespace ipusim {

// The numbers in this namespace are read by src/cpp/layout.rs.
enum : unsigned { isInput, isOutput, isInOut, isState };
enum : unsigned { isScalar, isVector, isList, isListOfScalars, isTooDeep };
enum : unsigned { isFloat, isSigned, isUnsigned, isBool, isLongLong, isOther };

template <typename T> constexpr unsigned encodingOf() {
  using U = std::remove_cv_t<T>;
  if constexpr (std::is_enum_v<U>) {
    return encodingOf<std::underlying_type_t<U>>();
  }
  // A `long long` has 64 bits on a tile too, where a `long` has 32.
  if (std::is_same_v<U, long long> || std::is_same_v<U, unsigned long long>) {
    return isLongLong;
  }
  return std::is_floating_point_v<U> || std::is_same_v<U, poplar::half> ||
                 std::is_same_v<U, poplar::quarter>
             ? isFloat
         : std::is_same_v<U, bool>                                      ? isBool
         : !std::is_integral_v<U>                                       ? isOther
         : std::is_signed_v<U>                                          ? isSigned
                                                                        : isUnsigned;
}

using poplar::VectorLayout;

constexpr unsigned alignOf(VectorLayout layout, unsigned asked) {
  const unsigned implied = layout == VectorLayout::SCALED_PTR128  ? 16
                           : layout == VectorLayout::SCALED_PTR64 ? 8
                           : layout == VectorLayout::SCALED_PTR32 ? 4
                                                                  : 1;
  return asked > implied ? asked : implied;
}

// The bytes of a vertex's state that point to one run.
constexpr unsigned bytesOf(VectorLayout layout, unsigned align) {
  switch (layout) {
  case VectorLayout::SPAN:
    return 8;
  case VectorLayout::SHORT_SPAN:
  case VectorLayout::ONE_PTR:
    return 4;
  case VectorLayout::COMPACT_PTR:
    return align >= 16 ? 2 : 4;
  default:
    return 2;
  }
}

template <unsigned Role, unsigned Form, unsigned Encoding, unsigned Size, unsigned Align,
          unsigned StateBytes, bool IsShort, bool Interleaved, bool IsVolatile>
struct Field {
  // The same field as one of a list's items.
  using IpusimList = Field<Role,
                           Role == isState    ? isTooDeep
                           : Form == isScalar ? isListOfScalars
                           : Form == isVector ? isList
                                              : isTooDeep,
                           Encoding, Size, Align, StateBytes, IsShort, Interleaved, IsVolatile>;
  static constexpr bool ipusimIsShort = IsShort && Form == isVector;

  void *ipusimData;
  unsigned ipusimSize;
  poplar::MetadataType ipusimMetadata;
  unsigned long ipusimTag;

  const poplar::MetadataType *getMetadata() const { return &ipusimMetadata; }
};

template <unsigned Role, unsigned Form, typename T, VectorLayout Layout, unsigned Align,
          bool Interleaved = false>
using FieldOf = Field<Role, Form, encodingOf<T>(), sizeof(T), alignOf(Layout, Align),
                      bytesOf(Layout, Align), Layout == VectorLayout::SHORT_SPAN, Interleaved,
                      std::is_volatile_v<T>>;

#ifdef IPUSIM_MUTABLE_INPUTS
template <unsigned Role, typename T> using Element = T;
#else
template <unsigned Role, typename T>
using Element = std::conditional_t<Role == isInput, const T, T>;
#endif

template <typename T, typename Base> struct Items : Base {
  using value_type = std::remove_cv_t<T>;
  using size_type = std::size_t;
  using iterator = T *;
  using const_iterator = const T *;

  [[gnu::always_inline]] T &operator[](std::size_t index) const {
#ifdef IPUSIM_COUNTING
    index = ipusim_index(index, this->ipusimSize, this->ipusimTag);
#else
    if (__builtin_expect(index >= this->ipusimSize, 0)) {
      ipusim_stray(index, this->ipusimSize, this->ipusimTag);
    }
#endif
    return data()[index];
  }

  T *data() const { return static_cast<T *>(this->ipusimData); }
  // On a tile this is a `size_t` too, which has 32 bits there.
  // The compiler knows that a `SHORT_SPAN` has 11 bits for it.
  unsigned size() const { return this->ipusimIsShort ? this->ipusimSize & 2047 : this->ipusimSize; }
  bool empty() const { return size() == 0; }
  T *begin() const { return data(); }
  T *end() const { return data() + this->ipusimSize; }
  T &front() const { return (*this)[0]; }
  T &back() const { return (*this)[this->ipusimSize - 1]; }
  T &operator*() const { return front(); }
  const Items *operator->() const { return this; }
};

template <unsigned Role, typename T, VectorLayout Layout, unsigned Align, bool Interleaved>
using Run = Items<Element<Role, T>, FieldOf<Role, isVector, T, Layout, Align, Interleaved>>;

// A `half` in the language would go on to `float` by itself.
template <typename Edge, typename T> struct Widening {};
template <typename Edge> struct Widening<Edge, poplar::half> {
  operator float() const { return **static_cast<const Edge *>(this); }
};

template <unsigned Role, typename T, unsigned Align, bool Interleaved>
struct Scalar : FieldOf<Role, isScalar, T, VectorLayout::ONE_PTR, Align, Interleaved>,
                Widening<Scalar<Role, T, Align, Interleaved>, std::remove_const_t<T>> {
  using IpusimScalar = std::remove_cv_t<T>;
  using Value = Element<Role, T>;

  Value *operator->() const { return static_cast<Value *>(this->ipusimData); }
  Value &operator*() const { return *static_cast<Value *>(this->ipusimData); }
  operator Value &() const { return **this; }

#define IPUSIM_ASSIGNMENT(op)                                                                      \
  template <typename Other> Value &operator op(const Other &other) const { return **this op other; }
  IPUSIM_ASSIGNMENT(=)
  IPUSIM_ASSIGNMENT(+=)
  IPUSIM_ASSIGNMENT(-=)
  IPUSIM_ASSIGNMENT(*=)
  IPUSIM_ASSIGNMENT(/=)
  IPUSIM_ASSIGNMENT(%=)
  IPUSIM_ASSIGNMENT(&=)
  IPUSIM_ASSIGNMENT(|=)
  IPUSIM_ASSIGNMENT(^=)
  IPUSIM_ASSIGNMENT(<<=)
  IPUSIM_ASSIGNMENT(>>=)
#undef IPUSIM_ASSIGNMENT
};

// The field that a `Vector<T>` is: a list if T is an edge, else a table of state.
template <typename T, VectorLayout Layout, unsigned Align, typename = void> struct VectorField {
  using type = FieldOf<isState, isVector, T, Layout, Align>;
};
template <typename T, VectorLayout Layout, unsigned Align>
struct VectorField<T, Layout, Align, std::void_t<typename T::IpusimList>> {
  using type = typename T::IpusimList;
};

} // namespace ipusim

// On a tile these are one type, so sources mix them.
namespace std {
template <typename A, typename B>
using IpusimSizes = enable_if_t<(is_same_v<A, unsigned> && is_same_v<B, size_t>) ||
                                    (is_same_v<A, size_t> && is_same_v<B, unsigned>),
                                size_t>;
template <typename A, typename B> constexpr IpusimSizes<A, B> min(A a, B b) { return b < a ? b : a; }
template <typename A, typename B> constexpr IpusimSizes<A, B> max(A a, B b) { return a < b ? b : a; }
} // namespace std

namespace poplar {

class Vertex {};

class SupervisorVertex {};

class MultiVertex {
public:
  static constexpr unsigned numWorkers() { return IPUSIM_WORKERS; }
};

template <bool IsSupervisor>
using SupervisorVertexIf = std::conditional_t<IsSupervisor, SupervisorVertex, Vertex>;

template <typename T, VectorLayout Layout = VectorLayout::SPAN, unsigned MinAlign = 1,
          bool Interleaved = false>
struct Vector : ipusim::Items<T, typename ipusim::VectorField<T, Layout, MinAlign>::type> {};

template <typename T, VectorListLayout Layout = VectorListLayout::DELTANELEMENTS,
          unsigned MinAlign = 1, bool Interleaved = false>
struct VectorList;

// Each row of a `VectorList` takes a word, as a `ONE_PTR` does.
#define IPUSIM_EDGE(Edge, role)                                                                    \
  template <typename T, unsigned MinAlign = 1, bool Interleaved = false>                           \
  struct Edge : ipusim::Scalar<role, T, MinAlign, Interleaved> {                                   \
    using ipusim::Scalar<role, T, MinAlign, Interleaved>::operator=;                               \
    Edge() = default;                                                                              \
    Edge(const Edge &) = default;                                                                  \
    auto &operator=(const Edge &other) { return **this = *other; }                                 \
  };                                                                                               \
  template <typename T, VectorLayout Layout, unsigned MinAlign, bool Interleaved>                  \
  struct Edge<Vector<T, Layout, MinAlign, Interleaved>>                                            \
      : ipusim::Run<role, T, Layout, MinAlign, Interleaved> {};                                    \
  template <typename T, VectorListLayout Layout, unsigned MinAlign, bool Interleaved>              \
  struct Edge<VectorList<T, Layout, MinAlign, Interleaved>>                                        \
      : ipusim::Items<ipusim::Run<role, T, VectorLayout::ONE_PTR, MinAlign, Interleaved>,          \
                      ipusim::FieldOf<role, ipusim::isList, T, VectorLayout::ONE_PTR, MinAlign,    \
                                      Interleaved>> {                                              \
  };
IPUSIM_EDGE(Input, ipusim::isInput)
IPUSIM_EDGE(Output, ipusim::isOutput)
IPUSIM_EDGE(InOut, ipusim::isInOut)
#undef IPUSIM_EDGE

} // namespace poplar
