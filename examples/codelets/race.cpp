// A tile stores 32 bits at a time. To store one half it reads the word, changes half of it and
// writes it back, so two workers that share a word can undo each other's work.
#include <poplar/HalfFloat.hpp>
#include <poplar/Vertex.hpp>

using namespace poplar;

// Wrong: neighbouring halves go to different workers.
class Square : public MultiVertex {
public:
  Input<Vector<half>> x;
  Output<Vector<half>> y;

  void compute(unsigned worker) {
    for (unsigned i = worker; i < x.size(); i += numWorkers()) {
      y[i] = x[i] * x[i];
    }
  }
};

// Right: `y` starts on a word, and each worker takes whole words.
class SquareInPairs : public MultiVertex {
public:
  Input<Vector<half>> x;
  Output<Vector<half, VectorLayout::SPAN, 4>> y;

  void compute(unsigned worker) {
    for (unsigned pair = 2 * worker; pair < x.size(); pair += 2 * numWorkers()) {
      for (unsigned i = pair; i < pair + 2 && i < x.size(); ++i) {
        y[i] = x[i] * x[i];
      }
    }
  }
};
