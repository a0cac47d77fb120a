// Sending variables and ops to the server.
#include "state.hpp"

#include <atomic>
#include <cerrno>

namespace poplar {
namespace detail {
namespace {

// For graphs and links alike.
std::atomic<unsigned> lastSerial{0};

// A mapping goes as a tile for each element if its entries have no more elements than this each.
const size_t FINE_MAPPING = 16;

bool isIdentifier(const string &name) {
  return std::all_of(name.begin(), name.end(),
                     [](char symbol) { return std::isalnum(symbol) || symbol == '_'; });
}

string mappingOf(const Variable &variable, Server &server) {
  const auto &runs = variable.tiles.runs;
  if (runs.size() == 1)
    return "{\"tile\":" + to_string(runs.begin()->second.tile) + "}";
  const bool hasClaims = !variable.claims.empty() && variable.claims.size() <= runs.size();
  if (variable.size <= FINE_MAPPING * (hasClaims ? variable.claims.size() : runs.size())) {
    vector<unsigned> tiles;
    for (const auto &run : runs)
      tiles.resize(run.second.end * (1 + isPaired(variable.type)), run.second.tile);
    server.attach(UNSIGNED_INT, {tiles.size()}, tiles.data());
    return "{\"file\":0}";
  }
  vector<string> entries;
  const auto add = [&](const string &suffix, unsigned tile) {
    entries.push_back(
        Step().text("view", variable.spelling + suffix).json("tile", to_string(tile)).str());
  };
  if (hasClaims)
    for (const auto &claim : variable.claims)
      add(claim.first, claim.second);
  else
    for (const auto &run : runs)
      add(rangeOf(variable, run.first, run.second.end), run.second.tile);
  return jsonList(entries);
}

// Gives whether it sent anything.
bool sendVariable(Variable &variable, Link &link) {
  const bool isKnown = variable.server == link.serial;
  if (isKnown && !variable.hasChanged)
    return false;
  Step table;
  table.stored(variable.type, variable.shape);
  if (variable.isConstant)
    table.flag("constant", true);
  if (variable.layout == Variable::Layout::Derived) {
    for (Variable *leader : variable.leaders)
      sendVariable(*leader, link);
    table.json("map", variable.rule);
  }
  link.server.at(variable.where);
  if (variable.layout == Variable::Layout::Own && variable.isMapped() && variable.size > 0)
    table.json("map", mappingOf(variable, link.server));
  link.server.tell(isKnown ? "redefine" : "tensor",
                   "{" + quote(variable.name) + ":" + table.str() + "}");
  variable.server = link.serial;
  variable.hasChanged = false;
  return true;
}

} // namespace

DebugContext named(const DebugContext &context, const string &otherwise) {
  return context.getPathName().empty() ? DebugContext(context, otherwise) : context;
}

Step::Step(const char *op, const DebugContext &context, const string &otherwise)
    : label(detail::named(context, otherwise).getPathName()), where(context.getLocation()) {
  text("op", op);
  if (!label.empty())
    text("name", label);
}

Step &Step::json(const char *key, const string &value) {
  (((entries += entries.empty() ? "\"" : ",\"") += key) += "\":") += value;
  return *this;
}

Step &Step::stored(Type type, const Shape &shape) {
  return text("type", storedName(type)).json("shape", listOf(storedShape(type, shape)));
}

Step &Step::tensor(const char *key, const Tensor &value) {
  return text(key, textOf(value, &named));
}

Step &Step::tensors(const char *key, const vector<Tensor> &values) {
  vector<string> texts;
  for (const Tensor &value : values)
    texts.push_back(quote(textOf(value, &named)));
  return json(key, jsonList(texts));
}

Step &Step::tables(const char *key, const vector<Step> &values) {
  vector<string> texts;
  for (const Step &value : values) {
    texts.push_back(value.str());
    named.insert(named.end(), value.named.begin(), value.named.end());
    results.insert(results.end(), value.results.begin(), value.results.end());
  }
  return json(key, jsonList(texts));
}

Step &Step::out(Graph &graph, const Tensor &given) {
  if (!given.valid())
    return outs(graph, 1);
  results.emplace_back(given, "");
  return tensor("out", given);
}

Step &Step::outs(Graph &graph, size_t count) {
  vector<string> texts;
  while (texts.size() < count) {
    results.emplace_back(Tensor(), Access::state(graph).newName(label.empty() ? "result" : label));
    texts.push_back(quote(results.back().second));
  }
  return json("out", jsonList(texts));
}

GraphState &Access::state(const Graph &graph) {
  if (!graph.state)
    fail("bad-value", "the graph is empty: it was default-constructed, or moved from");
  return *graph.state;
}

GraphState::GraphState(const Target &device, unsigned replicas)
    : id(++lastSerial), replicas(replicas), device(device) {
  Access::machine(device);
  if (replicas == 0 || device.getNumIPUs() % replicas != 0)
    fail<graph_object_creation_error>("bad-value", to_string(replicas) + " replicas cannot share " +
                                                       to_string(device.getNumIPUs()) +
                                                       " IPU(s) equally");
  target = Access::narrowed(device, device.getNumIPUs() / replicas, device.getTilesPerIPU());
  // Graph files have other uses for these.
  for (const char *word :
       {"concat", "reinterpret", "None", "inf", "nan", "true", "false", "iota", "_row", "main"})
    names[word] = 1;
}

string GraphState::newName(const string &wanted) {
  string stem = wanted.substr(0, 200);
  for (char &symbol : stem)
    symbol = symbol < ' ' || symbol > '~' || std::strchr("[]()'", symbol) ? '_' : symbol;
  stem.erase(stem.find_last_not_of(' ') + 1);
  stem.erase(0, stem.find_first_not_of(' '));
  if (stem.empty() || !(std::isalpha(stem[0]) || stem[0] == '_'))
    stem = (stem.empty() ? "unnamed" : "_") + stem;
  string name = stem;
  for (unsigned &uses = names[stem]; names[name]++ > 0;)
    name = stem + "_" + to_string(name == stem ? uses : ++uses);
  return name;
}

Tensor GraphState::addVariable(const string &name, Type type, const Shape &shape,
                               SourceLocation where, Variable::Layout layout) {
  // Only an op would lay out the others.
  layout == Variable::Layout::Own ? storedName(type) : nameOf(type);
  const auto variable = std::make_shared<Variable>();
  variable->name = name;
  variable->spelling = isIdentifier(name) ? name : "'" + name + "'";
  variable->type = type;
  variable->shape = shape;
  variable->size = product(shape);
  variable->graph = id;
  variable->where = where;
  variable->layout = layout;
  variables.push_back(variable);
  return wholeOf(variable);
}

void GraphState::check(unsigned graph, const char *what) const {
  if (graph != id)
    fail("bad-value",
         string("the ") + what + (graph ? " is of another graph" : " is empty: no graph made it"));
}

Link &GraphState::link() {
  if (current)
    return *current;
  current.reset(new Link);
  try {
    Server &server = current->server;
    current->serial = ++lastSerial;
    server.transcript = &current->transcript;
    const char *const timeout = std::getenv("IPUSIM_CODELET_TIMEOUT");
    const string limit = timeout ? ",\"codelet_timeout\":" + quote(timeout) : "";
    const string shares = replicas > 1 ? ",\"replicas\":" + to_string(replicas) : "";
    server.ask("open", "{\"title\":" + quote(program_invocation_short_name) + ",\"settings\":{" +
                           Access::machine(device).settings() + limit + "}" + shares + "}");
    server.tell("step", R"({"block":0,"step":{"op":"repeat","times":0,"body":{"block":)" +
                            to_string(PRELUDE) + "}}}");
    for (const auto &declaration : declarations)
      server.ask(declaration.first, declaration.second);
    for (size_t number = 0; number < ops.size(); ++number) {
      // A result that has been mapped since is declared, and the op then writes it in place.
      for (Variable *result : ops[number].created) {
        if (result->layout == Variable::Layout::Own)
          declare({result});
        result->server = current->serial;
      }
      send(ops[number].step, number);
    }
  } catch (...) {
    current.reset();
    throw;
  }
  return *current;
}

void GraphState::declare(const char *verb, const string &json) {
  link().server.ask(verb, json);
  declarations.emplace_back(verb, json);
}

void GraphState::declare(const vector<Variable *> &named) {
  Link &own = link();
  for (const Variable *variable : named)
    check(variable->graph, "tensor");
  bool hasSent = false;
  for (Variable *variable : named)
    hasSent |= sendVariable(*variable, own);
  try {
    if (hasSent)
      own.server.ask("sync", "{}");
  } catch (...) {
    // It lacks a variable that it is thought to have.
    current.reset();
    throw;
  }
}

void GraphState::findTiles(Variable &variable) {
  if (variable.layout == Variable::Layout::Own || variable.tiles.mapped == variable.size)
    return;
  variable.isUsed = true;
  declare({&variable});
  const Shape runs = link().server.ask("layout", quote(variable.name)).json["runs"].counts();
  for (size_t place = 0; place < runs.size(); place += 3)
    variable.tiles.paint(runs[place + 1], runs[place + 2], runs[place]);
}

Json GraphState::send(const Step &step, size_t number) {
  // An op would take a 64-bit element for two others.
  for (const Variable *operand : step.named)
    nameOf(operand->type);
  declare(step.named);
  Server &server = current->server;
  const string block = "{\"block\":" + to_string(++current->blocks),
               name = quote("op " + to_string(number));
  server.at(step.where);
  const Json answer = server.ask("step", block + ",\"step\":" + step.str() + "}").json;
  server.tell("program", "{" + name + ":" + block + "}}");
  server.tell("step", "{\"block\":" + to_string(PRELUDE) + R"(,"step":{"op":"call","program":)" +
                          name + "}}");
  return answer;
}

Json GraphState::tryOp(const Step &step) {
  declare(step.named);
  current->server.at(step.where);
  return current->server.ask("step", "{\"step\":" + step.str() + "}").json["result"];
}

program::Program GraphState::addOp(const Step &step, vector<Tensor> &results) {
  const Json answer = send(step, ops.size());
  std::map<string, Json> described{{answer["result"]["view"].text(), answer["result"]}};
  answer["results"].eachItem(
      [&](const Json &result) { described[result["view"].text()] = result; });
  Op op{step, {}};
  for (const auto &result : step.results) {
    results.push_back(result.first);
    if (result.first.valid())
      continue;
    const Json &found = described.at(result.second);
    results.back() = addVariable(result.second, typeNamed(found["type"].text()),
                                 found["shape"].counts(), step.where, Variable::Layout::Result);
    op.created.push_back(variables.back().get());
    variables.back()->server = current->serial;
    variables.back()->isUsed = true;
  }
  ops.push_back(op);
  Node call;
  call.kind = Node::Kind::Op;
  call.graph = id;
  call.target = ops.size() - 1;
  call.step.where = step.where;
  return programOf(call);
}

vector<Tensor> addOps(Graph &graph, Step step, program::Sequence &program) {
  const vector<unsigned> &window = Access::window(graph);
  const auto hasGap = [](unsigned tile, unsigned next) { return next != tile + 1; };
  if (std::adjacent_find(window.begin(), window.end(), hasGap) != window.end())
    warn("the tiles of a virtual graph are not consecutive, so ipusim does not keep its ops to them");
  else if (!window.empty())
    step.json("scope", "{\"tiles\":[" + to_string(window.front()) + "," +
                           to_string(window.back() + 1) + "]}");
  vector<Tensor> results;
  program.add(Access::state(graph).addOp(step, results));
  return results;
}

Tensor addOp(Graph &graph, const Step &step, program::Sequence &program) {
  return addOps(graph, step, program).at(0);
}

void plan(Graph &graph, const Step &step) {
  program::Sequence never;
  addOps(graph, step, never);
}

Tensor planned(Graph &graph, Type type, const Shape &shape, const DebugContext &context) {
  GraphState &state = Access::state(graph);
  return state.addVariable(state.newName(context.getPathName()), type, shape, context.getLocation(),
                           Variable::Layout::Planned);
}

Tensor derived(Graph &graph, Type type, const Shape &shape, const Step &rule,
               const DebugContext &context) {
  const Tensor tensor = planned(graph, type, shape, context);
  Variable &variable = *Access::state(graph).variables.back();
  variable.layout = Variable::Layout::Derived;
  variable.rule = rule.str();
  variable.leaders = rule.named;
  for (Variable *leader : rule.named)
    leader->followers.push_back(&variable);
  return tensor;
}

VertexSet &setOf(Graph &graph, ComputeSet set) {
  Access::state(graph).check(set.graph, "compute set");
  return Access::state(graph).sets[set.id];
}

Tensor mapped(Graph &graph, const string &expression, const vector<Tensor> &operands,
              program::Sequence &program, const DebugContext &context, const Tensor &out) {
  return addOp(
      graph,
      Step("map", context, "map").tensors("in", operands).text("expr", expression).out(graph, out),
      program);
}

Tensor asScale(Graph &graph, const Tensor &scale, program::Sequence &program,
               const DebugContext &context) {
  return scale.elementType() == FLOAT
             ? scale.reshape({})
             : mapped(graph, "f32(_1)", {scale.reshape({})}, program, {context, "scale"});
}

} // namespace detail
} // namespace poplar
