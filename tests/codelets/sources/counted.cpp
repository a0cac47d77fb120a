#include <ipudef.h>
#include <poplar/Loops.hpp>
#include <poplar/Vertex.hpp>

using namespace poplar;

// Each worker takes a sixth, which must be whole vectors.
template <typename T, typename Lanes, typename Count> struct Axpy : MultiVertex {
  Input<Vector<T, VectorLayout::SPAN, 8>> x;
  InOut<Vector<T, VectorLayout::SPAN, 8>> y;
  T scale;

  void compute(unsigned worker) {
    const Count share = x.size() / (sizeof(Lanes) / sizeof(T)) / numWorkers();
    const Lanes *from = reinterpret_cast<const Lanes *>(&x[0]) + worker * share;
    Lanes *to = reinterpret_cast<Lanes *>(&y[0]) + worker * share;
    for (Count i = 0; i < share; ++i) {
      to[i] += scale * from[i];
    }
  }
};

// counted.rs has the same loops.
template <typename T, unsigned Which> struct Loop : Vertex {
  Input<Vector<T>> x;
  InOut<Vector<T>> y;

  void compute() {
    float sum = 0;
    for (unsigned i = 0; i < x.size(); ++i) {
      const float own = x[i];
      if constexpr (Which == 0) {
        y[i] = 3 * own + float(y[i]);
      } else if constexpr (Which == 1) {
        y[i] = sqrt(own * own + 1);
      } else if constexpr (Which == 2) {
        sum += own * float(y[i]);
      } else if constexpr (Which == 3) {
        y[i] = x[7 * i % x.size()];
      } else {
        y[i] = float(own * 0.1);
      }
    }
    y[0] = sum;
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
