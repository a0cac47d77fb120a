// Tensors, which are views of variables.
#pragma once

#include <memory>
#include <poplar/Type.hpp>
#include <poplar/exceptions.hpp>

namespace poplar {

namespace detail {
struct Access;
struct View;
} // namespace detail

enum class UpsampleMethod { REPEAT };

class Tensor {
public:
  Tensor();
  Tensor(const Tensor &other);
  Tensor &operator=(const Tensor &other);
  ~Tensor();

  bool valid() const { return view != nullptr; }
  Type elementType() const;
  std::vector<std::size_t> shape() const;
  unsigned rank() const;
  std::size_t dim(unsigned dimension) const;
  std::size_t numElements() const;

  Tensor operator[](std::size_t index) const;
  Tensor index(ArrayRef<std::size_t> indices) const;
  Tensor slice(std::size_t begin, std::size_t end, unsigned dimension = 0) const;
  Tensor slice(const Interval &region, unsigned dimension = 0) const;
  Tensor slice(ArrayRef<std::size_t> begin, ArrayRef<std::size_t> end) const;
  std::vector<Tensor> slices(ArrayRef<Interval> intervals, unsigned dimension = 0) const;
  std::vector<Tensor> slices(const std::vector<std::vector<Interval>> &intervals,
                             unsigned dimension = 0) const;
  Tensor subSample(unsigned stride, unsigned dimension) const;
  Tensor reverse(unsigned dimension) const;

  Tensor flatten() const;
  Tensor flatten(unsigned dimBegin, unsigned dimEnd) const;
  Tensor reshape(ArrayRef<std::size_t> shape) const;
  Tensor reshapePartial(unsigned begin, unsigned end, ArrayRef<std::size_t> dims) const;
  Tensor expand(ArrayRef<std::size_t> indices) const;
  Tensor squeeze(ArrayRef<std::size_t> indices) const;
  Tensor transpose() const;
  Tensor dimShuffle(ArrayRef<unsigned> permutation) const;
  Tensor dimShufflePartial(ArrayRef<unsigned> source, ArrayRef<unsigned> destination) const;
  Tensor dimRoll(unsigned dimension, unsigned to = 0) const;
  Tensor broadcast(unsigned times, unsigned dimension) const;
  Tensor upsample(unsigned scale, unsigned dimension, UpsampleMethod method) const;
  Tensor reinterpret(const Type &type) const;

  bool isContiguous() const;
  bool containsAliases() const;
  bool containsConstant() const;
  bool isParallelWriteable() const;
  bool intersectsWith(const Tensor &other) const;
  bool hasMetadata() const { return false; }
  std::vector<Interval> getContiguousRegions() const;

  std::string getDebugStr() const;
  std::string getVarStr() const;
  std::string shapeToString() const;
  std::ostream &output(std::ostream &out) const;

  bool operator==(const Tensor &other) const;
  bool operator!=(const Tensor &other) const { return !(*this == other); }

private:
  friend detail::Access;
  std::shared_ptr<const detail::View> view;
};

std::ostream &operator<<(std::ostream &out, const Tensor &tensor);

Tensor concat(ArrayRef<Tensor> tensors, unsigned dimension = 0);
Tensor concat(const Tensor &first, const Tensor &second, unsigned dimension = 0);
// `second` lacks `dimension`.
Tensor append(const Tensor &first, const Tensor &second, unsigned dimension = 0);

} // namespace poplar
