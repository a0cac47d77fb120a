// What every part of the library uses: errors, JSON, and elements as bytes.
#pragma once

#include <poplar/Engine.hpp>

namespace poplar {
namespace detail {

using std::size_t;
using std::string;
using std::to_string;
using std::vector;
using Shape = vector<size_t>;

// `code` is one of ipusim's diagnostics.
template <class Error = poplar_error>
[[noreturn]] void fail(const char *code, const string &message) {
  throw Error("error[" + string(code) + "]: " + message);
}
[[noreturn]] void refuse(const string &what);
// Each text is shown once, on standard error.
void showOnce(const string &text);
void warn(const string &message);

// Options that no one takes are listed as ignored.
class Options {
public:
  Options(const OptionFlags &flags, const string &owner) : flags(flags), owner(owner) {}
  ~Options();
  string text(const char *name, const string &otherwise = "");
  bool flag(const char *name, bool otherwise = false);
  double number(const char *name, double otherwise);
  bool has(const char *name) const;

private:
  OptionFlags flags;
  string owner;
  vector<string> taken;
};
void ignore(const OptionFlags &flags, const string &owner);

// A value in a text of JSON, which is parsed only as far as it is looked into.
class Json {
public:
  Json() = default;
  explicit Json(string text);
  // An absent key gives `null`.
  Json operator[](const char *key) const;
  void eachItem(const std::function<void(const Json &)> &visit) const;
  void eachEntry(const std::function<void(const string &, const Json &)> &visit) const;
  bool isNull() const { return begin == end || *begin == 'n'; }
  bool isText() const { return begin != end && *begin == '"'; }
  bool isTrue() const { return begin != end && *begin == 't'; }
  string text() const;
  string raw() const { return string(begin, end); }
  double number() const;
  std::uint64_t count() const;
  Shape counts() const;

private:
  Json valueAt(const char *&place) const;
  std::shared_ptr<const string> whole;
  const char *begin = nullptr, *end = nullptr;
};

string quote(const string &text);
// These two ignore the program's locale.
string formatted(const char *format, int precision, double value);
bool parseNumber(const string &text, double &value);
// As a graph file or an expression has it, so perhaps `inf` or `nan`.
string spelt(double value);
// The same, as JSON.
string jsonNumber(double value);
string joined(const vector<string> &items);
string jsonList(const vector<string> &items);
template <class T> string listOf(const T &numbers) {
  string text = "[";
  for (auto number : numbers)
    text += (text.size() > 1 ? ", " : "") + to_string(number);
  return text + "]";
}
size_t product(const Shape &shape);

// ipusim's name for a type. It throws for one that ipusim lacks.
const char *nameOf(Type type);
// The same, but a 64-bit type has its own spelling. Types that differ only in name have one key.
const char *keyOf(Type type);
bool areAlike(Type first, Type second);
Type typeNamed(const string &key);
// ipusim has no 64-bit integers. Each is stored as two u32, along a further dimension.
bool isPaired(Type type);
const char *storedName(Type type);
Shape storedShape(Type type, Shape shape);
size_t sizeOf(Type type);
// Converts as C++ does.
void store(Type type, Number value, void *to);
double load(Type type, const void *from);
double converted(Type type, Number value);

// The way in to the public classes.
struct Access {
  static const View &view(const Tensor &tensor);
  static Tensor tensor(View view);
  static std::shared_ptr<Node> &node(program::Program &program) { return program.node; }
  static const Node *node(const program::Program &program) { return program.node.get(); }
  static GraphState &state(const Graph &graph);
  static const vector<unsigned> &window(const Graph &graph) { return graph.tiles; }
  static const Machine &machine(const Target &target);
  static Target target(std::shared_ptr<const Machine> machine, TargetType type);
  static Target narrowed(Target target, unsigned ipus, unsigned tilesPerIpu);
  static Device device(const Target &target, unsigned id);
  static std::shared_ptr<Compiled> &compiled(Executable &executable) { return executable.compiled; }
};

struct Machine {
  // As `--machine` and `--set` have them.
  string name;
  std::map<string, string> changes;
  // Its keys, once those are applied.
  Json keys;
  unsigned workers;

  string settings(const std::map<string, string> &further = {}) const;
};

} // namespace detail
} // namespace poplar
