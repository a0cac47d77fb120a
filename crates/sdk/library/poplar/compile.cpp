// Sends the rest of a graph to its server, which compiles it.
#include "compiled.hpp"
#include "copies.hpp"

#include <istream>
#include <regex.h>

namespace poplar {

using namespace detail;
using namespace program;
using Kind = Node::Kind;

namespace {

const size_t VERTICES_A_MESSAGE = 256;
const char MAGIC[] = "ipusim executable " IPUSIM_VERSION;

class Filter {
public:
  Filter(Options &options, const char *name, const char *otherwise) {
    const string pattern = options.text(name, otherwise);
    if (regcomp(&compiled, ("^(" + pattern + ")$").c_str(), REG_EXTENDED | REG_NOSUB) != 0)
      fail<invalid_option>("bad-value", "the option `" + string(name) +
                                            "` is no regular expression: `" + pattern + "`");
  }
  Filter(const Filter &) = delete;
  ~Filter() { regfree(&compiled); }
  bool passes(const string &name) const {
    return !name.empty() && regexec(&compiled, name.c_str(), 0, nullptr, 0) == 0;
  }

private:
  regex_t compiled;
};

class Compiler {
public:
  Compiler(Graph graph, Options &options)
      : graph(std::move(graph)), state(Access::state(this->graph)),
        blocks(options, "profiler.blocks.filter", ".*"),
        sets(options, "profiler.programs.filter", ""),
        countsAll(options.flag("ipusim.countCycles")) {}

  // Gives the JSON of a block. Its steps wait until the variables and vertices have been sent.
  string block(const Program &program) {
    const auto known = bodies.find(Access::node(program));
    if (known != bodies.end())
      return known->second;
    kept.push_back(program);
    const string json = "{\"block\":" + to_string(++state.link().blocks);
    add(program, json);
    return bodies[Access::node(program)] = json + "}";
  }

  void define(const string &name, const Program &body) {
    const string json = block(body);
    messages.push_back({"program", "{" + quote(name) + ":" + json + "}", {}});
  }

  void send() {
    vector<Variable *> used;
    for (const auto &variable : state.variables) {
      if (variable->isUsed && !variable->isMapped())
        reportUnmapped(*variable);
      if (variable->isUsed)
        used.push_back(variable.get());
    }
    state.declare(used);
    Server &server = state.link().server;
    for (const Variable *variable : used)
      sendValues(*variable, server);
    for (const auto &set : setNames)
      sendVertices(state.sets[set.first], set.second, server);
    for (const Message &message : messages) {
      server.at(message.where);
      server.tell(message.verb, message.json);
    }
  }

  std::set<std::pair<string, bool>> usedStreams;
  vector<Step> prints;

private:
  struct Message {
    const char *verb;
    string json;
    SourceLocation where;
  };

  void emit(const Step &step, const string &block) {
    messages.push_back({"step", block + ",\"step\":" + step.str() + "}", step.where});
  }

  void signal(const string &label, const Node &node, const string &block) {
    emit(Step("cycle_stamp", DebugContext(label, node.step.where)), block);
  }

  // Sequences are written out in place, since a program may nest them to any depth.
  void add(const Program &program, const string &block) {
    vector<const Node *> waiting{Access::node(program)};
    CopyBatch copies;
    const auto finishCopies = [&] {
      for (const Step &step : copies.take())
        emit(step, block);
    };
    while (!waiting.empty()) {
      const Node *const node = waiting.back();
      waiting.pop_back();
      if (!node)
        continue;
      if (node->kind == Kind::Sequence) {
        for (auto body = node->bodies.rbegin(); body != node->bodies.rend(); ++body)
          waiting.push_back(Access::node(*body));
      } else if (node->kind == Kind::Copy) {
        for (const Tensor &end : node->tensors)
          state.check(end);
        if (!copies.canTake(*node))
          finishCopies();
        copies.add(*node);
      } else {
        finishCopies();
        add(*node, block);
      }
    }
    finishCopies();
  }

  void add(const Node &node, const string &into) {
    if (node.graph)
      state.check(node.graph, "program");
    Step step = node.step;
    switch (node.kind) {
    case Kind::Execute:
      return execute(node, into);
    case Kind::HostCall:
      return callHost(node, into);
    case Kind::While:
      return loop(node, into);
    case Kind::Abort:
      return abort(node, into);
    case Kind::Block:
      return marked(blocks.passes(step.label) ? step.label : "", node, into,
                    [&] { add(node.bodies[0], into); });
    case Kind::Op:
      step = Step("call", DebugContext(step.where)).text("program", "op " + to_string(node.target));
      break;
    case Kind::Call:
      if (functions.insert(node.target).second)
        define("function " + to_string(node.target), state.functions[node.target]);
      step.text("program", "function " + to_string(node.target));
      break;
    case Kind::Stream:
      usedStreams.emplace(node.text, node.isIncoming);
      break;
    case Kind::Print:
      step.text("name", printLabel(node));
      break;
    case Kind::Switch: {
      vector<Step> cases;
      for (size_t place = 1; place < node.bodies.size(); ++place)
        cases.push_back(
            Step().json("value", node.keys[place]).json("body", block(node.bodies[place])));
      step.tables("cases", cases).json("default", block(node.bodies[0]));
      break;
    }
    default:
      for (size_t place = 0; place < node.bodies.size(); ++place)
        step.json(node.keys[place].c_str(), block(node.bodies[place]));
    }
    emit(step, into);
  }

  void marked(const string &name, const Node &node, const string &into,
              const std::function<void()> &addBody) {
    if (!name.empty())
      signal(BLOCK_BEGIN + name, node, into);
    addBody();
    if (!name.empty())
      signal(BLOCK_END + name, node, into);
  }

  void execute(const Node &node, const string &into) {
    const VertexSet &set = state.sets[node.target];
    const bool isNew = !setNames.count(node.target);
    if (isNew)
      setNames[node.target] = "set " + to_string(node.target);
    if (isNew && !set.reductions.empty()) {
      Step together("reduce_many", DebugContext(set.label, set.reductions[0].where), "reduce");
      addOps(graph, together.tables("reductions", set.reductions), reductions[node.target]);
    }
    const string first = set.vertices.empty() ? "" : state.vertices[set.vertices[0]].codelet->name;
    const string label = !set.label.empty()   ? set.label
                         : !node.text.empty() ? node.text
                                              : "execute(" + first + ")";
    marked(sets.passes(label) ? label : "", node, into, [&] {
      add(set.ops, into);
      add(reductions[node.target], into);
      emit(Step(node.step).text("name", label).text("compute_set", setNames[node.target]), into);
    });
  }

  void loop(const Node &node, const string &into) {
    Sequence test{node.bodies[0]};
    Tensor predicate = node.tensors[0];
    if (node.isInverted)
      predicate = mapped(graph, predicate.elementType() == BOOL ? "!_1" : "_1 == 0", {predicate},
                         test, named({node.step.label, node.step.where}, "while_false"));
    add(test, into);
    emit(Step(node.step)
             .tensor("cond", predicate)
             .json("body", block(Sequence{node.bodies[1], test})),
         into);
  }

  void callHost(const Node &node, const string &into) {
    const HostFunctionDef &function = state.hostFunctions[node.target];
    const size_t inputs = function.inputs.size(), count = inputs + function.outputs.size();
    if (node.tensors.size() != count)
      fail<control_program_error>("bad-shape", "the host function `" + function.handle + "` has " +
                                                   to_string(count) + " arguments, not " +
                                                   to_string(node.tensors.size()));
    for (size_t place = 0; place <= count; ++place) {
      if (place == inputs)
        signal(HOST_CALL + function.handle, node, into);
      if (place == count)
        break;
      const auto &wanted =
          place < inputs ? function.inputs[place] : function.outputs[place - inputs];
      const Tensor &given = node.tensors[place];
      if (given.elementType() != wanted.type || given.numElements() != wanted.numElements)
        fail<control_program_error>("bad-type",
                                    "argument " + to_string(place) + " of `" + function.handle +
                                        "` is " + to_string(wanted.numElements) + " of " +
                                        wanted.type.toString() + ", not " + describe(given));
      stream(argumentStream(function.handle, place), given, place >= inputs,
             {function.handle, node.step.where}, into);
    }
  }

  // Only a stream's callback can stop a run.
  void abort(const Node &node, const string &into) {
    const DebugContext context("abort", node.step.where);
    const Tensor word = graph.addConstant(UNSIGNED_INT, {}, 0, context);
    graph.setTileMapping(word, 0);
    stream(ABORT + node.text, word, false, context, into);
  }

  void stream(const string &handle, const Tensor &tensor, bool isIncoming,
              const DebugContext &context, const string &into) {
    state.check(tensor);
    state.streams[{handle, isIncoming}] = {tensor.elementType(), tensor.numElements(), false};
    usedStreams.emplace(handle, isIncoming);
    emit(Step(isIncoming ? "stream_in" : "stream_out", context)
             .text("stream", handle)
             .tensor(isIncoming ? "out" : "in", tensor.flatten()),
         into);
  }

  // The engine finds a print's title, format and type by its label.
  string printLabel(const Node &node) {
    const PrintTensorFmt &own = node.format;
    // Only the types that the server does not know need labels of their own.
    const Type type = node.tensors[0].elementType();
    const string format = listOf(vector<unsigned>{
        own.summariseThreshold, own.edgeItems, own.maxLineWidth, own.digits,
        unsigned(own.floatFormat), std::uint8_t(own.separator), std::uint8_t(own.openBracket),
        std::uint8_t(own.closeBracket), unsigned(isPaired(type) ? type.id : FLOAT.id)});
    for (string label = "print(" + node.text + ")";; label += "'") {
      const auto found = printFormats.emplace(label, format + node.text);
      if (found.second)
        prints.push_back(
            Step().text("label", label).text("title", node.text).json("format", format));
      if (found.first->second == format + node.text)
        return label;
    }
  }

  [[noreturn]] static void reportUnmapped(const Variable &variable) {
    size_t index = 0;
    for (const auto &run : variable.tiles.runs)
      index = run.first == index ? run.second.end : index;
    fail<invalid_tile_mapping>("bad-value",
                               "element " + to_string(index) + " of `" + variable.name +
                                   "` has no tile: call `setTileMapping`" + place(variable.where));
  }

  static string place(SourceLocation where) {
    return where.isValid()
               ? string("\n --> ") + where.getFileName() + ":" + to_string(where.getLineNumber())
               : "";
  }

  void sendValues(const Variable &variable, Server &server) const {
    if (variable.fill.empty() && variable.values.empty())
      return;
    string init = "{\"file\":0}";
    double value;
    server.at(variable.where);
    if (parseNumber(variable.fill, value)) {
      init = jsonNumber(value);
    } else {
      Shape shape = variable.shape;
      if (variable.values.size() > variable.size * sizeOf(variable.type))
        shape.insert(shape.begin(), state.replicas);
      server.attach(variable.type, shape, variable.values.data());
    }
    server.tell("init", "{" + quote(variable.name) + ":" + init + "}");
  }

  // State that was never set is 0.
  static string fieldsOf(const Vertex &vertex) {
    Step fields;
    for (size_t index = 0; index < vertex.values.size(); ++index) {
      const Field &field = vertex.codelet->fields[index];
      const Vertex::Value &value = vertex.values[index];
      const char *const zero = field.type == BOOL ? "false" : "0";
      if (!value.whole.empty()) {
        fields.json(field.name.c_str(), value.whole);
      } else if (field.isList || (field.isState && !field.isScalar)) {
        vector<string> items = value.items;
        for (string &item : items) {
          if (item.empty() && !field.isState)
            fail<graph_connection_error>(
                "bad-value", "item " + to_string(&item - items.data()) + " of the field `" +
                                 field.name + "` of `" + vertex.codelet->name +
                                 "` is not connected" + place(vertex.where));
          item = item.empty() ? zero : item;
        }
        fields.json(field.name.c_str(), jsonList(items));
      } else if (field.isState && !field.hasDefault) {
        fields.json(field.name.c_str(), zero);
      }
    }
    return fields.str();
  }

  void sendVertices(const VertexSet &set, const string &name, Server &server) const {
    server.tell("compute_set", "{" + quote(name) + ":[]}");
    vector<string> batch;
    for (size_t index = 0; index < set.vertices.size(); ++index) {
      const Vertex &vertex = state.vertices[set.vertices[index]];
      if (vertex.tile == ~0u)
        fail<invalid_tile_mapping>("bad-value", "a vertex of `" + vertex.codelet->name +
                                                    "` has no tile: call `setTileMapping`" +
                                                    place(vertex.where));
      Step entry;
      entry.text("codelet", vertex.codelet->name)
          .json("tile", to_string(vertex.tile))
          .json("fields", fieldsOf(vertex));
      const bool canCount = vertex.codelet->uncounted.empty();
      if (vertex.hasEstimate && !(countsAll && canCount)) {
        entry.json("cycles", to_string(vertex.estimate.cycles));
      } else if (!canCount) {
        warn("the cycles of vertices with no `setPerfEstimate` are missing from the results: " +
             vertex.codelet->uncounted);
        entry.json("cycles", "0");
      }
      batch.push_back(entry.str());
      const Vertex *const next =
          index + 1 < set.vertices.size() ? &state.vertices[set.vertices[index + 1]] : nullptr;
      if (!next || batch.size() == VERTICES_A_MESSAGE ||
          next->where.getLineNumber() != vertex.where.getLineNumber() ||
          next->where.getFileName() != vertex.where.getFileName()) {
        server.at(vertex.where);
        server.tell("vertex", "{" + quote(name) + ":" + jsonList(batch) + "}");
        batch.clear();
      }
    }
  }

  Graph graph;
  GraphState &state;
  const Filter blocks, sets;
  const bool countsAll;
  vector<Message> messages;
  std::map<const Node *, string> bodies;
  // So that no later node has the address of one in `bodies`.
  vector<Program> kept;
  std::set<unsigned> functions;
  std::map<unsigned, string> setNames;
  std::map<unsigned, Sequence> reductions;
  std::map<string, string> printFormats;
};

string settingsOf(const GraphState &state, Options &options) {
  std::map<string, string> keys;
  if (options.has("prng.enableStochasticRounding"))
    keys["stochastic_rounding"] = options.flag("prng.enableStochasticRounding") ? "true" : "false";
  if (options.has("debug.nanOverflowMode"))
    keys["f16_overflow"] = options.flag("debug.nanOverflowMode") ? "nan" : "saturate";
  Step rest;
  rest.flag("allow_oom", options.flag("debug.allowOutOfMemory"))
      .text("seed", options.text("prng.seed", "0"));
  return "{" + Access::machine(state.device).settings(keys) + "," + rest.entries + "}";
}

Step manifestOf(const GraphState &state, const Compiler &compiler, const vector<Step> &views) {
  vector<Step> streams, buffers, functions;
  for (const auto &stream : state.streams) {
    const Channel &own = stream.second;
    streams.push_back(Step()
                          .text("handle", stream.first.first)
                          .flag("is_incoming", stream.first.second)
                          .text("type", keyOf(own.type))
                          .number("size", own.size)
                          .flag("is_broadcast", own.isBroadcast)
                          .flag("is_used", compiler.usedStreams.count(stream.first)));
  }
  for (const auto &buffer : state.remoteBuffers)
    buffers.push_back(Step()
                          .text("handle", buffer.first)
                          .text("type", keyOf(buffer.second.elementType()))
                          .number("size", buffer.second.numElements()));
  for (const HostFunctionDef &function : state.hostFunctions)
    functions.push_back(Step()
                            .text("handle", function.handle)
                            .number("inputs", function.inputs.size())
                            .number("outputs", function.outputs.size()));
  Step manifest;
  manifest.number("replicas", state.replicas)
      .number("ipus", state.device.getNumIPUs())
      .number("tiles_per_ipu", state.device.getTilesPerIPU());
  return manifest.tables("streams", streams)
      .tables("views", views)
      .tables("buffers", buffers)
      .tables("functions", functions)
      .tables("prints", compiler.prints);
}

} // namespace

string detail::argumentStream(const string &function, size_t argument) {
  return function + " argument " + to_string(argument);
}

OptionFlags detail::withEnvironment(OptionFlags options) {
  const char *const json = std::getenv("POPLAR_ENGINE_OPTIONS");
  try {
    if (json && *json)
      readJSON(json, options);
  } catch (const parse_error &) {
    fail<invalid_option>("syntax", string("`POPLAR_ENGINE_OPTIONS` must be a JSON object, not `") +
                                       json + "`");
  }
  return options;
}

string detail::reportFolder(Options &options) {
  const bool isWanted = options.flag("autoReport.all") |
                        options.flag("autoReport.outputGraphProfile") |
                        options.flag("autoReport.outputExecutionProfile");
  const string folder = options.text("autoReport.directory");
  return !isWanted ? "" : folder.empty() ? "." : folder;
}

Executable compileGraph(const Graph &graph, ArrayRef<Program> programs, const OptionFlags &flags,
                        ProgressFunc progress, const DebugContext &context) {
  GraphState &state = Access::state(graph);
  Options options(withEnvironment(flags), "an engine");
  if (progress)
    progress(0, 1);
  const auto compiled = std::make_shared<Compiled>();
  try {
    Compiler compiler(const_cast<Graph &>(graph).getTopLevelGraph(), options);
    vector<string> names, exposed;
    for (const Program &program : programs) {
      compiler.define("program " + to_string(names.size()), program);
      names.push_back(quote("program " + to_string(names.size())));
    }
    vector<Step> views;
    for (const auto &view : state.hostViews) {
      const Tensor &tensor = view.second;
      exposed.push_back(quote(textOf(tensor.flatten())));
      views.push_back(Step()
                          .text("handle", view.first.first)
                          .flag("is_incoming", view.first.second)
                          .json("view", exposed.back())
                          .text("type", keyOf(tensor.elementType()))
                          .number("size", tensor.numElements()));
    }
    compiler.send();
    Step request;
    request.json("settings", settingsOf(state, options))
        .json("host", jsonList(exposed))
        .json("programs", jsonList(names))
        .flag("lenient", !options.flag("ipusim.strict"));
    compiled->manifest = Json(manifestOf(state, compiler, views)
                                  .number("programs", names.size())
                                  .text("reports", reportFolder(options))
                                  .json("request", request.str())
                                  .str());
    Server &server = state.link().server;
    server.at(context.getLocation());
    server.transcript = nullptr;
    compiled->engine = server.ask("compile", request.str()).json["engine"].raw();
  } catch (...) {
    state.current.reset();
    throw;
  }
  // The server is the executable's now. The graph starts another if it needs one.
  compiled->link = std::move(state.current);
  if (progress)
    progress(1, 1);
  Executable executable;
  Access::compiled(executable) = compiled;
  return executable;
}

Executable::Executable() = default;
Executable::Executable(Executable &&) noexcept = default;
Executable &Executable::operator=(Executable &&) noexcept = default;
Executable::~Executable() = default;

void Executable::serialize(std::ostream &out) const {
  if (!compiled)
    fail("bad-value", "the executable is empty: it was default-constructed, or given to an engine");
  const string &messages = compiled->link->transcript;
  out << MAGIC << '\n'
      << compiled->manifest.raw() << '\n'
      << to_string(messages.size()) << '\n'
      << messages;
}

Executable Executable::deserialize(std::istream &in) {
  const auto damaged = [] {
    fail<file_load_error>("io", string("the stream does not hold a whole `") + MAGIC + "`");
  };
  string magic(sizeof MAGIC, ' '), manifest, size, messages;
  if (!in.read(&magic[0], magic.size()) || magic != MAGIC + string("\n") ||
      !std::getline(in, manifest) || !std::getline(in, size))
    damaged();
  // Its size is believed only as its bytes come.
  char part[1 << 16];
  for (size_t left = Json(size).count(); left > 0; left -= in.gcount()) {
    if (!in.read(part, std::min(left, sizeof part)))
      damaged();
    messages.append(part, in.gcount());
  }
  Executable executable;
  Compiled &own = *(executable.compiled = std::make_shared<Compiled>());
  own.manifest = Json(manifest);
  own.link.reset(new Link);
  own.link->server.send(messages.data(), messages.size());
  own.link->transcript = std::move(messages);
  own.engine = own.link->server.ask("compile", own.manifest["request"].raw()).json["engine"].raw();
  return executable;
}

} // namespace poplar
