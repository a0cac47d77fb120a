#include <ipudef.h>
#include <poplar/Vertex.hpp>

using namespace poplar;

struct Pairs : Vertex {
  InOut<Vector<float, VectorLayout::SPAN, 8>> y;
  unsigned n;

  void compute() { *reinterpret_cast<float2 *>(&y[n]) *= 2.0f; }
};

template <unsigned Words> struct Scratch : Vertex {
  InOut<Vector<float>> y;
  unsigned n;

  void compute() {
    float scratch[Words];
    for (unsigned i = 0; i < Words; ++i) scratch[i] = y[i % n];
    y[0] = scratch[n];
  }
};

struct Inner : Vertex {
  Output<Vector<float>> y;
  unsigned n;

  void compute() {
    for (unsigned i = 1; i < n; ++i) {
      y[i] = 9;
    }
  }
};

struct Precision : Vertex {
  InOut<Vector<float>> y;
  unsigned n;

  void compute() {
    y[0] = sizeof(sqrt(y[n]));
    y[1] = sizeof(exp(y[n]));
    y[2] = sizeof(sqrt(2.0));
  }
};

struct Timer : Vertex {
  InOut<Vector<float>> y;
  unsigned n;

  void compute() {
    const unsigned start = __builtin_ipu_get_scount_l();
    for (volatile unsigned left = n; left > 0; left = left - 1) {
    }
    const unsigned middle = __builtin_ipu_get_scount_l();
    y[1] = sin(y[2]);
    y[2] = __builtin_ipu_get_scount_l() - middle;
    y[0] = middle - start;
  }
};

struct Assembly : Vertex {
  InOut<Vector<float>> y;
  unsigned n;

  void compute() { asm volatile("f32v2mac $a0:1, $a2:3" ::: "memory"); }
};
