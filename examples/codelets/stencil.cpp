// Heat diffusion on one block of a grid. stencil.rs is the same in Rust.
#include <poplar/Vertex.hpp>

using namespace poplar;

namespace heat {

// One step of a five-point stencil on a square block.
class Stencil : public MultiVertex {
public:
  Input<Vector<float, VectorLayout::ONE_PTR>> cells;
  // The rows above and below the block, and the columns beside it.
  Input<Vector<float>> north;
  Input<Vector<float, VectorLayout::ONE_PTR>> south, west, east;
  Output<Vector<float, VectorLayout::ONE_PTR>> next;
  float rate;

  void compute(unsigned worker) {
    const unsigned side = north.size();
    for (unsigned row = worker; row < side; row += numWorkers()) {
      for (unsigned column = 0; column < side; ++column) {
        const unsigned at = row * side + column;
        const float up = row > 0 ? cells[at - side] : north[column];
        const float down = row + 1 < side ? cells[at + side] : south[column];
        const float left = column > 0 ? cells[at - 1] : west[row];
        const float right = column + 1 < side ? cells[at + 1] : east[row];
        const float here = cells[at];
        next[at] = here + rate * (up + down + left + right - 4 * here);
      }
    }
  }
};

} // namespace heat
