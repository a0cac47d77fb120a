// What ipusim's headers need of runtime.cpp. When cycles are counted, the counter knows these
// functions by name, and charges each as the operation that it stands for on a tile.
#pragma once

extern "C" {
// Reports an index that is outside its field. It returns only if the index is just past the end.
void ipusim_stray(unsigned long index, unsigned long size, unsigned long tag) noexcept;
// Checks an index and returns it. The counter supplies the body, so the check costs no cycles.
[[gnu::const]] unsigned long ipusim_index(unsigned long index, unsigned long size,
                                          unsigned long tag) noexcept;

// Conversions of a half, which round and overflow as the machine says.
[[gnu::const]] float ipusim_widen(unsigned short bits) noexcept;
[[gnu::const]] unsigned short ipusim_narrow(float value) noexcept;
// The same within arithmetic on halves, for which a tile converts nothing.
[[gnu::const]] float ipusim_free_widen(unsigned short bits) noexcept;
[[gnu::const]] unsigned short ipusim_free_narrow(float value) noexcept;
// `+`, `-` or `*`, and `/`, on up to four packed halves.
[[gnu::const]] unsigned long ipusim_lanes(char op, int lanes, unsigned long a,
                                          unsigned long b) noexcept;
[[gnu::const]] unsigned long ipusim_divide_lanes(int lanes, unsigned long a,
                                                 unsigned long b) noexcept;
}

namespace ipusim {

constexpr float widenHalf(unsigned short bits) {
  const unsigned sign = (bits & 0x8000u) << 16, size = bits & 0x7fffu;
  if (size < 0x0400) {
    return sign ? -0x1p-24f * size : 0x1p-24f * size;
  }
  const unsigned rebias = size < 0x7c00 ? 112u << 23 : 224u << 23;
  return __builtin_bit_cast(float, sign | ((size << 13) + rebias));
}

// To nearest even, for constants.
constexpr unsigned short narrowFloat(float value) {
  const unsigned bits = __builtin_bit_cast(unsigned, value);
  const unsigned sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
  if (size >= 0x47800000) {
    return sign | (size > 0x7f800000 ? 0x7e00 : 0x7c00);
  }
  if (size < 0x38800000) {
    // Floats next to a half are as far apart as subnormal halves are.
    const float rounded = __builtin_bit_cast(float, size) + 0.5f;
    return sign | (__builtin_bit_cast(unsigned, rounded) & 0x7ff);
  }
  return sign | (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
}

} // namespace ipusim
