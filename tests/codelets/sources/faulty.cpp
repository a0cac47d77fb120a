#include <cassert>
#include <cstdlib>
#include <poplar/Vertex.hpp>
#include <print.h>
#include <stdexcept>
#include <unistd.h>

using namespace poplar;

static int descend(int depth) {
  volatile int kept = depth;
  return depth < 0 ? 0 : descend(depth + 1) * kept + kept;
}

// Copies `x` to `y`, and makes the mistake that `mode` picks unless `x` starts at 0.
template <typename T> struct Faulty : Vertex {
  Input<Vector<T>> x;
  Output<Vector<T>> y;
  unsigned mode;

  bool compute() {
    const unsigned own = x[0] == 0 ? 0 : mode, n = x.size();
    for (unsigned i = 0; i < n - (own == 1); ++i) {
      y[i] = x[i];
    }
    volatile int zero = 0;
    switch (own) {
    case 2: y[0] = x[n]; break;
    case 3: *reinterpret_cast<volatile int *>(8) = 1; break;
    case 4: return false;
    case 5: for (;;) {}
    case 6: std::abort();
    case 7: std::exit(0);
    case 8: return descend(1);
    case 9: printf("hello from a tile\n"); break;
    case 10: assert(n < 2); break;
    case 11: y[n] = 1; break;
    case 12: y[0] = x[int(n) - 5]; break;
    case 13: y.data()[n + 1] = 1; break;
    case 14: for (volatile T *p = y.data();; ++p) { *p = 1; }
    case 15: const_cast<T &>(x[1]) = 99; break;
    case 16: return int(n) / zero;
    case 17: throw std::runtime_error("too hard");
    case 18: _exit(0);
    // No mistake: the element past the end is not used.
    case 19: return &x[n] - &x[0] == n;
    }
    return true;
  }
};
