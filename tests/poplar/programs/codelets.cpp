// The codelets of core.cpp. They need `-DGAIN` and the folder of gain.hpp.
#include "gain.hpp"
#include <poplar/Vertex.hpp>

using namespace poplar;

template <class T> class Scale : public Vertex {
public:
  Input<Vector<T>> x;
  Output<Vector<T>> y;
  Input<T> offset;
  T factor;

  bool compute() {
    for (unsigned i = 0; i < x.size(); ++i)
      y[i] = gain(x[i]) * factor + *offset;
    return true;
  }
};

class WeightedRows : public Vertex {
public:
  Vector<Input<Vector<int>>> rows;
  Vector<int> weights;
  InOut<int> total;
  unsigned runs;

  bool compute() {
    ++runs;
    for (unsigned row = 0; row < rows.size(); ++row)
      for (int value : rows[row])
        *total += value * weights[row] * runs;
    return true;
  }
};

class Refuse : public Vertex {
public:
  Output<int> mark;

  bool compute() {
    *mark = 7;
    return false;
  }
};

class Put : public Vertex {
public:
  InOut<Vector<int>> all;
  unsigned place;

  void compute() { all[place] += 10; }
};

class Crash : public Vertex {
public:
  bool compute() {
    *reinterpret_cast<volatile int *>(8) = 1;
    return true;
  }
};

// Each `lapse` is a mistake that Graphcore's model lets pass.
class Careless : public Vertex {
public:
  Input<Vector<int>> x;
  Output<int> y;
  unsigned lapse, place;

  void compute() {
    typedef int Pair __attribute__((vector_size(8)));
    if (lapse == 0) {
      const Pair pair = *reinterpret_cast<const volatile Pair *>(&x[place]);
      *y = pair[0] * pair[1];
    } else if (lapse == 1) {
      *y = 1 + x[place];
    } else {
      *y = const_cast<int &>(x[place]) += 100;
    }
  }
};

// Its run number `when` writes just past the end, where an index would be caught.
class Tally : public Vertex {
public:
  InOut<Vector<int>> all;
  Output<int> last;
  unsigned runs, when;

  void compute() {
    *last = all[runs] += all[runs + 1];
    if (runs++ == when)
      *all.end() = 1;
  }
};

class Mix : public Vertex {
public:
  Vector<Input<Vector<std::uint64_t>>> rows;
  Input<long long> offset;
  Output<Vector<std::uint64_t>> sums;

  void compute() {
    for (unsigned row = 0; row < rows.size(); ++row) {
      sums[row] = *offset;
      for (std::uint64_t value : rows[row])
        sums[row] += value;
    }
  }
};
