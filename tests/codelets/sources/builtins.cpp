// Each class applies builtins to the words of `x`, and lists the bits of every lane in `y`.
#include <poplar/Vertex.hpp>

#include <arch/gc_tile_defines.h>
#include <ipu_intrinsics>

using namespace poplar;

// The words of `x` are halves. Eight of them are one case, which is made into every type.
struct Operand {
  half4 f16v4;
  half2 f16v2;
  half f16;
  float4 f32v4;
  float2 f32v2;
  float f32;

  explicit Operand(const unsigned *bits) {
    for (int lane = 0; lane < 4; ++lane) {
      f16v4[lane] = half::fromBits(bits[lane]);
      f32v4[lane] = f16v4[lane];
    }
    f16v2 = {f16v4[0], f16v4[1]};
    f16 = f16v4[0];
    f32v2 = float2{f32v4[0], f32v4[1]};
    f32 = f32v4[0];
  }
};

struct Words : Vertex {
  Input<Vector<unsigned>> x;
  Output<Vector<unsigned>> y;
};

struct List {
  const Words &vertex;
  unsigned count = 0;

  template <typename T> void add(T value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, half>) {
      unsigned bits = 0;
      std::memcpy(&bits, &value, sizeof value);
      vertex.y[count++] = bits;
    } else {
      for (unsigned lane = 0; lane < sizeof value / sizeof value[0]; ++lane) {
        add(value[lane]);
      }
    }
  }
  template <typename... T> void operator()(T... values) { (add(values), ...); }
};

#define SPELLINGS(type, name, ...)                                                                 \
  list(__builtin_ipu_##type##name(__VA_ARGS__), __builtin_ipu_##name(__VA_ARGS__),                 \
       ipu::name(__VA_ARGS__))
#define BINARY(name)                                                                               \
  SPELLINGS(f32, name, a.f32, b.f32), SPELLINGS(f32v2, name, a.f32v2, b.f32v2),                    \
      SPELLINGS(f16v2, name, a.f16v2, b.f16v2), SPELLINGS(f16v4, name, a.f16v4, b.f16v4)
#define UNARY(name, f32Name, f32v2Name, f16v2Name, f16v4Name)                                      \
  list(__builtin_ipu_##f32Name(a.f32), __builtin_ipu_##name(a.f32),                                \
       __builtin_ipu_##f32v2Name(a.f32v2), __builtin_ipu_##name(a.f32v2),                          \
       __builtin_ipu_##f16v2Name(a.f16v2), __builtin_ipu_##name(a.f16v2),                          \
       __builtin_ipu_##f16v4Name(a.f16v4), __builtin_ipu_##name(a.f16v4))
#define TEST(name) UNARY(name, name##_f32, name##_v2f32, name##_v2f16, name##_v4f16)

struct Selections : Words {
  void compute() {
    List list{*this};
    for (unsigned at = 0; at < x.size(); at += 8) {
      const Operand a(&x[at]), b(&x[at + 4]);
      BINARY(max), BINARY(min), BINARY(absmax);
      BINARY(cmpeq), BINARY(cmpne), BINARY(cmplt), BINARY(cmple), BINARY(cmpgt), BINARY(cmpge);
      TEST(isnan), TEST(isinf), TEST(isfinite);
      UNARY(class, f32class, f32v2class, f16v2class, f16v4class);
      SPELLINGS(f32, clamp, a.f32, b.f32v2), SPELLINGS(f32v2, clamp, a.f32v2, b.f32v2);
      SPELLINGS(f16v2, clamp, a.f16v2, b.f16v2), SPELLINGS(f16v4, clamp, a.f16v4, b.f16v2);
      SPELLINGS(f16v2, maxc, a.f16v2), SPELLINGS(f16v4, maxc, a.f16v4);
      list(a.f16v4 < b.f16v4, a.f16v2 != b.f16v2, a.f16 >= b.f16, -a.f16v4, -a.f16);
    }
  }
};

#define MATHS(name)                                                                                \
  list(ipu::name(a.f32), ipu::name(a.f32v2), ipu::name(a.f32v4), ipu::name(a.f16),                 \
       ipu::name(a.f16v2), ipu::name(a.f16v4))
#define ELEMENTARY(name)                                                                           \
  list(__builtin_ipu_##name(a.f32), ipu::name(a.f32)), SPELLINGS(f16v2, name, a.f16v2)

struct Arithmetic : Words {
  void compute() {
    List list{*this};
    for (unsigned at = 0; at < x.size(); at += 8) {
      const Operand a(&x[at]), b(&x[at + 4]);
      BINARY(absadd);
      SPELLINGS(f16v2, sum, a.f16v2), SPELLINGS(f16v4, sum, a.f16v4);
      ELEMENTARY(exp), ELEMENTARY(exp2), ELEMENTARY(ln), ELEMENTARY(log2);
      ELEMENTARY(sigm), ELEMENTARY(tanh);
      MATHS(sqrt), MATHS(rsqrt), MATHS(fabs), MATHS(floor), MATHS(sin), MATHS(cbrt);
      list(a.f16v4 + b.f16v4, a.f16v4 - b.f16v4, a.f16v4 * b.f16v4, a.f16v4 / b.f16v4);
      const half8 eight = {a.f16v4[0], a.f16v4[1], a.f16v4[2], a.f16v4[3], b.f16v4[0], b.f16v4[1]};
      list(eight * b.f16);
      list(__builtin_ipu_f16tof32(a.f16), __builtin_convertvector(a.f16v4, float4));
      list(__builtin_convertvector(a.f32v4 * b.f32v4, half4));
      volatile half kept = a.f16;
      kept += b.f16;
      list(half(kept), exp(a.f32), abs(a.f16), pow(fabs(a.f32), b.f32));
    }
  }
};

// Here four words are a case.
struct Bits : Words {
  void compute() {
    List list{*this};
    for (unsigned at = 0; at < x.size(); at += 4) {
      const unsigned a = x[at], b = x[at + 2];
      float2 p, q;
      std::memcpy(&p, &x[at], sizeof p);
      std::memcpy(&q, &x[at + 2], sizeof q);
#define LOGIC(name)                                                                                \
  list(__builtin_ipu_##name(a, b), __builtin_ipu_##name##_i32(a, b),                               \
       __builtin_ipu_##name(p[0], q[0]), __builtin_ipu_##name##_v2f32(p, q))
      LOGIC(and), LOGIC(andc), LOGIC(or);
      list(ipu::andc(p, q), __builtin_ipu_not(p), __builtin_ipu_not_f32(p[0]));
      list(ipu::bitrev8(a), ipu::cms(int(a) >> b % 32), ipu::sort8(a), ipu::swap8(a));
      list(ipu::roll8l(a, b), ipu::roll8r(a, b), ipu::shuf8x8hi(a, b), ipu::shuf8x8lo(a, b));
      list(ipu::sort8x8hi(a, b), __builtin_ipu_sort8x8lo(a, b));
      list(ipu::roll32(p, q), ipu::sort4x32hi(p, q), __builtin_ipu_sort4x32lo(p, q));
    }
  }
};

// `x` is a seed, a number of rounds, and the chance of keeping a lane.
struct Random : Words {
  void compute() {
    List list{*this};
    __builtin_ipu_uput(x[0], CSR_W_PRNG_SEED__INDEX & 0xff);
    float chance;
    std::memcpy(&chance, &x[2], sizeof chance);
    for (unsigned round = 0; round < x[1]; ++round) {
      list(__builtin_ipu_urand32());
      const unsigned long long wide = ipu::urand64();
      list(unsigned(wide), unsigned(wide >> 32));
      list(__builtin_ipu_urand_f32());
      list(__builtin_ipu_urand_f16());
      list(__builtin_ipu_f32v2grand());
      list(ipu::f16v2grand());
      list(ipu::rmask(float2{1, 2}, chance));
      list(__builtin_ipu_f16v4rmask(half4{1, 2, 3, 4}, chance));
    }
    __builtin_ipu_uput(5, CSR_W_PRNG_0_1__INDEX & 0xff);
    __builtin_ipu_uput(6, CSR_W_PRNG_1_0__INDEX & 0xff);
    for (unsigned part = 0; part < 4; ++part) {
      list(__builtin_ipu_uget((CSR_W_PRNG_0_0__INDEX + part) & 0xff));
    }
  }
};

struct Accumulators : Words {
  void compute() {
    List list{*this};
    const auto clear = [] {
      __builtin_ipu_uput(1 << CSR_W_FP_CLR__ZAACC__SHIFT, CSR_W_FP_CLR__INDEX & 0xff);
    };
    const auto forEach = [&](auto step) {
      for (unsigned at = 0; at < x.size(); at += 8) {
        step(Operand(&x[at]), Operand(&x[at + 4]));
      }
    };
    clear();
    __builtin_ipu_uput(1.5f, CSR_W_TAS__INDEX & 0xff);
    list(__builtin_ipu_ugetf(CSR_W_TAS__INDEX & 0xff));
    forEach([&](Operand a, Operand b) { list(__builtin_ipu_f32v2axpy(a.f32v2, b.f32v2)); });

    clear();
    forEach([](Operand a, Operand b) { __builtin_ipu_f32v2aop(a.f32v2, b.f32v2, 0); });
    for (float step = 1; step <= 5; ++step) {
      list(__builtin_ipu_f32v2gina(float2{step, -step}, 0));
    }

    clear();
    forEach([](Operand a, Operand b) {
      ipu::cmac(a.f16v4, b.f16v4);
      __builtin_ipu_f16v2cmac(a.f16v2, a.f16v2);
    });
    list(__builtin_ipu_gina(half2{}, 0));
  }
};

struct Refused : Words {
  void compute() {
    y[0] = x[0] == 0   ? __builtin_ipu_uget(2)
           : x[0] == 1 ? __builtin_ipu_get(0)
                       : __builtin_ipu_gina(float2{}, 4)[0];
  }
};
