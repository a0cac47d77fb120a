#include <poplar/Vertex.hpp>

using namespace poplar;

template <typename From, typename To> struct Triple : Vertex {
  Input<Vector<From>> x;
  Output<Vector<To>> y;

  void compute() {
    const quarter_metadata from = unpackMetadata(x.getMetadata()), to = unpackMetadata(y.getMetadata());
    for (unsigned i = 0; i < x.size(); ++i) {
      y[i] = i % 2 ? toQuarter(3 * toFloat(x[i], from), to) : toQuarter(half(3) * toHalf(x[i], from), to);
    }
  }
};
