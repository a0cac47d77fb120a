#include <poplar/Vertex.hpp>

using namespace poplar;

template <bool IsInterleaved> struct Doubling : Vertex {
  Input<Vector<float>> in;
  Output<Vector<float, VectorLayout::SPAN, 8, IsInterleaved>> out;

  void compute() {
    for (unsigned i = 0; i < in.size(); ++i) {
      out[i] = 2 * in[i];
    }
  }
};

template <bool IsApart, bool IsInterleaved> struct Placed : Doubling<IsInterleaved> {};

template <bool IsInterleaved>
struct [[poplar::constraint("elem(*in) != "
                            "elem(*out)")]] Placed<true, IsInterleaved> : Doubling<IsInterleaved> {};
