// A source that includes only Vertex.hpp, and has stand-ins of its own for when `__IPU__` is unset.
#define __builtin_ipu_urand32() 4u

#include <array>
#include <poplar/Vertex.hpp>

using namespace poplar;

using float2 = std::array<float, 2>;

namespace ipu {
template <typename T> T load_postinc(const T **pointer, int) { return **pointer; }
} // namespace ipu

template <typename T> T __builtin_ipu_f32v2axpy(const T &x, const T &) { return x; }
inline float __builtin_ipu_max(float, float) { return 5; }
template <typename T> void __builtin_ipu_put_tas(T) {}
template <typename T> T cbrt(T) { return 6; }
inline float tan(half) { return 7; }

static_assert(std::is_same_v<decltype(sqrt(1.0f)), float>);
static_assert(std::is_same_v<decltype(fabs(Input<half>())), float>);
static_assert(std::is_same_v<decltype(sqrt(1)), double>);

struct StandIns : Vertex {
  Input<Vector<unsigned>> x;
  Output<Vector<unsigned>> y;

  void compute() {
    y[0] = __builtin_ipu_f32v2axpy(float2{3, 0}, float2{})[0];
    y[1] = __builtin_ipu_urand32();
    y[2] = __builtin_ipu_max(1.0f, 2.0f);
    y[3] = cbrt(1.0f);
    y[4] = tan(1.0_h);
    y[5] = __builtin_ipu_min(float(x[0]), 9.0f);
  }
};

struct Identity : MultiVertex {
  Output<Vector<unsigned>> workers, tiles;

  bool compute(unsigned worker) {
    const unsigned before = __builtin_ipu_get_scount_l();
    workers[worker] = __builtin_ipu_get_worker_id() + 10 * (__builtin_ipu_get(1) & 7);
    tiles[worker] = __builtin_ipu_get_tile_id();
    const unsigned during = __builtin_ipu_get(0x60);
    return before <= during && during <= __builtin_ipu_get_scount_l() &&
           __builtin_ipu_get_scount_u() == 0;
  }
};
