// Kernels that do the same arithmetic, in loops of the same shape, as some that were timed on hardware.
#include <ipudef.h>
#include <poplar/Vertex.hpp>

using namespace poplar;

using Rows = Vector<Input<Vector<float, VectorLayout::SPAN, 8>>>;
using NewRows = Vector<Output<Vector<float>>>;

static const float2 *pairs(const float &first) { return reinterpret_cast<const float2 *>(&first); }

// A share of the midpoint rule for the integral of 4 / (1 + x * x) from 0 to 1, which times itself.
struct Pi : Vertex {
  Output<float> part;
  Output<unsigned> ticks;
  unsigned first, rounds;
  float step;

  void compute() {
    const unsigned before = __builtin_ipu_get_scount_l();
    float sum = 0;
    for (unsigned i = first; i < first + rounds; ++i) {
      const float x = (i + 0.5f) * step;
      sum += 4.0f / (1.0f + x * x);
    }
    *ticks = __builtin_ipu_get_scount_l() - before;
    *part = sum * step;
  }
};

struct Dot : Vertex {
  Input<Vector<float>> a, b;
  Output<float> product;

  void compute() {
    float sum = 0;
    for (unsigned i = 0; i < a.size(); ++i) {
      sum += a[i] * b[i];
    }
    *product = sum;
  }
};

// An explicit step of the heat equation. `in` has a border of one cell, so a row's aligned pairs
// start at its second inner cell. The first and the last are done alone.
struct Heat2 : Vertex {
  Rows in;
  NewRows out;
  int height, width;
  float rate;

  void compute() {
    const float stay = 1 - 4 * rate;
    for (int row = 0; row < height; ++row) {
      const auto &above = in[row], &own = in[row + 1], &below = in[row + 2];
      for (const int end : {1, width}) {
        out[row][end - 1] = stay * own[end] + rate * (above[end] + below[end] + own[end - 1] + own[end + 1]);
      }
      const float2 *up = pairs(above[0]), *at = pairs(own[0]), *down = pairs(below[0]);
      for (int pair = 1; pair < (width + 1) / 2; ++pair) {
        const float2 beside = {at[pair - 1][1] + at[pair][1], at[pair][0] + at[pair + 1][0]};
        const float2 next = stay * at[pair] + rate * (beside + up[pair] + down[pair]);
        out[row][2 * pair - 1] = next[0];
        out[row][2 * pair] = next[1];
      }
    }
  }
};

// The same in three dimensions, of which the first two are joined.
struct Heat3 : Vertex {
  Rows in;
  NewRows out;
  unsigned height, width, depth;
  float rate;

  void compute() {
    const float stay = 1 - 6 * rate;
    const unsigned plane = width + 2;
    for (unsigned x = 0; x < height; ++x) {
      for (unsigned y = 0; y < width; ++y) {
        const unsigned row = (x + 1) * plane + y + 1;
        const float *own = &in[row][0];
        const float *near[] = {&in[row - plane][0], &in[row + plane][0], &in[row - 1][0], &in[row + 1][0]};
        float *result = &out[x * width + y][0];
        for (const unsigned end : {1u, depth}) {
          const float around = near[0][end] + near[1][end] + near[2][end] + near[3][end];
          result[end - 1] = stay * own[end] + rate * (around + own[end - 1] + own[end + 1]);
        }
        const float2 *at = pairs(*own);
        for (unsigned pair = 1; pair < (depth + 1) / 2; ++pair) {
          float2 around = {at[pair - 1][1] + at[pair][1], at[pair][0] + at[pair + 1][0]};
          for (const float *other : near) {
            around += pairs(*other)[pair];
          }
          const float2 next = stay * at[pair] + rate * around;
          result[2 * pair - 1] = next[0];
          result[2 * pair] = next[1];
        }
      }
    }
  }
};

// An explicit step of Aliev and Panfilov's model of heart tissue (1996): `u` is the potential,
// with a border, and `v` the recovery. Each use of a cell reads it again, as a first draft would.
struct Tissue : Vertex {
  Vector<Input<Vector<float>>> u;
  NewRows next;
  Vector<InOut<Vector<float>>> v;
  int height, width;
  float spread, step, k, a, b, epsilon, mu1, mu2;

  void compute() {
    for (int row = 0; row < height; ++row) {
      for (int column = 0; column < width; ++column) {
        const auto cell = [&](int down, int right) { return u[row + 1 + down][column + 1 + right]; };
        float &recovery = v[row][column];
        const float laplacian = cell(-1, 0) + cell(1, 0) + cell(0, -1) + cell(0, 1) - 4 * cell(0, 0);
        const float cubic = k * cell(0, 0) * (cell(0, 0) - a) * (cell(0, 0) - 1);
        next[row][column] = cell(0, 0) + step * (spread * laplacian - cubic - cell(0, 0) * recovery);
        const float pace = epsilon + mu1 * recovery / (cell(0, 0) + mu2);
        recovery -= step * pace * (recovery + k * cell(0, 0) * (cell(0, 0) - b - 1));
      }
    }
  }
};
