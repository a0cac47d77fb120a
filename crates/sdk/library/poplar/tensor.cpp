// The methods of `Tensor`.
#include "view.hpp"

namespace poplar {
namespace detail {
namespace {

View over(std::shared_ptr<const Source> source, const Shape &shape) {
  View view;
  view.type = source->type;
  view.source = std::move(source);
  view.shape = shape;
  view.strides.assign(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;)
    view.strides[dim - 1] = view.strides[dim] * shape[dim];
  return view;
}

void addPart(Source &source, const Tensor &part) {
  const View &view = Access::view(part);
  const size_t width = product(Shape(view.shape.begin() + source.dim, view.shape.end()));
  source.parts.push_back(part);
  source.ends.push_back(width + (source.ends.empty() ? 0 : source.ends.back()));
  source.type = view.type;
  source.graph = view.source->graph;
  // A view that is joined to itself again and again would overflow it.
  source.weight =
      std::min(source.weight + view.source->weight + view.suffix.size() + 2, SIZE_MAX / 4);
  source.depth = std::max(source.depth, view.source->depth + 1);
}

bool isRowMajor(const View &view) {
  std::ptrdiff_t stride = 1;
  for (size_t dim = view.shape.size(); dim-- > 0; stride *= view.shape[dim])
    if (view.shape[dim] != 1 && view.strides[dim] != stride)
      return false;
  return true;
}

[[noreturn]] void misuse(const Tensor &tensor, const string &action) {
  fail<index_error>("bad-shape", "cannot " + action + " `" + tensor.getVarStr() + "`, which is " +
                                     describe(tensor));
}

// A copy, to cut along a dimension that it must have.
View along(const Tensor &tensor, unsigned dim, const char *action) {
  if (dim >= tensor.rank())
    misuse(tensor, action + (" dimension " + to_string(dim)) + " of");
  return Access::view(tensor);
}

Tensor subscripted(View view, unsigned dim, const string &subscript) {
  view.suffix += '[';
  while (dim-- > 0)
    view.suffix += ":,";
  (view.suffix += subscript) += ']';
  return Access::tensor(std::move(view));
}

Tensor reshaped(View view) {
  view.suffix += ".reshape(" + listOf(storedShape(view.type, view.shape)) + ")";
  return Access::tensor(std::move(view));
}

// Each entry of a dimension so many times, or else all of it.
Tensor repeated(const Tensor &tensor, unsigned times, unsigned dim, bool isEach) {
  along(tensor, dim, "repeat");
  if (times == 1)
    return tensor;
  const size_t added = dim + isEach;
  View view = Access::view(tensor.dim(dim) == 1 ? tensor : tensor.expand({added}));
  const unsigned grown = tensor.dim(dim) == 1 ? dim : added;
  view.shape[grown] = times;
  view.strides[grown] = 0;
  view.suffix += ".broadcast_to(" + listOf(storedShape(view.type, view.shape)) + ")";
  const Tensor result = Access::tensor(std::move(view));
  return tensor.dim(dim) == 1 ? result : result.flatten(dim, dim + 2);
}

bool isEarlier(const Run &a, const Run &b) {
  return a.variable != b.variable ? std::less<Variable *>()(a.variable, b.variable)
                                  : a.begin < b.begin;
}

} // namespace

Tensor wholeOf(const std::shared_ptr<Variable> &variable) {
  const auto source = std::make_shared<Source>();
  source->variable = variable;
  source->type = variable->type;
  source->graph = variable->graph;
  source->weight = variable->spelling.size();
  return Access::tensor(over(source, variable->shape));
}

} // namespace detail

using namespace detail;

Tensor::Tensor() = default;
Tensor::Tensor(const Tensor &) = default;
Tensor &Tensor::operator=(const Tensor &) = default;
Tensor::~Tensor() = default;

Type Tensor::elementType() const { return Access::view(*this).type; }
Shape Tensor::shape() const { return Access::view(*this).shape; }
unsigned Tensor::rank() const { return Access::view(*this).shape.size(); }
size_t Tensor::numElements() const { return product(Access::view(*this).shape); }

size_t Tensor::dim(unsigned dimension) const {
  if (dimension >= rank())
    misuse(*this, "measure dimension " + to_string(dimension) + " of");
  return view->shape[dimension];
}

Tensor Tensor::operator[](size_t index) const {
  if (rank() == 0 || index >= dim(0))
    misuse(*this, "take index " + to_string(index) + " of");
  View row{view->source,
           view->type,
           {view->shape.begin() + 1, view->shape.end()},
           view->offset + std::ptrdiff_t(index) * view->strides[0],
           {view->strides.begin() + 1, view->strides.end()},
           view->suffix};
  return subscripted(std::move(row), 0, to_string(index));
}

Tensor Tensor::index(ArrayRef<size_t> indices) const {
  Tensor part = *this;
  for (size_t index : indices)
    part = part[index];
  return part;
}

Tensor Tensor::slice(size_t begin, size_t end, unsigned dimension) const {
  View part = along(*this, dimension, "slice");
  if (begin > end || end > part.shape[dimension])
    misuse(*this, "slice " + to_string(begin) + " to " + to_string(end) + " from dimension " +
                      to_string(dimension) + " of");
  if (end - begin == part.shape[dimension])
    return *this;
  part.shape[dimension] = end - begin;
  part.offset += std::ptrdiff_t(begin) * part.strides[dimension];
  return subscripted(std::move(part), dimension, to_string(begin) + ":" + to_string(end));
}

Tensor Tensor::slice(const Interval &region, unsigned dimension) const {
  return slice(region.begin(), region.end(), dimension);
}

Tensor Tensor::slice(ArrayRef<size_t> begin, ArrayRef<size_t> end) const {
  if (begin.size() != end.size() || begin.size() > rank())
    misuse(*this, "slice " + listOf(begin) + " to " + listOf(end) + " from");
  Tensor part = *this;
  for (unsigned dim = 0; dim < begin.size(); ++dim)
    part = part.slice(begin[dim], end[dim], dim);
  return part;
}

vector<Tensor> Tensor::slices(ArrayRef<Interval> intervals, unsigned dimension) const {
  vector<Tensor> parts;
  for (const Interval &interval : intervals)
    parts.push_back(slice(interval, dimension));
  return parts;
}

vector<Tensor> Tensor::slices(const vector<vector<Interval>> &intervals, unsigned dimension) const {
  vector<Tensor> parts;
  for (const vector<Interval> &group : intervals)
    parts.push_back(group.empty() ? slice(0, 0, dimension)
                                  : concat(slices(group, dimension), dimension));
  return parts;
}

Tensor Tensor::subSample(unsigned stride, unsigned dimension) const {
  View part = along(*this, dimension, "sample");
  if (stride == 0)
    misuse(*this, "take a stride of 0 through");
  part.shape[dimension] = (part.shape[dimension] + stride - 1) / stride;
  part.strides[dimension] *= stride;
  return subscripted(std::move(part), dimension, "::" + to_string(stride));
}

Tensor Tensor::reverse(unsigned dimension) const {
  View turned = along(*this, dimension, "reverse");
  if (turned.shape[dimension] <= 1)
    return *this;
  turned.offset += std::ptrdiff_t(turned.shape[dimension] - 1) * turned.strides[dimension];
  turned.strides[dimension] *= -1;
  return subscripted(std::move(turned), dimension, "::-1");
}

Tensor Tensor::flatten() const { return reshape({numElements()}); }

Tensor Tensor::flatten(unsigned dimBegin, unsigned dimEnd) const {
  if (dimBegin > dimEnd || dimEnd > rank())
    misuse(*this, "flatten dimensions " + to_string(dimBegin) + " to " + to_string(dimEnd) + " of");
  return reshapePartial(
      dimBegin, dimEnd,
      {product(Shape(view->shape.begin() + dimBegin, view->shape.begin() + dimEnd))});
}

Tensor Tensor::reshape(ArrayRef<size_t> given) const {
  const Shape shape = given.cloneAsVector();
  if (product(shape) != numElements())
    misuse(*this, "give the shape " + listOf(shape) + " to");
  if (shape == view->shape)
    return *this;
  if (!isRowMajor(*view) && numElements() > 0) {
    const auto source = std::make_shared<Source>();
    addPart(*source, *this);
    return reshaped(over(source, shape));
  }
  View result = over(view->source, shape);
  result.type = view->type;
  result.offset = view->offset;
  result.suffix = view->suffix;
  return reshaped(std::move(result));
}

Tensor Tensor::reshapePartial(unsigned begin, unsigned end, ArrayRef<size_t> dims) const {
  Shape result = shape();
  if (begin > end || end > rank())
    misuse(*this, "reshape dimensions " + to_string(begin) + " to " + to_string(end) + " of");
  result.insert(result.erase(result.begin() + begin, result.begin() + end), dims.begin(),
                dims.end());
  return reshape(result);
}

Tensor Tensor::expand(ArrayRef<size_t> indices) const {
  View result = Access::view(*this);
  Shape places = indices.cloneAsVector();
  std::sort(places.rbegin(), places.rend());
  for (size_t place : places) {
    if (place > rank())
      misuse(*this, "add a dimension at " + to_string(place) + " to");
    result.shape.insert(result.shape.begin() + place, 1);
    result.strides.insert(result.strides.begin() + place, 0);
  }
  return reshaped(std::move(result));
}

Tensor Tensor::squeeze(ArrayRef<size_t> indices) const {
  View result = Access::view(*this);
  for (size_t place : indices)
    if (place >= rank() || dim(place) != 1)
      misuse(*this, "squeeze dimension " + to_string(place) + " out of");
  for (size_t place = rank(); place-- > 0;) {
    if (std::count(indices.begin(), indices.end(), place)) {
      result.shape.erase(result.shape.begin() + place);
      result.strides.erase(result.strides.begin() + place);
    }
  }
  return reshaped(std::move(result));
}

Tensor Tensor::transpose() const {
  if (rank() != 2)
    misuse(*this, "transpose, as a matrix,");
  return dimShuffle({1, 0});
}

Tensor Tensor::dimShuffle(ArrayRef<unsigned> permutation) const {
  View result = Access::view(*this);
  for (unsigned dim = 0; dim < std::max<size_t>(rank(), permutation.size()); ++dim)
    if (permutation.size() != rank() || !std::count(permutation.begin(), permutation.end(), dim))
      misuse(*this, "give the order " + listOf(permutation) + " to the dimensions of");
  if (std::is_sorted(permutation.begin(), permutation.end()))
    return *this;
  for (unsigned dim = 0; dim < rank(); ++dim) {
    result.shape[dim] = view->shape[permutation[dim]];
    result.strides[dim] = view->strides[permutation[dim]];
  }
  vector<unsigned> order = permutation.cloneAsVector();
  order.resize(storedShape(result.type, result.shape).size(), rank());
  result.suffix += ".transpose(" + listOf(order) + ")";
  return Access::tensor(std::move(result));
}

Tensor Tensor::dimShufflePartial(ArrayRef<unsigned> source, ArrayRef<unsigned> destination) const {
  const unsigned open = rank();
  vector<unsigned> order(rank(), open);
  for (size_t moved = 0; moved < std::max(source.size(), destination.size()); ++moved) {
    if (source.size() != destination.size() || source[moved] >= rank() ||
        destination[moved] >= rank() || order[destination[moved]] != open)
      misuse(*this, "move the dimensions " + listOf(source) + " to " + listOf(destination) + " in");
    order[destination[moved]] = source[moved];
  }
  unsigned next = 0;
  for (unsigned &dim : order) {
    while (dim == open && std::count(source.begin(), source.end(), next))
      ++next;
    dim = dim == open ? next++ : dim;
  }
  return dimShuffle(order);
}

Tensor Tensor::dimRoll(unsigned dimension, unsigned to) const {
  return dimShufflePartial({dimension}, {to});
}
Tensor Tensor::broadcast(unsigned times, unsigned dimension) const {
  return repeated(*this, times, dimension, false);
}
Tensor Tensor::upsample(unsigned scale, unsigned dimension, UpsampleMethod) const {
  return repeated(*this, scale, dimension, true);
}

Tensor Tensor::reinterpret(const Type &type) const {
  View result = Access::view(*this);
  if (type != result.type &&
      (sizeOf(type) != sizeOf(result.type) || type == BOOL || result.type == BOOL))
    refuse("reinterpreting `" + result.type.toString() + "` as `" + type.toString() +
           "`: the types must have one size, and neither may be `bool`");
  result.type = type;
  return Access::tensor(std::move(result));
}

bool Tensor::isContiguous() const { return runsOf(*this).size() <= 1; }

bool Tensor::containsAliases() const {
  vector<Run> runs = runsOf(*this);
  std::sort(runs.begin(), runs.end(), isEarlier);
  return runs.end() != std::adjacent_find(runs.begin(), runs.end(), [](const Run &a, const Run &b) {
           return a.variable == b.variable && a.begin + a.size > b.begin;
         });
}

bool Tensor::containsConstant() const {
  const vector<Run> runs = runsOf(*this);
  return std::any_of(runs.begin(), runs.end(),
                     [](const Run &run) { return run.variable->isConstant; });
}

bool Tensor::isParallelWriteable() const { return !containsConstant() && !containsAliases(); }

bool Tensor::intersectsWith(const Tensor &other) const {
  std::map<Variable *, TileMap> own;
  for (const Run &run : runsOf(*this))
    own[run.variable].paint(run.begin, run.begin + run.size, 0);
  bool meets = false;
  for (const Run &run : runsOf(other))
    own[run.variable].each(run.begin, run.begin + run.size,
                           [&](size_t, size_t, unsigned) { meets = true; });
  return meets;
}

vector<Interval> Tensor::getContiguousRegions() const {
  vector<Interval> regions;
  for (const Run &run : runsOf(*this))
    regions.emplace_back(run.position, run.position + run.size);
  return regions;
}

string Tensor::getVarStr() const {
  const vector<Variable *> variables = variablesOf(*this);
  return variables[0]->name + (variables.size() > 1 ? ", ..." : "");
}

string Tensor::getDebugStr() const { return getVarStr(); }
string Tensor::shapeToString() const { return listOf(shape()); }
std::ostream &Tensor::output(std::ostream &out) const {
  return out << getVarStr() << ": " << describe(*this);
}
std::ostream &operator<<(std::ostream &out, const Tensor &tensor) { return tensor.output(out); }

bool Tensor::operator==(const Tensor &other) const {
  if (!view || !other.view || view == other.view)
    return view == other.view;
  if (view->type != other.view->type || view->shape != other.view->shape)
    return false;
  const vector<Run> ours = runsOf(*this), theirs = runsOf(other);
  return ours.size() == theirs.size() &&
         std::equal(ours.begin(), ours.end(), theirs.begin(), [](const Run &a, const Run &b) {
           return a.variable == b.variable && a.begin == b.begin && a.size == b.size;
         });
}

Tensor concat(ArrayRef<Tensor> tensors, unsigned dimension) {
  if (tensors.empty())
    fail<tensor_creation_error>("bad-value", "there is nothing to join");
  Shape shape = along(tensors[0], dimension, "join along").shape;
  const auto source = std::make_shared<Source>();
  source->dim = dimension;
  size_t total = 0;
  for (const Tensor &tensor : tensors) {
    const View &view = Access::view(tensor);
    total += shape[dimension] = view.shape.size() == shape.size() ? view.shape[dimension] : 0;
    if (view.shape != shape || !areAlike(view.type, tensors[0].elementType()))
      fail<tensor_creation_error>(view.shape != shape ? "bad-shape" : "bad-type",
                                  "cannot join " + describe(tensors[0]) + " and " +
                                      describe(tensor) + " along dimension " +
                                      to_string(dimension));
    if (view.source->graph != Access::view(tensors[0]).source->graph)
      fail<tensor_creation_error>("bad-value", "cannot join tensors of different graphs");
    // A join that grows part by part stays one level deep.
    const Source &inner = *view.source;
    if (inner.parts.size() > 1 && inner.dim == dimension && view.suffix.empty() &&
        inner.type == view.type) {
      for (const Tensor &part : inner.parts)
        addPart(*source, part);
    } else if (tensor.numElements() > 0) {
      addPart(*source, tensor);
    }
  }
  shape[dimension] = total;
  if (source->parts.size() <= 1)
    return source->parts.empty() ? tensors[0].reshape(shape) : source->parts[0];
  return Access::tensor(over(source, shape));
}

Tensor concat(const Tensor &first, const Tensor &second, unsigned dimension) {
  const Tensor both[] = {first, second};
  return concat(both, dimension);
}

Tensor append(const Tensor &first, const Tensor &second, unsigned dimension) {
  return concat(first, second.expand({dimension}), dimension);
}

} // namespace poplar
