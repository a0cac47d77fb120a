// Borrowed runs and text, and intervals.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <vector>

namespace poplar {

template <class T> class ArrayRef {
public:
  using value_type = T;
  using iterator = const T *;
  using const_iterator = const T *;

  constexpr ArrayRef() : first(nullptr), count(0) {}
  constexpr ArrayRef(const T *first, std::size_t count) : first(first), count(count) {}
  template <class A> ArrayRef(const std::vector<T, A> &all) : ArrayRef(all.data(), all.size()) {}
  template <std::size_t N> ArrayRef(const std::array<T, N> &all) : ArrayRef(all.data(), N) {}
  template <std::size_t N> constexpr ArrayRef(const T (&all)[N]) : ArrayRef(all, N) {}
  constexpr ArrayRef(const std::initializer_list<T> &all) : ArrayRef(all.begin(), all.size()) {}

  constexpr const T *data() const { return first; }
  constexpr std::size_t size() const { return count; }
  constexpr bool empty() const { return count == 0; }
  const T *begin() const { return first; }
  const T *end() const { return first + count; }
  const T *cbegin() const { return begin(); }
  const T *cend() const { return end(); }
  const T &front() const { return first[0]; }
  const T &back() const { return first[count - 1]; }
  const T &operator[](std::size_t index) const { return first[index]; }
  std::vector<T> cloneAsVector() const { return std::vector<T>(begin(), end()); }

private:
  const T *first;
  std::size_t count;
};

class StringRef : public ArrayRef<char> {
public:
  StringRef() : ArrayRef("", 0) {}
  StringRef(const char *text) : ArrayRef(text, std::strlen(text)) {}
  StringRef(const char *text, std::size_t size) : ArrayRef(text, size) {}
  StringRef(const std::string &text) : ArrayRef(text.data(), text.size()) {}

  std::string cloneAsString() const { return std::string(data(), size()); }
  operator std::string() const { return cloneAsString(); }

  friend bool operator==(StringRef a, StringRef b) {
    return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size()) == 0;
  }
  friend bool operator!=(StringRef a, StringRef b) { return !(a == b); }
  friend std::string operator+(StringRef a, StringRef b) {
    return a.cloneAsString().append(b.data(), b.size());
  }
};

std::ostream &operator<<(std::ostream &out, const StringRef &text);

// Half open.
template <class T> class GenericInterval {
public:
  GenericInterval() = default;
  GenericInterval(T begin, T end) : first(begin), last(end) {}

  const T &begin() const { return first; }
  const T &end() const { return last; }
  const T &lower() const { return first; }
  const T &upper() const { return last; }
  T size() const { return last - first; }

  friend bool operator==(const GenericInterval &a, const GenericInterval &b) {
    return a.first == b.first && a.last == b.last;
  }
  friend bool operator<(const GenericInterval &a, const GenericInterval &b) {
    return a.first != b.first ? a.first < b.first : a.last < b.last;
  }
  friend bool operator!=(const GenericInterval &a, const GenericInterval &b) { return !(a == b); }
  friend bool operator>(const GenericInterval &a, const GenericInterval &b) { return b < a; }
  friend bool operator<=(const GenericInterval &a, const GenericInterval &b) { return !(b < a); }
  friend bool operator>=(const GenericInterval &a, const GenericInterval &b) { return !(a < b); }

private:
  T first = 0, last = 0;
};

using Interval = GenericInterval<std::size_t>;

std::ostream &operator<<(std::ostream &out, const Interval &interval);

} // namespace poplar
