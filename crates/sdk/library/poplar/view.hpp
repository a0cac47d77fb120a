// Variables, and views of them. A view is both a map to elements and the text of a graph file's
// view.
#pragma once

#include "common.hpp"

namespace poplar {
namespace detail {

// The tiles of some of a variable's elements.
class TileMap {
public:
  struct Run {
    size_t end;
    unsigned tile;
  };
  void paint(size_t begin, size_t end, unsigned tile);
  // Gives each mapped part of a range: its begin, its end and its tile.
  void each(size_t begin, size_t end,
            const std::function<void(size_t, size_t, unsigned)> &visit) const;

  // By where they begin.
  std::map<size_t, Run> runs;
  size_t mapped = 0;
};

struct Variable {
  string name;
  // The name as it stands inside a view.
  string spelling;
  Type type;
  Shape shape;
  size_t size = 0;
  unsigned graph = 0;
  SourceLocation where;
  bool isConstant = false;
  // Whether a step or a vertex names it. The server hears of no other.
  bool isUsed = false;

  enum class Layout {
    // `tiles` say.
    Own,
    // An op made it, and laid it out.
    Result,
    // The first op to use it lays it out.
    Planned,
    // `rule` derives it from that of `leaders`.
    Derived,
  } layout = Layout::Own;
  // Unless the layout is its own, they are empty until the server has been asked.
  TileMap tiles;
  // The same, if it is not empty, as the suffix and the tile of each view that was mapped. Those
  // keep their strides.
  vector<std::pair<string, unsigned>> claims;
  string rule;
  vector<Variable *> leaders, followers;

  // Its `init`: one number, or else the bytes for all replicas or for each.
  string fill, values;

  // The server that knows of it, and whether what that knows is out of date.
  unsigned server = 0;
  bool hasChanged = false;

  bool isMapped() const { return layout != Layout::Own || tiles.mapped == size; }
};

struct Source;

struct View {
  std::shared_ptr<const Source> source;
  Type type;
  Shape shape;
  // The place in `source` of the first element, and how far each dimension moves it.
  std::ptrdiff_t offset = 0;
  vector<std::ptrdiff_t> strides;
  // What follows the text of `source`.
  string suffix;
};

// A variable, or else views that are joined along `dim`. A lone one is only numbered afresh.
struct Source {
  std::shared_ptr<Variable> variable;
  vector<Tensor> parts;
  unsigned dim = 0;
  // Where each part ends, among the elements that share their indices before `dim`.
  vector<size_t> ends;
  Type type;
  unsigned graph = 0;
  // About how long its text is, and how deeply that is nested.
  size_t weight = 0, depth = 0;
};

Tensor wholeOf(const std::shared_ptr<Variable> &variable);
// The variable, if the tensor is all of one in its own order.
Variable *asWhole(const Tensor &tensor);

// Consecutive elements of a variable, and where they come in a view.
struct Run {
  Variable *variable;
  size_t begin, size, position;
};
// In order of position.
void eachRun(const Tensor &tensor, size_t begin, size_t end,
             const std::function<void(const Run &)> &visit);
vector<Run> runsOf(const Tensor &tensor);
// Those that it is made from, even if it has kept no element of one.
vector<Variable *> variablesOf(const Tensor &tensor);

// What follows the name of a variable in a view of some consecutive elements.
string rangeOf(const Variable &variable, size_t begin, size_t end);
// Marks the variables that the text names as used, and adds them to `named`.
string textOf(const Tensor &tensor, vector<Variable *> *named = nullptr);
// As in `float [4, 64]`.
string describe(const Tensor &tensor);

} // namespace detail
} // namespace poplar
