// `quarter`, the 8-bit float. Its format and its scale are in the metadata of its field.
#pragma once

#include <cmath>

#include <poplar/HalfFloat.hpp>

namespace poplar {

// The format is in the top bit, and the scale in the low six.
using MetadataType = unsigned char;

struct quarter_metadata {
  enum format : unsigned char { f152, f143 };
  format fmt;
  signed char scale;
};

IPUSIM_INLINE quarter_metadata unpackMetadata(const MetadataType *metadata) {
  return {static_cast<quarter_metadata::format>(*metadata >> 7),
          static_cast<signed char>(static_cast<signed char>(*metadata << 2) >> 2)};
}

} // namespace poplar

namespace ipusim {

IPUSIM_INLINE unsigned packed(poplar::quarter_metadata metadata) {
  return __builtin_bit_cast(unsigned short, metadata);
}

// On a tile a quarter converts to and from a half, which converts to and from a float.
template <unsigned Conversions> IPUSIM_INLINE float widenQuarter(poplar::quarter value, unsigned metadata) {
  const auto onHost = [](unsigned bits, unsigned metadata) { return ipusim_widen_quarter(bits, metadata); };
  return issue<price(Operation::floating, Conversions)>(onHost, unsigned(toWord(value)), metadata);
}

template <unsigned Conversions> IPUSIM_INLINE poplar::quarter narrowQuarter(float value, unsigned metadata) {
  const auto onHost = [](float value, unsigned metadata) { return ipusim_narrow_quarter(value, metadata); };
  return fromWord<poplar::quarter>(issue<price(Operation::floating, Conversions)>(onHost, value, metadata));
}

} // namespace ipusim

namespace poplar {

IPUSIM_INLINE float toFloat(quarter value, quarter_metadata metadata) {
  return ipusim::widenQuarter<2>(value, ipusim::packed(metadata));
}
IPUSIM_INLINE half toHalf(quarter value, quarter_metadata metadata) {
  return ipusim::widenQuarter<0>(value, ipusim::packed(metadata));
}

// A value past the range becomes what the machine's `f16_overflow` says, or what `nanOnOverflow` does.
IPUSIM_INLINE quarter toQuarter(float value, quarter_metadata metadata) {
  return ipusim::narrowQuarter<2>(value, ipusim::packed(metadata));
}
IPUSIM_INLINE quarter toQuarter(half value, quarter_metadata metadata) {
  return ipusim::narrowQuarter<0>(value, ipusim::packed(metadata));
}
IPUSIM_INLINE quarter toQuarter(float value, quarter_metadata metadata, bool nanOnOverflow) {
  return ipusim::narrowQuarter<2>(value, ipusim::packed(metadata) | (1 + nanOnOverflow) << 16);
}

} // namespace poplar

using poplar::quarter_metadata;
