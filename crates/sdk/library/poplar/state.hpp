// All that a graph has been told, and how it reaches a server.
//
// Poplar lets a mapping, a field or an initial value change until the graph is compiled. So they
// are kept here, and sent only when an op or the compiler needs them.
//
// An op is sent at once, for its mistakes and its results. It becomes a program of its own, which
// sequences call. The main program calls every op in a loop of no rounds, so that the ops choose
// their layouts in the order in which they were asked for, whatever order they run in.
#pragma once

#include "server.hpp"
#include "view.hpp"

#include <set>

namespace poplar {
namespace detail {

// A step of a graph file, or a table inside one.
class Step {
public:
  Step() = default;
  // Its label is the debug name, or else `otherwise`.
  Step(const char *op, const DebugContext &context, const string &otherwise = "");

  Step &json(const char *key, const string &value);
  Step &text(const char *key, const string &value) { return json(key, quote(value)); }
  Step &number(const char *key, double value) { return json(key, jsonNumber(value)); }
  Step &flag(const char *key, bool value) { return json(key, value ? "true" : "false"); }
  Step &type(const char *key, Type value) { return text(key, nameOf(value)); }
  // The `type` and the `shape` in which the server keeps these elements.
  Step &stored(Type type, const Shape &shape);
  Step &tensor(const char *key, const Tensor &value);
  Step &tensors(const char *key, const vector<Tensor> &values);
  Step &tables(const char *key, const vector<Step> &values);
  // As `out`: this tensor, or a new one if it is not valid.
  Step &out(Graph &graph, const Tensor &given = {});
  Step &outs(Graph &graph, size_t count);
  string str() const { return "{" + entries + "}"; }

  string entries, label;
  SourceLocation where;
  vector<Variable *> named;
  // Each `out`: the tensor, or the name of a new one.
  vector<std::pair<Tensor, string>> results;
};

// What a `Program` is. Without a step, it is a sequence of its bodies.
struct Node {
  enum class Kind {
    Sequence,
    Plain,
    Copy,
    Execute,
    Call,
    Op,
    HostCall,
    Stream,
    Print,
    Block,
    While,
    Switch,
    Abort
  } kind = Kind::Sequence;
  Step step;
  // The graph of its tensors and handles, if it has any.
  unsigned graph = 0;
  // The compute set, function, op or host function.
  unsigned target = 0;
  vector<program::Program> bodies;
  // The key of each body, or for a switch the value of each but the first, which is the default.
  vector<string> keys;
  // The ends of a copy, the arguments of a host function, or the scalar that is tested.
  vector<Tensor> tensors;
  // The handle of a stream, or a title or a message.
  string text;
  bool isIncoming = false, isInverted = false;
  PrintTensorFmt format;
};

program::Program programOf(Node node);
program::Program programOf(const Step &step);

struct Field {
  string name;
  Type type;
  bool takesAnyType, isState, isScalar, isList, hasDefault;
};

struct Codelet {
  string name;
  vector<Field> fields;
  // What would let its cycles be counted, if they cannot be.
  string uncounted;
};

struct Vertex {
  struct Value {
    // As JSON: all of it, or else each of its rows or numbers.
    string whole;
    vector<string> items;
    size_t size = 0;
  };
  const Codelet *codelet;
  vector<Value> values;
  SourceLocation where;
  unsigned tile = ~0u;
  bool hasEstimate = false;
  VertexPerfEstimate estimate;
};

struct VertexSet {
  string label;
  vector<unsigned> vertices;
  // What libraries have added to it.
  program::Sequence ops;
  vector<Step> reductions;
};

struct Op {
  Step step;
  // Its new tensors.
  vector<Variable *> created;
};

struct Channel {
  Type type;
  size_t size;
  bool isBroadcast;
};

struct HostFunctionDef {
  string handle;
  vector<Graph::HostFunctionArgument> inputs, outputs;
};

// A server, with the messages that have built its graph.
struct Link {
  Server server;
  string transcript;
  unsigned serial, blocks = 1;
};

struct GraphState {
  GraphState(const Target &target, unsigned replicas);

  unsigned id, replicas;
  // All of the machine, and one replica's share.
  Target device, target;
  vector<std::shared_ptr<Variable>> variables;
  std::map<string, Codelet> codelets;
  vector<Vertex> vertices;
  vector<VertexSet> sets;
  vector<Op> ops;
  vector<program::Program> functions;
  vector<HostFunctionDef> hostFunctions;
  // By handle, and whether they are towards the device.
  std::map<std::pair<string, bool>, Channel> streams;
  std::map<std::pair<string, bool>, Tensor> hostViews;
  std::map<string, RemoteBuffer> remoteBuffers;
  // Messages that come before all others, each a verb and its JSON.
  vector<std::pair<const char *, string>> declarations;
  // The generator of random numbers that have no seed.
  Tensor seed;

  // A name that nothing else has.
  string newName(const string &wanted);
  Tensor addVariable(const string &name, Type type, const Shape &shape, SourceLocation where,
                     Variable::Layout layout);
  void check(unsigned graph, const char *what) const;
  void check(const Tensor &tensor) const { check(Access::view(tensor).source->graph, "tensor"); }

  // The server, which knows every declaration and op. A new one is started if there is none.
  Link &link();
  // Keeps a declaration, unless the server refuses it.
  void declare(const char *verb, const string &json);
  // Brings the server up to date about some variables.
  void declare(const vector<Variable *> &named);
  // Makes sure of its `tiles`.
  void findTiles(Variable &variable);
  // Gives the call of the op, and its results.
  program::Program addOp(const Step &step, vector<Tensor> &results);
  // Throws the mistakes that an op would have, and describes its result.
  Json tryOp(const Step &step);

  std::unique_ptr<Link> current;

private:
  Json send(const Step &step, size_t number);
  std::map<string, unsigned> names;
};

// Appends an op to a program, and gives its results.
vector<Tensor> addOps(Graph &graph, Step step, program::Sequence &program);
Tensor addOp(Graph &graph, const Step &step, program::Sequence &program);
// An op that never runs, and only lays out the planned tensors among its operands.
void plan(Graph &graph, const Step &step);
Tensor planned(Graph &graph, Type type, const Shape &shape, const DebugContext &context);
// A variable whose `map` is this table, which names other tensors.
Tensor derived(Graph &graph, Type type, const Shape &shape, const Step &rule,
               const DebugContext &context);
// What a library adds to a caller's compute set.
VertexSet &setOf(Graph &graph, ComputeSet set);
// `map`, into `out` if that is valid.
Tensor mapped(Graph &graph, const string &expression, const vector<Tensor> &operands,
              program::Sequence &program, const DebugContext &context, const Tensor &out = {});
// The f32 scalar that an op takes as its `scale`.
Tensor asScale(Graph &graph, const Tensor &scale, program::Sequence &program,
               const DebugContext &context);
// The debug name, or else this one.
DebugContext named(const DebugContext &context, const string &otherwise);

// The block of a link that holds the calls of all the ops.
const unsigned PRELUDE = 1;

} // namespace detail
} // namespace poplar
