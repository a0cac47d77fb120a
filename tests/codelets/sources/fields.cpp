// Every type of field, in the styles of real sources.
#include <ipu_memory_intrinsics>
#include <ipu_vector_math>
#include <ipudef.h>
#include <poplar/AvailableVTypes.h>
#include <poplar/HalfFloat.hpp>
#include <poplar/TileConstants.hpp>
#include <poplar/Vertex.hpp>

#if !defined(__POPC__) || defined(__IPU__)
#error This is the host path of a codelet.
#endif

using namespace poplar;
static constexpr auto ONE_PTR = VectorLayout::ONE_PTR;

namespace demo {
namespace inner {

enum class Sign { PLUS, MINUS };

template <typename T> struct Base : SupervisorVertexIf<std::is_same_v<T, half>> {
protected:
  Input<T> bias;
  const T gain;
};

template <typename T, Sign S, bool Unused = false>
class WORKER_ALIGN [[poplar::constraint("elem(**rows)!=elem(*sums)")]] RowSums : public Base<T> {
  Vector<Input<Vector<T, VectorLayout::SHORT_SPAN, 8>>, ONE_PTR> rows;
  Input<VectorList<T, VectorListLayout::DELTANELEMENTS>> more;
  Output<Vector<T, VectorLayout::SCALED_PTR128>> sums;
  Vector<Output<T>> firsts;
  InOut<unsigned> calls;
  Input<Vector<std::size_t, VectorLayout::COMPACT_PTR, 4, true>> order;
  Vector<short> weights;
  const std::size_t count;
  static const bool isExternalCodelet = false;

  __attribute__((target("supervisor"))) auto compute() -> bool {
    __builtin_assume(count > 0);
    for (unsigned i = 0; i < std::min(order->size(), count); ++i) {
      T sum = this->bias;
      for (const T &value : rows[order[i]]) {
        sum += value * weights[i];
      }
      for (unsigned j = 0; j < more[i].size(); ++j) {
        sum = S == Sign::PLUS ? sum + more[i][j] : sum - more[i][j];
      }
      sums[i] = sum * this->gain;
      firsts[i] = rows[i][0];
    }
    calls += 1;
    return true;
  }

public:
  RowSums();
};

#define INSTANTIATE(T) template class RowSums<T, Sign::MINUS>;
INSTANTIATE(half)
INSTANTIATE(float)

} // namespace inner
} // namespace demo

struct Halves : Vertex {
  Input<Vector<half, ONE_PTR, 8>> x;
  Output<Vector<half, ONE_PTR, 8>> y;
  Output<Vector<float, ONE_PTR, 8>> z;
  Input<half> one;
  half big = 2048;

  void compute() {
    const half4 *in = reinterpret_cast<const half4 *>(&x[0]);
    const half4 four = ipu::load_postinc(&in, 1);
    *reinterpret_cast<half4 *>(&y[0]) = four * four + half4{0.5_h, 1, 2.0f, 3};
    y[4] = big + one + one;
    y[5] = big * big;
    y[6] = std::numeric_limits<half>::max();
    y[7] = std::sqrt(x[3]) > one ? -x[3] : ipu::fmax(x[0], *one);
    const float wide = one;
    *reinterpret_cast<float2 *>(&z[0]) = ipu::sqrt(float2{x[3] * 3.0f, wide}) + 1.0f;
    *reinterpret_cast<float4 *>(&z[2]) = float4{1, 2, 3, 4} * float(x[2]);
  }
};

static unsigned scratch[8];

// State that a vertex changes lasts until its next run, as it does on a tile.
struct Counter : MultiVertex {
  Output<Vector<unsigned>> seen;
  unsigned runs = 0;
  bool isIdle = false;

  bool compute(unsigned worker) {
    runs += worker == 0;
    scratch[worker] += 100;
    if (!isIdle) {
      seen[worker] = runs + scratch[worker] + 1000 * CTXT_WORKERS;
    }
    return numWorkers() == seen.size();
  }
};

struct Pointer : Vertex {
  float *raw;
  void compute() {}
};

// Shows the headers' own conversions.
struct Conversions : Vertex {
  Input<Vector<unsigned short>> bits;
  Input<Vector<float>> floats;
  Output<Vector<float>> widened;
  Output<Vector<unsigned short>> narrowed;

  void compute() {
    for (unsigned i = 0; i < bits.size(); ++i) {
      widened[i] = half::fromBits(bits[i]);
    }
    for (unsigned i = 0; i < floats.size(); ++i) {
      narrowed[i] = ipusim::narrowFloat(floats[i]);
    }
  }
};
