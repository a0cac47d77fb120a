#pragma once

#include <poplar/HalfFloat.hpp>

namespace poplar {
using IeeeHalf = half;
}
