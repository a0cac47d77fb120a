// Halves on the host.
#pragma once

#include <cstdint>

namespace popfloat {
namespace experimental {

// Past the range it saturates, or gives NaN.
std::uint16_t singleToHalf(float value, bool nanOnOverflow = false);
float halfToSingle(std::uint16_t bits);

} // namespace experimental
} // namespace popfloat
