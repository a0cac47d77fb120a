#include <ipudef.h>
#include <poplar/Vertex.hpp>

using namespace poplar;

// A share of the midpoint rule for the integral of 4 / (1 + x * x) from 0 to 1.
struct Pi : Vertex {
  Output<float> out;
  unsigned first, rounds;
  float step;

  bool compute() {
    float sum = 0;
    for (unsigned i = first; i < first + rounds; ++i) {
      const float x = (i + 0.5f) * step;
      sum += 4.0f / (1.0f + x * x);
    }
    *out = sum * step;
    return true;
  }
};

template <typename T, typename Lanes = T> struct Add : Vertex {
  Input<Vector<T>> x;
  InOut<Vector<T>> y;

  void compute() {
    if constexpr (std::is_same_v<T, Lanes>) {
      for (unsigned i = 0; i < x.size(); ++i) {
        y[i] += x[i];
      }
    } else {
      for (unsigned i = 0; i < x.size() / (sizeof(Lanes) / sizeof(T)); ++i) {
        reinterpret_cast<Lanes *>(&y[0])[i] += reinterpret_cast<const Lanes *>(&x[0])[i];
      }
    }
  }
};

[[gnu::noinline]] static float halve(float x) { return x * 0.5f; }

// Each worker halves its value until that is below 1.
struct Shrink : MultiVertex {
  InOut<Vector<float>> x;

  void compute(unsigned worker) {
    float value = x[worker];
    while (value >= 1) {
      value = halve(value);
    }
    x[worker] = value * 4;
  }
};
