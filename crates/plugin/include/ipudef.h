// The names of the short vectors.
#pragma once

#include <ipusim/vectors.hpp>

using ipusim::char2, ipusim::char4, ipusim::uchar2, ipusim::uchar4;
using ipusim::float2, ipusim::float4;
using ipusim::half2, ipusim::half4, ipusim::half8;
using ipusim::int2, ipusim::int4, ipusim::uint2, ipusim::uint4;
using ipusim::short2, ipusim::short4, ipusim::ushort2, ipusim::ushort4;

// The compiler's own knows nothing of our halves. An operand with commas needs brackets round it.
#define __builtin_convertvector(vector, To) ::ipusim::convertVector<To>(vector)
