#include <poplar/HalfFloat.hpp>
#include <poplar/Vertex.hpp>

namespace demo {
template <typename T> class Shift : public poplar::Vertex {
public:
  poplar::InOut<poplar::Vector<T, poplar::VectorLayout::SPAN>> y;
  const float by;

  bool compute() {
    for (unsigned i = 0; i < y.size(); ++i) y[i] += T(by);
    return true;
  }
};
}
