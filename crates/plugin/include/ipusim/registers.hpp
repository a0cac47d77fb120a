// The instructions that use a worker's `Registers` or the tile's clock, after the Tile Vertex ISA
// 1.2.3.
#pragma once

#include <ipusim/vectors.hpp>

namespace ipusim {

// Identity and time.

struct TileId : Priced<oneInteger> {
  unsigned operator()() const { return ipusim_registers()->tile; }
};
struct WorkerId : Priced<oneInteger> {
  unsigned operator()() const { return ipusim_registers()->worker; }
};
template <int Shift> struct Clock : Priced<inPlace> {
  IPUSIM_INLINE unsigned operator()() const { return ipusim_clock() >> Shift; }
};

// The generator, which is xoroshiro128aox.

IPUSIM_INLINE Word rotateWord(Word x, int left) { return x << left | x >> (64 - left); }

// Every random instruction takes two outputs, though most use only the first.
struct Draw {
  Word outputs[2];

  IPUSIM_INLINE Draw() {
    auto &[a, b] = ipusim_registers()->generator;
    for (Word &output : outputs) {
      const Word both = a & b, either = a ^ b;
      output = either ^ (rotateWord(both, 1) | rotateWord(both, 2));
      a = rotateWord(a, 55) ^ either ^ either << 14;
      b = rotateWord(either, 36);
    }
  }
};

template <typename T> struct RandomBits : Priced<oneFloat, true> {
  T operator()() const { return Draw().outputs[0]; }
};

// A draw, and a conversion to the middle of one of the equal steps between -1/2 and 1/2.
template <typename T> struct Uniform : Priced<price(Operation::floating, 2), true> {
  T operator()() const {
    constexpr double steps = 1ul << 8 * sizeof(T);
    const float value = (Bits<sizeof(T)>(Draw().outputs[0]) + 0.5) / steps - 0.5;
    return fromWord<T>(asLane<T>(Exact{value}, 0));
  }
};

// Each lane is the sum of twelve 5-bit fields, centred and scaled.
template <typename T> struct Normal : Priced<oneFloat, true> {
  T operator()() const {
    const Draw draw;
    Word result = 0;
    for (unsigned lane = 0; lane < 2; ++lane) {
      int sum = -186;
      for (int field = 0; field < 12; ++field) {
        sum += draw.outputs[lane] >> 5 * field & 31;
      }
      result |= asLane<T>(Exact{sum / 32.0f}, lane);
    }
    return fromWord<T>(result);
  }
};

// The low 17 bits of `chance`, not its value, say how many times in 65,536 a lane is kept.
struct RandomMask : Priced<oneFloat, true> {
  template <typename T> T operator()(T x, float chance) const {
    const Word bits = Draw().outputs[0];
    Word mask = 0;
    for (unsigned lane = 0; lane < laneCount<T>; ++lane) {
      const Word drawn = bits >> 8 * laneBytes<T> * lane & 0xffff;
      mask |= asLane<T>(drawn < (toWord(chance) & 0x1ffff), lane);
    }
    return fromWord<T>(toWord(x) & mask);
  }
};

// The accumulators.

// It gives the result of the call before.
struct Axpy : Priced<oneFloat, true> {
  float2 operator()(float2 y, float2 x) const {
    Registers &registers = *ipusim_registers();
    float *sums = registers.accumulators;
    const float2 before = {sums[0], sums[2]};
    sums[0] = registers.scale * x[0] + y[0];
    sums[2] = registers.scale * x[1] + y[1];
    return before;
  }
};

// The instruction ignores its flags.
struct OuterProduct : Priced<oneFloat, true> {
  void operator()(float2 x, float2 y, unsigned) const {
    for (int product = 0; product < 4; ++product) {
      ipusim_registers()->accumulators[2 * product] += x[product % 2] * y[product / 2];
    }
  }
};

struct PairProducts : Priced<oneFloat, true> {
  template <typename T> void operator()(T x, T y) const {
    for (unsigned lane = 0; lane < laneCount<T>; lane += 2) {
      ipusim_registers()->accumulators[lane] +=
          readLane(x, lane) * readLane(y, lane) + readLane(x, lane + 1) * readLane(y, lane + 1);
    }
  }
};

// Takes a pair from the front of the even accumulators, and puts `last` at the back.
struct ShiftAccumulators : Priced<oneFloat, true> {
  template <typename T> T operator()(T last, unsigned flags) const {
    if (flags != 0) {
      // Which bit chooses which accumulators is not in the ISA's text.
      ipusim_unsupported("`gina` with flags other than 0");
    }
    float *sums = ipusim_registers()->accumulators;
    const Word first = asLane<T>(sums[0], 0) | asLane<T>(sums[2], 1);
    for (int place = 0; place < 12; place += 2) {
      sums[place] = sums[place + 4];
    }
    sums[12] = readLane(last, 0);
    sums[14] = readLane(last, 1);
    return fromWord<T>(first);
  }
};

// Control and status registers. An index has 8 bits, so `uget` and `uput` count from 256.

namespace csr {
enum Lower : unsigned char { status = 1, countLow = 0x60, countHigh };
enum Upper : unsigned char { fpStatus, fpClear, fpControl, generator, seed = generator + 4, scale };
constexpr unsigned zeroAccumulators = 8;
} // namespace csr

[[noreturn]] IPUSIM_INLINE void refuseUpper(unsigned char index) {
  ipusim_unsupported(index == csr::fpStatus    ? "the register `$FP_STS`"
                     : index == csr::fpControl ? "the register `$FP_CTL`"
                                               : "`uget` or `uput` of a register after `$TAS`");
}

struct Get : Priced<inPlace> {
  IPUSIM_INLINE unsigned operator()(unsigned char index) const {
    switch (index) {
    case csr::status:
      return ipusim_registers()->worker;
    case csr::countLow:
      return ipusim_clock();
    case csr::countHigh:
      return ipusim_clock() >> 32;
    default:
      ipusim_unsupported("`get` of a register other than `$WSR`, `$COUNT_L` and `$COUNT_U`");
    }
  }
};

template <typename T> struct GetUpper : Priced<oneFloat, true> {
  T operator()(unsigned char index) const {
    const Registers &registers = *ipusim_registers();
    if (const unsigned part = index - csr::generator; part < 4) {
      return fromWord<T>(registers.generator[part / 2] >> part % 2 * 32);
    } else if (index == csr::scale) {
      return fromWord<T>(toWord(registers.scale));
    } else if (index == csr::fpClear || index == csr::seed) {
      return 0;
    }
    refuseUpper(index);
  }
};

struct PutUpper : Priced<oneFloat, true> {
  template <typename T> void operator()(T value, unsigned char index) const {
    Registers &registers = *ipusim_registers();
    const Word bits = toWord(value);
    if (const unsigned part = index - csr::generator; part < 4) {
      Word &word = registers.generator[part / 2];
      word = part % 2 ? (word & 0xffffffff) | bits << 32 : (word >> 32 << 32) | bits;
    } else if (index == csr::seed) {
      registers.generator[0] = ~bits << 32 | bits;
      registers.generator[1] = rotateWord(registers.generator[0], 13);
    } else if (index == csr::scale) {
      registers.scale = fromWord<float>(bits);
    } else if (index != csr::fpClear) {
      refuseUpper(index);
    } else if (bits & csr::zeroAccumulators) {
      // Its other bits clear `$FP_STS`, which cannot be read here.
      for (float &sum : registers.accumulators) {
        sum = 0;
      }
    }
  }
};

} // namespace ipusim
