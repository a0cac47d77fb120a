#include <poplar/HalfFloat.hpp>
#include <poplar/Vertex.hpp>

using namespace poplar;

// y = scale * x + y.
template <typename T> class NewCodelet : public Vertex {
public:
  Input<Vector<T>> x;
  InOut<Vector<T>> y;
  float scale;

  bool compute() {
    for (unsigned i = 0; i < x.size(); ++i) {
      y[i] = scale * x[i] + y[i];
    }
    return true;
  }
};

template class NewCodelet<float>;
template class NewCodelet<half>;
