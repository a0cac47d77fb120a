// Programs, and the functions that add a step to a sequence.
#include "state.hpp"

namespace poplar {

using namespace detail;
using namespace program;
using Kind = Node::Kind;

Program detail::programOf(Node node) {
  Program program;
  if (!node.step.named.empty())
    node.graph = node.step.named[0]->graph;
  for (const Variable *variable : node.step.named)
    if (variable->graph != node.graph)
      fail<control_program_error>("bad-value", "the program names tensors of different graphs");
  Access::node(program) = std::make_shared<Node>(std::move(node));
  return program;
}

static Node nodeOf(Kind kind, const Step &step) {
  Node node;
  node.kind = kind;
  node.step = step;
  return node;
}

Program detail::programOf(const Step &step) { return programOf(nodeOf(Kind::Plain, step)); }

namespace {

// Programs are values, so one that shares its node copies it before a change.
Node &own(Program &program) {
  std::shared_ptr<Node> &node = Access::node(program);
  if (node.use_count() != 1)
    node = node ? std::make_shared<Node>(*node) : std::make_shared<Node>();
  return *node;
}

Program handleOf(Kind kind, const Step &step, Handle handle, const char *what) {
  if (!handle.graph)
    fail<control_program_error>("bad-value", string("the ") + what + " is empty: no graph made it");
  Node node = nodeOf(kind, step);
  node.graph = handle.graph;
  node.target = handle.id;
  return programOf(node);
}

Program withBodies(Kind kind, const Step &step, const vector<string> &keys,
                   const vector<Program> &bodies) {
  Node node = nodeOf(kind, step);
  node.keys = keys;
  node.bodies = bodies;
  return programOf(node);
}

const Tensor &scalar(const Tensor &tensor) {
  if (tensor.numElements() != 1)
    fail<control_program_error>("bad-shape", "control needs one element, not " + describe(tensor));
  return tensor;
}

void checkCopy(const Tensor &tensor, Type type, size_t size, const string &other) {
  const bool isAlike = areAlike(tensor.elementType(), type);
  if (!isAlike || tensor.numElements() != size)
    fail<control_program_error>(isAlike ? "bad-shape" : "bad-type",
                                "cannot copy between `" + tensor.getVarStr() + "`, which is " +
                                    describe(tensor) + ", and " + other + ", which has " +
                                    to_string(size) + " of " + type.toString());
}

Program streamCopy(const DataStream &stream, const Tensor &tensor, bool isIncoming,
                   const DebugContext &context) {
  if ((stream.type() == DataStreamType::HostToDeviceFIFO) != isIncoming)
    fail<control_program_error>("bad-value",
                                "the stream `" + stream.handle() + "` runs the other way");
  checkCopy(tensor, stream.elementType(), stream.numElements(),
            "the stream `" + stream.handle() + "`");
  Step step(isIncoming ? "stream_in" : "stream_out", context, stream.handle());
  Node node = nodeOf(
      Kind::Stream,
      step.text("stream", stream.handle()).tensor(isIncoming ? "out" : "in", tensor.flatten()));
  node.text = stream.handle();
  node.isIncoming = isIncoming;
  return programOf(node);
}

Program remoteCopy(const RemoteBuffer &buffer, const Tensor &tensor, const Tensor &row, bool isLoad,
                   const DebugContext &context) {
  const size_t rows = row.valid() ? row.numElements() : 1;
  checkCopy(tensor, buffer.elementType(), rows * buffer.numElements(),
            to_string(rows) + " row(s) of `" + buffer.handle() + "`");
  Step step(isLoad ? "remote_load" : "remote_store", context, buffer.handle());
  step.text("buffer", buffer.handle())
      .tensor(isLoad ? "out" : "in",
              rows == 1 ? tensor.flatten() : tensor.reshape({rows, buffer.numElements()}));
  return programOf(!row.valid() ? step.number("row", 0)
                                : step.tensor("row", rows == 1 ? row.reshape({}) : row.flatten()));
}

// Its `cond` is left for the compiler, which may have to make the opposite of the predicate.
Program loop(const Program &condition, const Tensor &predicate, const Program &body,
             bool isInverted, const DebugContext &context) {
  Node node = nodeOf(Kind::While, Step("while", context).json("max_rounds", to_string(INT64_MAX)));
  textOf(scalar(predicate), &node.step.named);
  node.tensors = {predicate};
  node.bodies = {condition, body};
  node.isInverted = isInverted;
  return programOf(node);
}

Program printing(const string &title, const Tensor &tensor, const PrintTensorFmt &format,
                 const DebugContext &context) {
  Node node =
      nodeOf(Kind::Print, Step("print", DebugContext(context.getLocation())).tensor("in", tensor));
  node.text = title;
  node.format = format;
  node.tensors = {tensor};
  return programOf(node);
}

Program aborting(const string &message, const DebugContext &context) {
  Node node = nodeOf(Kind::Abort, Step("abort", context));
  node.text = message.empty() ? context.getPathName() : message;
  return programOf(node);
}

} // namespace

namespace program {

Program::Program() = default;
Program::Program(const Program &) = default;
Program &Program::operator=(const Program &) = default;
Program::~Program() = default;

bool Program::isEmpty() const {
  return !node || (node->kind == Kind::Sequence && node->bodies.empty());
}

Sequence::Sequence(std::initializer_list<Program> programs, const DebugContext &) {
  for (const Program &program : programs)
    add(program);
}

void Sequence::add(const Program &program) {
  // It may be this very sequence.
  const Program added = program;
  if (!added.isEmpty())
    own(*this).bodies.push_back(added);
}

Execute::Execute(ComputeSet set, const DebugContext &context)
    : Program(handleOf(Kind::Execute, Step("execute", DebugContext(context.getLocation())), set,
                       "compute set")) {
  node->text = context.getPathName();
}

Copy::Copy(const Tensor &from, const Tensor &to, bool, const DebugContext &context) {
  checkCopy(from, to.elementType(), to.numElements(), "`" + to.getVarStr() + "`");
  Node own = nodeOf(Kind::Copy, Step());
  own.step.label = context.getPathName();
  own.step.where = context.getLocation();
  own.graph = Access::view(to).source->graph;
  own.tensors = {from, to};
  Program::operator=(programOf(own));
}

Copy::Copy(const DataStream &from, const Tensor &to, bool, const DebugContext &context)
    : Program(streamCopy(from, to, true, context)) {}
Copy::Copy(const Tensor &from, const DataStream &to, bool, const DebugContext &context)
    : Program(streamCopy(to, from, false, context)) {}
Copy::Copy(const RemoteBuffer &from, const Tensor &to, const DebugContext &context)
    : Copy(from, to, Tensor(), context) {}
Copy::Copy(const Tensor &from, const RemoteBuffer &to, const DebugContext &context)
    : Copy(from, to, Tensor(), context) {}
Copy::Copy(const RemoteBuffer &from, const Tensor &to, const Tensor &row,
           const DebugContext &context)
    : Program(remoteCopy(from, to, row, true, context)) {}
Copy::Copy(const Tensor &from, const RemoteBuffer &to, const Tensor &row,
           const DebugContext &context)
    : Program(remoteCopy(to, from, row, false, context)) {}

Repeat::Repeat(unsigned count, const Program &body, const DebugContext &context)
    : Program(withBodies(Kind::Plain, Step("repeat", context).number("times", count), {"body"},
                         {body})) {}

RepeatWhileTrue::RepeatWhileTrue(const Program &condition, const Tensor &predicate,
                                 const Program &body, const DebugContext &context)
    : Program(loop(condition, predicate, body, false, context)) {}

RepeatWhileFalse::RepeatWhileFalse(const Program &condition, const Tensor &predicate,
                                   const Program &body, const DebugContext &context)
    : Program(loop(condition, predicate, body, true, context)) {}

If::If(const Tensor &predicate, const Program &then, const Program &otherwise,
       const DebugContext &context)
    : Program(withBodies(Kind::Plain, Step("if", context).tensor("cond", scalar(predicate)),
                         {"then", "else"}, {then, otherwise})) {}

Switch::Switch(const Tensor &control, const Program &otherwise, const DebugContext &context)
    : Program(withBodies(Kind::Switch, Step("switch", context).tensor("on", scalar(control)), {""},
                         {otherwise})) {
  node->tensors = {control};
}

Switch::Switch(const Tensor &control, const DebugContext &context)
    : Switch(control, Sequence(), context) {}
Switch::Switch(const Tensor &control, const Cases &cases, const DebugContext &context)
    : Switch(control, cases, Sequence(), context) {}

Switch::Switch(const Tensor &control, const Cases &cases, const Program &otherwise,
               const DebugContext &context)
    : Switch(control, otherwise, context) {
  for (const auto &one : cases)
    add(one.first, one.second);
}

Switch &Switch::add(std::int32_t value, const Program &body) {
  const Program added = body;
  own(*this).bodies.push_back(added);
  node->keys.push_back(node->tensors[0].elementType() == UNSIGNED_INT ? to_string(unsigned(value))
                                                                      : to_string(value));
  return *this;
}

Switch Switch::switchWithBoundsChecking(const Tensor &control, const Cases &cases,
                                        const DebugContext &context) {
  return Switch(control, cases, aborting("a switch has no case for its value", context), context);
}

Switch Switch::switchWithUnreachableDefault(const Tensor &control, const DebugContext &context) {
  return switchWithBoundsChecking(control, {}, context);
}

Call::Call(Function function, const DebugContext &context)
    : Program(handleOf(Kind::Call, Step("call", context), function, "function")) {}

Call::Call(HostFunction function, ArrayRef<Tensor> inputs, ArrayRef<Tensor> outputs,
           const DebugContext &context)
    : Program(handleOf(Kind::HostCall, Step("call", context), function, "host function")) {
  node->tensors = inputs.cloneAsVector();
  node->tensors.insert(node->tensors.end(), outputs.begin(), outputs.end());
}

Sync::Sync(SyncType, const DebugContext &context) : Program(programOf(Step("sync", context))) {}
WriteUndef::WriteUndef(const Tensor &tensor, const DebugContext &context)
    : Program(programOf(Step("write_undef", context).tensor("out", tensor))) {}

PrintTensor::PrintTensor(const Tensor &tensor, const DebugContext &context)
    : Program(printing("", tensor, {}, context)) {}
PrintTensor::PrintTensor(StringRef title, const Tensor &tensor, const DebugContext &context)
    : Program(printing(title, tensor, {}, context)) {}
PrintTensor::PrintTensor(StringRef title, const Tensor &tensor, const PrintTensorFmt &format,
                         const DebugContext &context)
    : Program(printing(title, tensor, format, context)) {}

Block::Block(const Program &body, const DebugContext &context)
    : Program(withBodies(Kind::Block, Step("block", context), {}, {body})) {}

Abort::Abort(const DebugContext &context) : Program(aborting("", context)) {}
Abort::Abort(const string &message, const DebugContext &context)
    : Program(aborting(message, context)) {}
AbortOnCondition::AbortOnCondition(const Tensor &predicate, const DebugContext &context)
    : AbortOnCondition(predicate, "", context) {}
AbortOnCondition::AbortOnCondition(const Tensor &predicate, const string &message,
                                   const DebugContext &context)
    : Program(If(predicate, aborting(message, context), Sequence(), context)) {}

} // namespace program

vector<Tensor> cycleStamp(Graph &graph, Sequence &program, const vector<unsigned> &tiles,
                          SyncType sync, const DebugContext &given) {
  const DebugContext context = named(given, "cycleStamp");
  program.add(Sync(sync, context));
  vector<Tensor> stamps;
  for (unsigned tile : tiles) {
    stamps.push_back(graph.addVariable(UNSIGNED_INT, {2}, context));
    graph.setTileMapping(stamps.back(), tile);
    program.add(programOf(Step("cycle_stamp", context).tensor("out", stamps.back())));
  }
  return stamps;
}

Tensor cycleStamp(Graph &graph, Sequence &program, unsigned tile, SyncType sync,
                  const DebugContext &context) {
  return cycleStamp(graph, program, vector<unsigned>{tile}, sync, context)[0];
}

Tensor cycleCount(Graph &graph, Sequence &program, unsigned tile, SyncType sync,
                  const DebugContext &given) {
  const DebugContext context = named(given, "cycleCount");
  Sequence timed;
  const Tensor start = cycleStamp(graph, timed, tile, sync, {context, "start"});
  timed.add(program);
  const Tensor end = cycleStamp(graph, timed, tile, sync, {context, "end"});
  const Tensor count = graph.clone(end, context);
  mapped(graph, "_1 - _2", {end[0], start[0]}, timed, {context, "low"}, count[0]);
  mapped(graph, "_1 - _2 - u32(_3 < _4)", {end[1], start[1], end[0], start[0]}, timed,
         {context, "high"}, count[1]);
  program = timed;
  return count;
}

Tensor cycleCount(Graph &graph, Sequence &program, unsigned tile, const DebugContext &context) {
  return cycleCount(graph, program, tile, SyncType::INTERNAL, context);
}

void setFloatingPointBehaviour(Graph &, Sequence &program, const FloatingPointBehaviour &behaviour,
                               const DebugContext &context) {
  if (behaviour.inv || behaviour.div0 || behaviour.oflo)
    warn("ipusim has no floating-point traps: a step that makes an infinity or a NaN gets an "
         "`overflow` warning, and the run goes on");
  program.add(programOf(Step("set_rounding", context)
                            .flag("stochastic", behaviour.esr)
                            .flag("nan_on_overflow", behaviour.nanoo)));
}

void setStochasticRounding(Graph &, Sequence &program, bool isOn, const DebugContext &context) {
  program.add(programOf(Step("set_rounding", context).flag("stochastic", isOn)));
}

} // namespace poplar
