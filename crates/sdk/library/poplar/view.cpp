// From a view to its elements, and to its text.
#include "view.hpp"

#include <set>

namespace poplar {
namespace detail {

const View &Access::view(const Tensor &tensor) {
  if (!tensor.view)
    fail("bad-value", "the tensor is empty: it was default-constructed, and never given a value");
  return *tensor.view;
}

Tensor Access::tensor(View view) {
  Tensor tensor;
  tensor.view = std::make_shared<const View>(std::move(view));
  return tensor;
}

void TileMap::paint(size_t begin, size_t end, unsigned tile) {
  if (begin == end)
    return;
  // Afterwards no run crosses `place`.
  const auto cutAt = [&](size_t place) {
    const auto after = runs.lower_bound(place);
    if (after == runs.begin() || std::prev(after)->second.end <= place)
      return after;
    const Run whole = std::prev(after)->second;
    std::prev(after)->second.end = place;
    return runs.emplace_hint(after, place, whole);
  };
  auto next = cutAt(begin);
  if (next != runs.end() && next->first < end)
    cutAt(end);
  while (next != runs.end() && next->first < end) {
    mapped -= next->second.end - next->first;
    next = runs.erase(next);
  }
  mapped += end - begin;
  if (next != runs.end() && next->first == end && next->second.tile == tile) {
    end = next->second.end;
    next = runs.erase(next);
  }
  Run *const before = next == runs.begin() ? nullptr : &std::prev(next)->second;
  if (before && before->end == begin && before->tile == tile)
    before->end = end;
  else
    runs.emplace_hint(next, begin, Run{end, tile});
}

void TileMap::each(size_t begin, size_t end,
                   const std::function<void(size_t, size_t, unsigned)> &visit) const {
  auto run = runs.upper_bound(begin);
  if (run != runs.begin() && std::prev(run)->second.end > begin)
    --run;
  for (; run != runs.end() && run->first < end; ++run)
    visit(std::max(begin, run->first), std::min(end, run->second.end), run->second.tile);
}

namespace {

// Past these, the runs of a view may be listed in place of the joins that it was cut from.
const size_t LONG_TEXT = 200, DEEP_TEXT = 24;
// About the length of a run's text.
const size_t RUN_TEXT = 24;

// It gives false to stop the walk.
using Visit = std::function<bool(Variable *, size_t, size_t)>;

bool walk(const View &view, size_t begin, size_t end, const Visit &visit);

bool walk(const Source &source, size_t begin, size_t end, const Visit &visit) {
  if (source.variable)
    return visit(source.variable.get(), begin, end - begin);
  while (begin < end) {
    const size_t row = begin / source.ends.back(), column = begin % source.ends.back();
    const size_t part =
        std::upper_bound(source.ends.begin(), source.ends.end(), column) - source.ends.begin();
    const size_t first = part ? source.ends[part - 1] : 0, width = source.ends[part] - first;
    const size_t start = row * width + column - first;
    const size_t size =
        source.parts.size() == 1 ? end - begin : std::min(end - begin, source.ends[part] - column);
    if (!walk(Access::view(source.parts[part]), start, start + size, visit))
      return false;
    begin += size;
  }
  return true;
}

bool walk(const View &view, size_t begin, size_t end, const Visit &visit) {
  // The dimensions from `outer` on step through the source one by one.
  size_t outer = view.shape.size(), inner = 1;
  while (outer > 0 &&
         (view.shape[outer - 1] == 1 || view.strides[outer - 1] == std::ptrdiff_t(inner)))
    inner *= view.shape[--outer];
  while (begin < end) {
    const size_t size = std::min(end - begin, inner - begin % inner);
    std::ptrdiff_t place = view.offset + begin % inner;
    for (size_t dim = outer, rest = begin / inner; dim-- > 0; rest /= view.shape[dim])
      place += std::ptrdiff_t(rest % view.shape[dim]) * view.strides[dim];
    if (!walk(*view.source, place, place + size, visit))
      return false;
    begin += size;
  }
  return true;
}

// Joins the runs that follow each other. It gives false if there are more than `most`.
bool listRuns(const View &view, size_t most, vector<Run> &runs) {
  return walk(view, 0, product(view.shape), [&](Variable *variable, size_t begin, size_t size) {
    Run *const last = runs.empty() ? nullptr : &runs.back();
    if (last && last->variable == variable && last->begin + last->size == begin)
      last->size += size;
    else
      runs.push_back({variable, begin, size, last ? last->position + last->size : 0});
    return runs.size() <= most;
  });
}

string typed(const string &text, Type from, Type to) {
  const string name = storedName(to);
  return storedName(from) == name ? text : "reinterpret(" + text + ", " + name + ")";
}

const string &use(Variable *variable, vector<Variable *> *named) {
  variable->isUsed = true;
  if (named && (named->empty() || named->back() != variable))
    named->push_back(variable);
  return variable->spelling;
}

} // namespace

Variable *asWhole(const Tensor &tensor) {
  const View &view = Access::view(tensor);
  Variable *const variable = view.source->variable.get();
  vector<Run> runs;
  return variable && variable->size == tensor.numElements() && listRuns(view, 1, runs) ? variable
                                                                                       : nullptr;
}

void eachRun(const Tensor &tensor, size_t begin, size_t end,
             const std::function<void(const Run &)> &visit) {
  walk(Access::view(tensor), begin, end, [&](Variable *variable, size_t first, size_t size) {
    visit({variable, first, size, begin});
    begin += size;
    return true;
  });
}

vector<Run> runsOf(const Tensor &tensor) {
  vector<Run> runs;
  listRuns(Access::view(tensor), SIZE_MAX, runs);
  return runs;
}

vector<Variable *> variablesOf(const Tensor &tensor) {
  vector<const Source *> sources{Access::view(tensor).source.get()};
  std::set<const void *> seen;
  vector<Variable *> variables;
  for (size_t next = 0; next < sources.size(); ++next) {
    if (sources[next]->variable)
      variables.push_back(sources[next]->variable.get());
    for (const Tensor &part : sources[next]->parts)
      if (seen.insert(Access::view(part).source.get()).second)
        sources.push_back(Access::view(part).source.get());
  }
  return variables;
}

string rangeOf(const Variable &variable, size_t begin, size_t end) {
  const size_t words = 1 + isPaired(variable.type);
  return ".flatten()[" + to_string(words * begin) + ":" + to_string(words * end) + "]";
}

string textOf(const Tensor &tensor, vector<Variable *> *named) {
  const View &view = Access::view(tensor);
  const Source &source = *view.source;
  const size_t weight = source.weight + view.suffix.size();
  vector<string> parts;
  vector<Run> runs;
  if ((weight > LONG_TEXT || source.depth > DEEP_TEXT) &&
      listRuns(view, source.depth > DEEP_TEXT ? SIZE_MAX : weight / RUN_TEXT, runs)) {
    if (runs.empty())
      runs.push_back({variablesOf(tensor)[0], 0, 0, 0});
    for (const Run &run : runs) {
      const string range = rangeOf(*run.variable, run.begin, run.begin + run.size);
      parts.push_back(typed(use(run.variable, named) + range, run.variable->type, view.type));
    }
    return "concat(" + jsonList(parts) + ", 0).reshape(" +
           listOf(storedShape(view.type, view.shape)) + ")";
  }
  if (source.variable)
    return typed(use(source.variable.get(), named) + view.suffix, source.type, view.type);
  for (const Tensor &part : source.parts)
    parts.push_back(textOf(part, named));
  const string base = parts.size() == 1
                          ? parts[0]
                          : "concat(" + jsonList(parts) + ", " + to_string(source.dim) + ")";
  return typed(base + view.suffix, source.type, view.type);
}

string describe(const Tensor &tensor) {
  return tensor.elementType().toString() + " " + listOf(tensor.shape());
}

} // namespace detail
} // namespace poplar
