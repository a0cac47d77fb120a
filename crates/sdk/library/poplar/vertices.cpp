// The methods of `Graph` for codelets and vertices.
#include "state.hpp"

#include <cmath>
#include <sstream>
#include <unistd.h>

namespace poplar {

using namespace detail;

namespace {

// A field that is resized past this is taken for a mistake: no tile could hold it.
const size_t MOST_ITEMS = 1 << 24;

// A relative path is from the folder that the program is in now, which a later server may not be.
bool addCodelets(GraphState &state, const char *key, const string &value, StringRef flags) {
  char *const folder = getcwd(nullptr, 0);
  const string json =
      Step().text(key, value).text("flags", flags).text("folder", folder ? folder : "").str();
  free(folder);
  for (const auto &declaration : state.declarations)
    if (declaration.second == json)
      return false;
  state.link().server.at({});
  state.declare("codelets", json);
  return true;
}

const Codelet &codeletNamed(GraphState &state, const string &name, SourceLocation where) {
  const auto known = state.codelets.find(name);
  if (known != state.codelets.end())
    return known->second;
  Server &server = state.link().server;
  server.at(where);
  const Json found = server.ask("codelet", quote(name)).json;
  Codelet codelet{name, {}, found["uncounted"].text()};
  found["fields"].eachItem([&](const Json &field) {
    const Type type = field["is_paired"].isTrue() ? LONGLONG
                      : field["type"].isNull()    ? FLOAT
                                                  : typeNamed(field["type"].text());
    codelet.fields.push_back({field["name"].text(), type, field["type"].isNull(),
                              field["is_state"].isTrue(), field["is_scalar"].isTrue(),
                              field["is_list"].isTrue(), field["has_default"].isTrue()});
  });
  return state.codelets[name] = codelet;
}

Vertex &vertexOf(const Graph &graph, VertexRef vertex) {
  Access::state(graph).check(vertex.graph, "vertex");
  return Access::state(graph).vertices[vertex.id];
}

// A field of a vertex, or one item of it.
struct Slot {
  Slot(const Graph &graph, const FieldRef &reference)
      : reference(reference), codelet(*vertexOf(graph, reference.vertex).codelet) {
    const auto found = std::find_if(codelet.fields.begin(), codelet.fields.end(),
                                    [&](const Field &own) { return own.name == reference.name; });
    if (found == codelet.fields.end()) {
      string known;
      for (const Field &own : codelet.fields)
        known += (known.empty() ? "; it has `" : ", `") + own.name + "`";
      fail<unknown_field>("unknown-name",
                          "`" + codelet.name + "` has no field `" + reference.name + "`" + known);
    }
    field = &*found;
    value = &vertexOf(graph, reference.vertex).values[found - codelet.fields.begin()];
    if (reference.hasIndex && !hasItems())
      reject("bad-shape",
             "cannot be indexed: it is neither a list of vectors nor a vector of state");
  }

  bool hasItems() const { return field->isList || (field->isState && !field->isScalar); }

  [[noreturn]] void reject(const char *code, const string &reason) const {
    const string message = "the field `" + field->name + "` of `" + codelet.name + "` " + reason;
    if (code == string("bad-type"))
      fail<type_error>(code, message);
    fail<graph_connection_error>(code, message);
  }

  void resize(size_t size) {
    if (size > MOST_ITEMS)
      reject("limit", "cannot have " + to_string(size) + " items");
    value->whole.clear();
    value->items.resize(value->size = size);
  }

  void set(const string &json, size_t size) {
    if (reference.hasIndex) {
      if (!value->whole.empty())
        refuse("connecting one row of the field `" + field->name + "` after all of them");
      resize(std::max(value->items.size(), reference.index + 1));
      value->items[reference.index] = json;
    } else {
      value->whole = json;
      value->items.clear();
      value->size = size;
    }
  }

  void check(const Graph &graph, const Tensor &tensor) const {
    Access::state(graph).check(tensor);
    if (field->isState)
      reject("bad-type", "is state, so it takes `setInitialValue` and not a tensor");
    const Type type = tensor.elementType();
    if (isPaired(field->type) ? !isPaired(type)
                              : !field->takesAnyType && !areAlike(type, field->type))
      reject("bad-type", "takes " + field->type.toString() + ", not " + describe(tensor));
    if (field->isScalar && tensor.numElements() != 1)
      reject("bad-shape", "takes one element, not " + describe(tensor));
  }

  string number(Number given) const {
    if (isPaired(field->type)) {
      std::uint32_t words[2];
      store(field->type, given, words);
      return to_string(words[0]) + "," + to_string(words[1]);
    }
    if (!field->type.isFloatingPoint() && std::fabs(given.value) > UINT32_MAX)
      warn("the field `" + field->name + "` of `" + codelet.name +
           "` gets only the low 32 bits of its value");
    const double own = converted(field->type, given);
    return field->type == BOOL ? (own ? "true" : "false") : jsonNumber(own);
  }

  const FieldRef &reference;
  const Codelet &codelet;
  const Field *field;
  Vertex::Value *value;
};

} // namespace

FieldRef VertexRef::operator[](StringRef name) const {
  FieldRef field;
  field.vertex = *this;
  field.name = name.cloneAsString();
  return field;
}

FieldRef FieldRef::operator[](size_t place) const {
  if (hasIndex)
    fail<index_error>("bad-shape", "the field `" + name + "` takes only one index");
  FieldRef item = *this;
  item.hasIndex = true;
  item.index = place;
  return item;
}

bool Graph::addCodelets(StringRef path, CodeletFileType, StringRef flags, StringRef) {
  return poplar::addCodelets(Access::state(*this), "path", path, flags);
}
bool Graph::addCodelets(StringRef path, CodeletFileType type, StringRef flags, std::ostream &,
                        StringRef) {
  return addCodelets(path, type, flags);
}
bool Graph::addCodelets(StringRef path, StringRef flags) {
  return addCodelets(path, CodeletFileType::Auto, flags);
}
bool Graph::addCodelets(std::initializer_list<string> paths, StringRef flags, StringRef) {
  return addCodelets(ArrayRef<string>(paths), flags);
}

bool Graph::addCodelets(ArrayRef<string> paths, StringRef flags, StringRef) {
  bool isNew = false;
  for (const string &path : paths)
    isNew |= addCodelets(path, CodeletFileType::Auto, flags);
  return isNew;
}

void Graph::addCodelets(std::stringstream &source, StringRef flags, CodeletFileType type,
                        StringRef) {
  if (type != CodeletFileType::CppSource && type != CodeletFileType::Auto)
    refuse("a stream of codelets that is not C++");
  poplar::addCodelets(Access::state(*this), "source", source.str(), flags);
}

bool Graph::hasCodelet(StringRef name) const {
  try {
    codeletNamed(Access::state(*this), name, {});
    return true;
  } catch (const unknown_vertex_type &) {
    return false;
  }
}

ComputeSet Graph::addComputeSet(const DebugContext &context) {
  GraphState &own = Access::state(*this);
  ComputeSet set;
  set.graph = own.id;
  set.id = own.sets.size();
  own.sets.emplace_back();
  own.sets.back().label = context.getPathName();
  return set;
}

Graph::ConnectionDesc::ConnectionDesc(StringRef field, const Tensor &tensor)
    : field(field), form(Form::One), tensors{tensor} {}
Graph::ConnectionDesc::ConnectionDesc(StringRef field, ArrayRef<Tensor> rows)
    : field(field), form(Form::Rows), tensors(rows.cloneAsVector()) {}
Graph::ConnectionDesc::ConnectionDesc(const ConnectionDesc &) = default;
Graph::ConnectionDesc::~ConnectionDesc() = default;

VertexRef Graph::addVertex(ComputeSet set, StringRef name, ArrayRef<ConnectionDesc> connections,
                           SourceLocation where) {
  VertexSet &members = setOf(*this, set);
  Vertex added;
  added.codelet = &codeletNamed(*state, name, where);
  added.values.resize(added.codelet->fields.size());
  added.where = where;
  VertexRef vertex;
  vertex.graph = state->id;
  vertex.id = state->vertices.size();
  state->vertices.push_back(std::move(added));
  for (const ConnectionDesc &connection : connections) {
    if (connection.form == ConnectionDesc::Form::Number)
      fill(vertex[connection.field], connection.number);
    else if (connection.form == ConnectionDesc::Form::Rows)
      connect(vertex[connection.field], connection.tensors);
    else
      connect(vertex[connection.field], connection.tensors[0]);
  }
  members.vertices.push_back(vertex.id);
  return vertex;
}

void Graph::connect(const FieldRef &field, const Tensor &tensor) {
  Slot slot(*this, field);
  slot.check(*this, tensor);
  if (!slot.field->isList || field.hasIndex) {
    if (!slot.field->isScalar && tensor.rank() > 1)
      slot.reject("bad-shape",
                  "takes a tensor of rank 1, not " + describe(tensor) + ": call `flatten`");
    return slot.set(quote(textOf(tensor)), tensor.numElements());
  }
  if (tensor.rank() != 1 && tensor.rank() != 2)
    slot.reject("bad-shape", "takes a row for each of its items, not " + describe(tensor));
  string rows = textOf(tensor);
  if (isPaired(tensor.elementType()) && tensor.rank() == 2)
    rows += ".reshape(" + listOf(Shape{tensor.dim(0), 2 * tensor.dim(1)}) + ")";
  slot.set(Step().text("rows", rows).str(), tensor.dim(0));
}

void Graph::connect(const FieldRef &field, ArrayRef<Tensor> rows) {
  Slot slot(*this, field);
  if (!slot.field->isList || field.hasIndex)
    slot.reject("bad-shape", "takes one tensor, not a list of them");
  slot.resize(rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    slot.check(*this, rows[row]);
    slot.value->items[row] = quote(textOf(rows[row]));
  }
}

void Graph::fill(const FieldRef &field, Number value) {
  Slot slot(*this, field);
  if (slot.field->isScalar || (slot.field->isState && field.hasIndex))
    slot.set(slot.number(value), 1);
  else if (field.hasIndex || (isPaired(slot.field->type) && !slot.field->isList))
    slot.set("{\"values\":[" + slot.number(value) + "]}", 1);
  else
    slot.reject("bad-shape", "takes a vector, not one number");
}

void Graph::assign(const FieldRef &field, Numbers values) {
  Slot slot(*this, field);
  if (values.size == 1 && (slot.field->isScalar || field.hasIndex))
    return fill(field, values[0]);
  if (!slot.field->isState || slot.field->isScalar || field.hasIndex)
    slot.reject("bad-shape",
                "is no vector of state, so it cannot take " + to_string(values.size) + " numbers");
  slot.resize(values.size);
  for (size_t index = 0; index < values.size; ++index)
    slot.value->items[index] = slot.number(values[index]);
}

void Graph::setFieldSize(const FieldRef &field, size_t size) {
  Slot slot(*this, field);
  // Any other vector takes its size from its tensor.
  if (slot.hasItems() && !field.hasIndex && size != slot.value->size)
    slot.resize(size);
}

size_t Graph::getFieldSize(const FieldRef &field) const {
  if (field.hasIndex)
    refuse("`getFieldSize` of one row of a field");
  return Slot(*this, field).value->size;
}

void Graph::setTileMapping(VertexRef vertex, unsigned tile) {
  vertexOf(*this, vertex).tile = convertVirtualTileToPhysicalTile(tile);
}
void Graph::setPerfEstimate(VertexRef vertex, std::uint64_t cycles, std::uint64_t flops) {
  setPerfEstimate(vertex, VertexPerfEstimate(cycles, flops));
}

void Graph::setPerfEstimate(VertexRef vertex, const VertexPerfEstimate &estimate) {
  vertexOf(*this, vertex).estimate = estimate;
  vertexOf(*this, vertex).hasEstimate = true;
}

VertexPerfEstimate Graph::getPerfEstimate(VertexRef vertex) const {
  if (!vertexOf(*this, vertex).hasEstimate)
    fail<missing_perf_estimate>("bad-value", "the vertex has no estimate");
  return vertexOf(*this, vertex).estimate;
}

size_t Graph::getNumVertices() const { return Access::state(*this).vertices.size(); }

} // namespace poplar
