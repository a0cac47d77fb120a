// The methods of `Graph` for variables, mappings and the host.
#include "state.hpp"

#include <poputil/TileMapping.hpp>

namespace poplar {

using namespace detail;
using Layout = Variable::Layout;

namespace {

Variable &newest(const GraphState &state) { return *state.variables.back(); }

// Fixes its layout as it now is, and so those of the variables that follow it.
void takeOver(GraphState &state, Variable &variable, bool isReplaced) {
  for (Variable *follower : vector<Variable *>(std::move(variable.followers)))
    if (follower->layout == Layout::Derived)
      takeOver(state, *follower, false);
  if (variable.layout != Layout::Own && !isReplaced) {
    state.findTiles(variable);
    variable.claims.clear();
  }
  variable.layout = Layout::Own;
  variable.hasChanged = true;
}

// Gives a variable a byte for each of its elements, in place of one value for all.
char *bytesOf(Variable &variable) {
  const size_t size = sizeOf(variable.type);
  if (variable.values.empty()) {
    double value = 0;
    parseNumber(variable.fill, value);
    variable.values.resize(variable.size * size);
    for (size_t index = 0; index < variable.size && !variable.fill.empty(); ++index)
      store(variable.type, value, &variable.values[index * size]);
    variable.fill.clear();
  }
  return &variable.values[0];
}

void setValues(const Tensor &tensor, const std::function<Number(size_t)> &valueAt) {
  const Type type = tensor.elementType();
  const size_t size = sizeOf(type);
  eachRun(tensor, 0, tensor.numElements(), [&](const Run &run) {
    char *const to = bytesOf(*run.variable) + run.begin * size;
    for (size_t index = 0; index < run.size; ++index)
      store(type, valueAt(run.position + index), to + index * size);
  });
}

vector<double> fromHalves(const std::uint16_t *bits, size_t count) {
  vector<double> values(count);
  copyDeviceHalfToDouble(Target(), bits, values.data(), count);
  return values;
}

template <class Map, class Key>
void checkNew(const Map &known, const Key &key, const char *what, StringRef handle) {
  if (known.count(key))
    fail<graph_object_creation_error>("bad-value", string("there is a ") + what + " called `" +
                                                       handle + "` already");
}

} // namespace

Graph::Graph() = default;
Graph::Graph(const Target &device, replication_factor replicas)
    : state(std::make_shared<GraphState>(device, replicas.value)), target(state->target) {}
Graph::Graph(const Device &device, replication_factor replicas)
    : Graph(device.getTarget(), replicas) {}
Graph::Graph(Graph &&) noexcept = default;
Graph &Graph::operator=(Graph &&) noexcept = default;
Graph::~Graph() = default;

unsigned Graph::getReplicationFactor() const { return Access::state(*this).replicas; }

Graph Graph::getTopLevelGraph() {
  Graph top;
  top.target = Access::state(*this).target;
  top.state = state;
  return top;
}

unsigned Graph::convertVirtualTileToPhysicalTile(unsigned tile) const {
  if (tile >= target.getNumTiles())
    fail<invalid_tile_mapping>("bad-value", "there is no tile " + to_string(tile) +
                                                ": the tiles are 0 to " +
                                                to_string(target.getNumTiles() - 1));
  return tiles.empty() ? tile : tiles[tile];
}

Graph Graph::createVirtualGraph(const vector<unsigned> &perIpuTiles) {
  Graph window = getTopLevelGraph();
  if (perIpuTiles.empty() ||
      *std::max_element(perIpuTiles.begin(), perIpuTiles.end()) >= target.getTilesPerIPU())
    fail<graph_object_creation_error>("bad-value", "a virtual graph takes some of the tiles 0 to " +
                                                       to_string(target.getTilesPerIPU() - 1) +
                                                       " of each IPU");
  for (unsigned ipu = 0; ipu < target.getNumIPUs(); ++ipu)
    for (unsigned tile : perIpuTiles)
      window.tiles.push_back(
          convertVirtualTileToPhysicalTile(ipu * target.getTilesPerIPU() + tile));
  window.target = Access::narrowed(target, target.getNumIPUs(), perIpuTiles.size());
  return window;
}

Graph Graph::createVirtualGraph(unsigned numTilesPerIPU) {
  vector<unsigned> first(std::min(numTilesPerIPU, target.getTilesPerIPU() + 1));
  std::iota(first.begin(), first.end(), 0);
  return createVirtualGraph(first);
}

Graph Graph::createVirtualGraph(unsigned lowerTile, unsigned upperTile) {
  Graph window = getTopLevelGraph();
  const unsigned each = target.getTilesPerIPU(), count = upperTile - lowerTile;
  const bool isWholeIpus = lowerTile % each == 0 && count % each == 0;
  if (lowerTile >= upperTile || !(isWholeIpus || lowerTile / each == (upperTile - 1) / each))
    fail<graph_object_creation_error>("bad-value", "the tiles " + to_string(lowerTile) + " to " +
                                                       to_string(upperTile) +
                                                       " are neither whole IPUs nor part of one");
  for (unsigned tile = lowerTile; tile < upperTile; ++tile)
    window.tiles.push_back(convertVirtualTileToPhysicalTile(tile));
  window.target = Access::narrowed(target, isWholeIpus ? count / each : 1, std::min(count, each));
  return window;
}

size_t Graph::countOf(ArrayRef<size_t> shape) { return product(shape.cloneAsVector()); }

Tensor Graph::addVariable(const Type &type, ArrayRef<size_t> shape, const DebugContext &context) {
  GraphState &own = Access::state(*this);
  return own.addVariable(own.newName(context.getPathName()), type, shape.cloneAsVector(),
                         context.getLocation(), Layout::Own);
}

Tensor Graph::addVariable(const Type &type, ArrayRef<size_t> shape, VariableMappingMethod method,
                          const DebugContext &context) {
  const Tensor tensor = addVariable(type, shape, context);
  if (method == VariableMappingMethod::LINEAR)
    poputil::mapTensorLinearly(*this, tensor);
  return tensor;
}

Tensor Graph::filledConstant(const Type &type, ArrayRef<size_t> shape, Number value,
                             const DebugContext &context) {
  const Tensor tensor = addVariable(type, shape, named(context, "constant"));
  fill(tensor, value);
  newest(*state).isConstant = true;
  return tensor;
}

Tensor Graph::listedConstant(const Type &type, ArrayRef<size_t> shape, Numbers values,
                             const DebugContext &context) {
  const Tensor tensor = addVariable(type, shape, named(context, "constant"));
  assign(tensor, values);
  newest(*state).isConstant = true;
  return tensor;
}

Tensor Graph::addConstantHalf(const Type &type, ArrayRef<size_t> shape, std::uint16_t bits,
                              const DebugContext &context) {
  return addConstant(type, shape, load(HALF, &bits), context);
}

Tensor Graph::addConstantHalf(const Type &type, ArrayRef<size_t> shape, const std::uint16_t *bits,
                              const DebugContext &context) {
  return addConstant(type, shape, fromHalves(bits, countOf(shape)), context);
}

Tensor Graph::addReplicationIndexConstant(const DebugContext &context) {
  const Tensor index = addVariable(UNSIGNED_INT, {}, named(context, "replica"));
  for (std::uint32_t replica = 0; replica < state->replicas; ++replica)
    newest(*state).values.append(reinterpret_cast<const char *>(&replica), sizeof replica);
  newest(*state).isConstant = true;
  return index;
}

void Graph::fill(const Tensor &tensor, Number value) {
  Access::state(*this).check(tensor);
  Variable *const whole = asWhole(tensor);
  if (!whole || whole->type != tensor.elementType() || isPaired(whole->type))
    return setValues(tensor, [&](size_t) { return value; });
  whole->fill = spelt(converted(whole->type, value));
  whole->values.clear();
}

void Graph::assign(const Tensor &tensor, Numbers values) {
  Access::state(*this).check(tensor);
  if (values.size != tensor.numElements())
    fail<tensor_creation_error>("bad-shape", to_string(values.size) + " values do not fit `" +
                                                 tensor.getVarStr() + "`, which is " +
                                                 describe(tensor));
  setValues(tensor, [&](size_t index) { return values[index]; });
}

void Graph::setInitialValueHalf(const Tensor &tensor, std::uint16_t bits) {
  fill(tensor, load(HALF, &bits));
}
void Graph::setInitialValueHalf(const FieldRef &field, std::uint16_t bits) {
  fill(field, load(HALF, &bits));
}
void Graph::setInitialValueHalf(const Tensor &tensor, ArrayRef<std::uint16_t> bits) {
  setInitialValue(tensor, fromHalves(bits.data(), bits.size()));
}

Tensor Graph::clone(const Tensor &tensor, const DebugContext &context, TensorCloneMethod method) {
  return clone(tensor.elementType(), tensor, context, method);
}

Tensor Graph::clone(const Type &type, const Tensor &tensor, const DebugContext &given,
                    TensorCloneMethod method) {
  GraphState &own = Access::state(*this);
  own.check(tensor);
  const bool keepsAliases = method != TensorCloneMethod::CREATE_NEW_ORDER &&
                            method != TensorCloneMethod::PRESERVE_ORDER_UNLESS_ALIASES;
  if (keepsAliases && tensor.containsAliases())
    refuse("a clone that preserves aliases");
  const DebugContext context = named(given, tensor.getVarStr() + "_clone");
  const vector<Variable *> sources = variablesOf(tensor);
  const Variable *const whole = asWhole(tensor);
  // Only the server knows the order of elements within a tile.
  if (!(whole && whole->layout == Layout::Own) && method != TensorCloneMethod::CREATE_NEW_ORDER &&
      !isPaired(type) && !isPaired(tensor.elementType()) &&
      std::all_of(sources.begin(), sources.end(),
                  [](const Variable *source) { return source->isMapped(); }))
    return derived(*this, type, tensor.shape(), Step().tensor("like", tensor), context);
  Graph top = getTopLevelGraph();
  const Tensor copy = addVariable(type, tensor.shape(), context);
  if (!whole || whole->layout != Layout::Own || whole->shape != tensor.shape()) {
    top.setTileMapping(copy, top.getTileMapping(tensor, false));
    return copy;
  }
  newest(own).tiles = whole->tiles;
  if (isPaired(type) == isPaired(whole->type))
    newest(own).claims = whole->claims;
  return copy;
}

Tensor Graph::cloneN(const Tensor &tensor, size_t copies, const DebugContext &context,
                     TensorCloneMethod method) {
  vector<Tensor> all;
  while (all.size() < std::max<size_t>(copies, 1))
    all.push_back(clone(tensor, context, method).expand({0}));
  return concat(all).slice(0, copies);
}

void Graph::setTileMapping(const Tensor &tensor, unsigned ownTile) {
  GraphState &own = Access::state(*this);
  own.check(tensor);
  const unsigned tile = convertVirtualTileToPhysicalTile(ownTile);
  const View &view = Access::view(tensor);
  const bool isPlain =
      view.source->variable && !std::count(view.strides.begin(), view.strides.end(), 0);
  if (isPlain && tensor.numElements() > 0) {
    Variable &variable = *view.source->variable;
    const bool isAll = tensor.numElements() == variable.size;
    takeOver(own, variable, isAll);
    if (isAll)
      variable.claims.clear();
    // The claims must account for all the tiles, or be left out.
    if (isAll || !variable.claims.empty() || variable.tiles.mapped == 0)
      variable.claims.emplace_back(view.suffix, tile);
    if (isAll)
      return variable.tiles.paint(0, variable.size, tile);
  }
  eachRun(tensor, 0, tensor.numElements(), [&](const Run &run) {
    if (!isPlain) {
      takeOver(own, *run.variable, run.size == run.variable->size);
      run.variable->claims.clear();
    }
    run.variable->tiles.paint(run.begin, run.begin + run.size, tile);
  });
}

void Graph::setTileMapping(const Tensor &tensor, const TileToTensorMapping &mapping) {
  const Tensor flat = tensor.flatten();
  size_t count = 0;
  for (const vector<Interval> &intervals : mapping)
    for (const Interval &interval : intervals)
      count += interval.size();
  Variable *const whole = asWhole(tensor);
  if (whole && whole->layout != Layout::Own && count == whole->size) {
    takeOver(Access::state(*this), *whole, true);
    whole->tiles = TileMap();
  }
  for (unsigned tile = 0; tile < mapping.size(); ++tile)
    for (const Interval &interval : mapping[tile])
      setTileMapping(flat.slice(interval), tile);
}

Graph::TileToTensorMapping Graph::getTileMapping(const Tensor &tensor, bool *isComplete) const {
  GraphState &own = Access::state(*this);
  own.check(tensor);
  TileToTensorMapping all(own.target.getNumTiles());
  eachRun(tensor, 0, tensor.numElements(), [&](const Run &run) {
    own.findTiles(*run.variable);
    run.variable->tiles.each(
        run.begin, run.begin + run.size, [&](size_t begin, size_t end, unsigned tile) {
          const size_t first = run.position + begin - run.begin, last = first + end - begin;
          if (!all[tile].empty() && all[tile].back().end() == first)
            all[tile].back() = Interval(all[tile].back().begin(), last);
          else
            all[tile].emplace_back(first, last);
        });
  });
  if (!tiles.empty()) {
    TileToTensorMapping seen;
    for (unsigned tile : tiles)
      seen.push_back(std::move(all[tile]));
    all.swap(seen);
  }
  size_t count = 0;
  for (const vector<Interval> &intervals : all)
    for (const Interval &interval : intervals)
      count += interval.size();
  *isComplete = count == tensor.numElements();
  return all;
}

Graph::TileToTensorMapping Graph::getTileMapping(const Tensor &tensor, bool requireComplete) const {
  bool isComplete;
  TileToTensorMapping mapping = getTileMapping(tensor, &isComplete);
  if (requireComplete && !isComplete)
    fail<invalid_tile_mapping>("bad-value",
                               "some of `" + tensor.getVarStr() +
                                   "` is on no tile of this graph: call `setTileMapping` first");
  return mapping;
}

vector<vector<Interval>> Graph::getSortedContiguousRegions(const Tensor &tensor,
                                                           ArrayRef<Interval> regions,
                                                           bool removeAliases) const {
  vector<Run> runs;
  for (const Interval &region : regions) {
    // This checks its bounds.
    tensor.flatten().slice(region);
    eachRun(tensor, region.begin(), region.end(), [&](const Run &run) { runs.push_back(run); });
  }
  std::stable_sort(runs.begin(), runs.end(), [](const Run &a, const Run &b) {
    return a.variable != b.variable ? a.variable->name < b.variable->name : a.begin < b.begin;
  });
  vector<vector<Interval>> groups;
  Run last{nullptr, 0, 0, 0};
  for (Run run : runs) {
    const size_t end = run.variable == last.variable ? last.begin + last.size : 0;
    const size_t repeats =
        removeAliases && end > run.begin ? std::min(end - run.begin, run.size) : 0;
    run = {run.variable, run.begin + repeats, run.size - repeats, run.position + repeats};
    if (run.size == 0)
      continue;
    if (run.variable != last.variable || run.begin != end)
      groups.emplace_back();
    vector<Interval> &group = groups.back();
    if (!group.empty() && group.back().end() == run.position)
      group.back() = Interval(group.back().begin(), run.position + run.size);
    else
      group.emplace_back(run.position, run.position + run.size);
    last = run;
  }
  return groups;
}

void Graph::reorderToSimplify(Tensor *tensor, ArrayRef<Tensor *> others, bool) const {
  vector<Interval> order;
  for (const auto &group :
       getSortedContiguousRegions(*tensor, {Interval(0, tensor->numElements())}))
    order.insert(order.end(), group.begin(), group.end());
  if (order.size() <= 1)
    return;
  *tensor = concat(tensor->flatten().slices(order));
  for (Tensor *other : others)
    *other = concat(other->flatten().slices(order));
}

DataStream Graph::addHostToDeviceFIFO(StringRef handle, const Type &type, size_t numElements,
                                      ReplicatedStreamMode mode, const OptionFlags &options) {
  auto &streams = Access::state(*this).streams;
  ignore(options, "a stream");
  checkNew(streams, std::make_pair(string(handle), true), "stream", handle);
  streams[{handle, true}] = {type, numElements, mode == ReplicatedStreamMode::BROADCAST};
  DataStream stream;
  stream.name = handle.cloneAsString();
  stream.dtype = type;
  stream.size = numElements;
  stream.mode = mode;
  return stream;
}

DataStream Graph::addDeviceToHostFIFO(StringRef handle, const Type &type, size_t numElements,
                                      const OptionFlags &options) {
  auto &streams = Access::state(*this).streams;
  ignore(options, "a stream");
  checkNew(streams, std::make_pair(string(handle), false), "stream", handle);
  streams[{handle, false}] = {type, numElements, false};
  DataStream stream;
  stream.name = handle.cloneAsString();
  stream.dtype = type;
  stream.size = numElements;
  stream.direction = DataStreamType::DeviceToHostFIFO;
  return stream;
}

RemoteBuffer Graph::addRemoteBuffer(StringRef handle, const Type &type, size_t numElements,
                                    size_t repeats, bool, bool) {
  GraphState &own = Access::state(*this);
  checkNew(own.remoteBuffers, handle, "remote buffer", handle);
  const string table =
      Step().stored(type, {numElements}).number("rows", repeats).number("init", 0).str();
  own.declare("remote_buffer", "{" + quote(handle) + ":" + table + "}");
  RemoteBuffer &buffer = own.remoteBuffers[handle];
  buffer.name = handle.cloneAsString();
  buffer.dtype = type;
  buffer.size = numElements;
  buffer.rows = repeats;
  return buffer;
}

static void expose(GraphState &state, StringRef handle, const Tensor &tensor, bool isWritten) {
  state.check(tensor);
  checkNew(state.hostViews, std::make_pair(string(handle), isWritten), "host handle", handle);
  state.hostViews[{handle, isWritten}] = tensor;
}

void Graph::createHostWrite(StringRef handle, const Tensor &tensor, bool) {
  expose(Access::state(*this), handle, tensor, true);
}
void Graph::createHostRead(StringRef handle, const Tensor &tensor, bool) {
  expose(Access::state(*this), handle, tensor, false);
}

Function Graph::addFunction(const program::Program &body) {
  GraphState &own = Access::state(*this);
  Function function;
  function.graph = own.id;
  function.id = own.functions.size();
  own.functions.push_back(body);
  return function;
}

HostFunction Graph::addHostFunction(StringRef handle, ArrayRef<HostFunctionArgument> inputs,
                                    ArrayRef<HostFunctionArgument> outputs) {
  GraphState &own = Access::state(*this);
  HostFunction function;
  function.graph = own.id;
  function.id = own.hostFunctions.size();
  own.hostFunctions.push_back({handle, inputs.cloneAsVector(), outputs.cloneAsVector()});
  return function;
}

void Graph::serialize(std::ostream &out, SerializationFormat) const {
  vector<Step> variables, sets;
  for (const auto &variable : Access::state(*this).variables)
    variables.push_back(Step()
                            .text("name", variable->name)
                            .text("type", keyOf(variable->type))
                            .json("shape", listOf(variable->shape)));
  for (const VertexSet &set : state->sets)
    sets.push_back(Step().text("name", set.label).number("vertices", set.vertices.size()));
  out << Step().tables("variables", variables).tables("compute_sets", sets).str() << '\n';
}

void Graph::serialize(std::ostream &out, ArrayRef<program::Program>,
                      SerializationFormat format) const {
  serialize(out, format);
}
void Graph::outputComputeGraph(std::ostream &out, ArrayRef<program::Program>) const {
  serialize(out, SerializationFormat::JSON);
}
void Graph::outputVertexGraph(std::ostream &out, ArrayRef<program::Program>) const {
  serialize(out, SerializationFormat::JSON);
}

} // namespace poplar
