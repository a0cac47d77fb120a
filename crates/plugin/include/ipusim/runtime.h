// What ipusim's headers need of runtime.cpp, and of the counter.
#pragma once

namespace ipusim {

using Word = unsigned long;

// What a worker keeps from one vertex to the next. The same as `Registers` in crates/vertex.
struct Registers {
  Word generator[2];
  float accumulators[32];
  float scale;
  unsigned worker;
  unsigned tile;
};

} // namespace ipusim

extern "C" {
// Reports an index that is outside its field. It returns only if the index is just past the end.
void ipusim_stray(unsigned long index, unsigned long size, unsigned long tag) noexcept;
// Fails the vertex as `unsupported`.
[[noreturn]] void ipusim_unsupported(const char *what) noexcept;
// Rounds to a half, and overflows, as the machine says.
[[gnu::const]] unsigned short ipusim_narrow(float value) noexcept;
// Those of the running worker.
ipusim::Registers *ipusim_registers() noexcept;
// The tile's cycle counter.
ipusim::Word ipusim_clock() noexcept;
// Convert 8-bit floats: see QuarterFloat.hpp.
float ipusim_widen_quarter(unsigned bits, unsigned metadata) noexcept;
unsigned ipusim_narrow_quarter(float value, unsigned metadata) noexcept;

// The counter supplies the bodies of these, so that they cost what they stand for on a tile.
// This one checks an index and returns it.
[[gnu::const]] unsigned long ipusim_index(unsigned long index, unsigned long size,
                                          unsigned long tag) noexcept;
// These call `host`: see issue.hpp.
using IpusimHost = ipusim::Word (*)(ipusim::Word, ipusim::Word, ipusim::Word) noexcept;
[[gnu::const]] ipusim::Word ipusim_issue(unsigned price, IpusimHost host, ipusim::Word,
                                         ipusim::Word, ipusim::Word) noexcept;
ipusim::Word ipusim_issue_in_order(unsigned price, IpusimHost host, ipusim::Word, ipusim::Word,
                                   ipusim::Word) noexcept;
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
