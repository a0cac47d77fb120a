// The graph: variables, their mappings, vertices, and the ways in and out.
#pragma once

// Programs lean on Poplar's headers to bring these in.
#include <algorithm>
#include <cassert>
#include <functional>
#include <map>
#include <numeric>
#include <ostream>
#include <unordered_map>
#if __cplusplus >= 201703L
#include <optional>
#endif

#include <poplar/Device.hpp>
#include <poplar/Program.hpp>

namespace poplar {

namespace detail {
struct GraphState;
}

enum class VariableMappingMethod { NONE, LINEAR };
enum class CodeletFileType {
  PreprocessedAsmSource,
  AsmSource,
  CSource,
  CppSource,
  IrSource,
  Object,
  Auto
};
enum class SerializationFormat { Binary, JSON };
enum class TensorCloneMethod {
  CREATE_NEW_ORDER,
  PRESERVE_ALIASES,
  PRESERVE_ORDER_AND_ALIASES,
  PRESERVE_ORDER_UNLESS_ALIASES,
  GATHER_AND_PRESERVE_TILE_ORDER_AND_ALIASES,
};

struct replication_factor {
  explicit replication_factor(unsigned value) : value(value) {}
  unsigned value;
};

struct VertexPerfEstimate {
  VertexPerfEstimate(std::uint64_t cycles = 0, std::uint64_t flops = 0)
      : cycles(cycles), flops(flops) {}
  std::uint64_t cycles, flops;
};

class Graph {
public:
  using TileToTensorMapping = std::vector<std::vector<Interval>>;

  struct HostFunctionArgument {
    HostFunctionArgument(Type type, std::size_t numElements)
        : type(type), numElements(numElements) {}
    Type type;
    std::size_t numElements;
  };

  // A field of a new vertex, and what it is connected to.
  class ConnectionDesc {
  public:
    ConnectionDesc(StringRef field, const Tensor &tensor);
    ConnectionDesc(StringRef field, ArrayRef<Tensor> rows);
    template <class T, class = detail::IfNumber<T>>
    ConnectionDesc(StringRef field, T value) : field(field), form(Form::Number), number(value) {}
    ConnectionDesc(const ConnectionDesc &other);
    ~ConnectionDesc();

  private:
    friend Graph;
    std::string field;
    enum class Form { One, Rows, Number } form;
    std::vector<Tensor> tensors;
    detail::Number number = 0;
  };

  Graph();
  Graph(const Target &target, replication_factor replicas = replication_factor(1));
  Graph(const Device &device, replication_factor replicas = replication_factor(1));
  Graph(Graph &&other) noexcept;
  Graph &operator=(Graph &&other) noexcept;
  ~Graph();

  const Target &getTarget() const { return target; }
  unsigned getReplicationFactor() const;
  Graph createVirtualGraph(unsigned numTilesPerIPU);
  Graph createVirtualGraph(unsigned lowerTile, unsigned upperTile);
  Graph createVirtualGraph(const std::vector<unsigned> &perIpuTiles);
  Graph getTopLevelGraph();
  unsigned convertVirtualTileToPhysicalTile(unsigned tile) const;

  // Codelets

  bool addCodelets(StringRef path, CodeletFileType = CodeletFileType::Auto, StringRef flags = "",
                   StringRef targetName = "");
  bool addCodelets(StringRef path, CodeletFileType, StringRef flags, std::ostream &compileOutput,
                   StringRef targetName = "");
  bool addCodelets(StringRef path, StringRef flags);
  bool addCodelets(ArrayRef<std::string> paths, StringRef flags = "", StringRef targetName = "");
  bool addCodelets(std::initializer_list<std::string> paths, StringRef flags = "",
                   StringRef targetName = "");
  void addCodelets(std::stringstream &source, StringRef flags = "",
                   CodeletFileType = CodeletFileType::CppSource, StringRef targetName = "");
  bool hasCodelet(StringRef name) const;

  // Variables

  Tensor addVariable(const Type &type, ArrayRef<std::size_t> shape, const DebugContext & = {});
  Tensor addVariable(const Type &type, ArrayRef<std::size_t> shape, VariableMappingMethod method,
                     const DebugContext & = {});

  template <class T>
  detail::IfNumber<T, Tensor> addConstant(const Type &type, ArrayRef<std::size_t> shape, T value,
                                          const DebugContext &context = {}) {
    return filledConstant(type, shape, value, context);
  }
  template <class T>
  Tensor addConstant(const Type &type, ArrayRef<std::size_t> shape, ArrayRef<T> values,
                     const DebugContext &context = {}) {
    return listedConstant(type, shape, {values.data(), values.size()}, context);
  }
  template <class T>
  Tensor addConstant(const Type &type, ArrayRef<std::size_t> shape, const std::vector<T> &values,
                     const DebugContext &context = {}) {
    return addConstant(type, shape, ArrayRef<T>(values), context);
  }
  template <class T>
  Tensor addConstant(const Type &type, ArrayRef<std::size_t> shape, std::initializer_list<T> values,
                     const DebugContext &context = {}) {
    return values.size() == 1 ? filledConstant(type, shape, *values.begin(), context)
                              : addConstant(type, shape, ArrayRef<T>(values), context);
  }
  template <class = void, class T>
  Tensor addConstant(const Type &type, ArrayRef<std::size_t> shape, const T *values,
                     const DebugContext &context = {}) {
    return listedConstant(type, shape, {values, countOf(shape)}, context);
  }
  Tensor addConstantHalf(const Type &type, ArrayRef<std::size_t> shape, std::uint16_t bits,
                         const DebugContext & = {});
  Tensor addConstantHalf(const Type &type, ArrayRef<std::size_t> shape, const std::uint16_t *bits,
                         const DebugContext & = {});
  Tensor addReplicationIndexConstant(const DebugContext & = {});

  Tensor clone(const Tensor &tensor, const DebugContext & = {},
               TensorCloneMethod = TensorCloneMethod::PRESERVE_ORDER_UNLESS_ALIASES);
  Tensor clone(const Type &type, const Tensor &tensor, const DebugContext & = {},
               TensorCloneMethod = TensorCloneMethod::PRESERVE_ORDER_UNLESS_ALIASES);
  Tensor cloneN(const Tensor &tensor, std::size_t copies, const DebugContext & = {},
                TensorCloneMethod = TensorCloneMethod::PRESERVE_ORDER_UNLESS_ALIASES);

  // Of a tensor, or of a field that is state.
  template <class T, class Place> detail::IfNumber<T> setInitialValue(const Place &place, T value) {
    fill(place, value);
  }
  template <class T, class Place> void setInitialValue(const Place &place, ArrayRef<T> values) {
    assign(place, {values.data(), values.size()});
  }
  template <class T, class Place>
  void setInitialValue(const Place &place, const std::vector<T> &values) {
    assign(place, {values.data(), values.size()});
  }
  template <class T, class Place>
  void setInitialValue(const Place &place, std::initializer_list<T> values) {
    assign(place, {values.begin(), values.size()});
  }
  void setInitialValueHalf(const Tensor &tensor, std::uint16_t bits);
  void setInitialValueHalf(const Tensor &tensor, ArrayRef<std::uint16_t> bits);
  void setInitialValueHalf(const FieldRef &field, std::uint16_t bits);

  // Mappings

  void setTileMapping(const Tensor &tensor, unsigned tile);
  void setTileMapping(const Tensor &tensor, const TileToTensorMapping &mapping);
  void setTileMapping(VertexRef vertex, unsigned tile);
  TileToTensorMapping getTileMapping(const Tensor &tensor, bool requireComplete = true) const;
  TileToTensorMapping getTileMapping(const Tensor &tensor, bool *isComplete) const;
  std::vector<std::vector<Interval>> getSortedContiguousRegions(const Tensor &tensor,
                                                                ArrayRef<Interval> regions,
                                                                bool removeAliases = false) const;
  // Puts the elements of these vectors in the order in which the first is stored.
  void reorderToSimplify(Tensor *tensor, ArrayRef<Tensor *> others,
                         bool requireSimplest = true) const;

  // Vertices

  ComputeSet addComputeSet(const DebugContext & = {});
  VertexRef addVertex(ComputeSet set, StringRef codelet, ArrayRef<ConnectionDesc> connections = {},
                      SourceLocation = SourceLocation::Current());
  void connect(const FieldRef &field, const Tensor &tensor);
  void connect(const FieldRef &field, ArrayRef<Tensor> rows);
  template <class T> detail::IfNumber<T> connect(const FieldRef &field, T value) {
    fill(field, value);
  }
  void setFieldSize(const FieldRef &field, std::size_t size);
  std::size_t getFieldSize(const FieldRef &field) const;
  void setPerfEstimate(VertexRef vertex, std::uint64_t cycles, std::uint64_t flops = 0);
  void setPerfEstimate(VertexRef vertex, const VertexPerfEstimate &estimate);
  void setCycleEstimate(VertexRef vertex, std::uint64_t cycles) { setPerfEstimate(vertex, cycles); }
  VertexPerfEstimate getPerfEstimate(VertexRef vertex) const;
  std::size_t getNumVertices() const;

  // The host

  DataStream addHostToDeviceFIFO(StringRef handle, const Type &type, std::size_t numElements,
                                 ReplicatedStreamMode = ReplicatedStreamMode::REPLICATE,
                                 const OptionFlags & = {});
  DataStream addDeviceToHostFIFO(StringRef handle, const Type &type, std::size_t numElements,
                                 const OptionFlags & = {});
  RemoteBuffer addRemoteBuffer(StringRef handle, const Type &type, std::size_t numElements,
                               std::size_t repeats = 1, bool rearrangeOnHost = false,
                               bool optimiseMemory = false);
  void createHostWrite(StringRef handle, const Tensor &tensor, bool rearrangeOnHost = false);
  void createHostRead(StringRef handle, const Tensor &tensor, bool rearrangeOnHost = false);
  Function addFunction(const program::Program &body);
  HostFunction addHostFunction(StringRef handle, ArrayRef<HostFunctionArgument> inputs,
                               ArrayRef<HostFunctionArgument> outputs);

  // Descriptions for people, which are not in Poplar's formats.

  void serialize(std::ostream &out, SerializationFormat format) const;
  void serialize(std::ostream &out, ArrayRef<program::Program>, SerializationFormat format) const;
  void outputComputeGraph(std::ostream &out, ArrayRef<program::Program> = {}) const;
  void outputVertexGraph(std::ostream &out, ArrayRef<program::Program> = {}) const;

private:
  friend detail::Access;
  static std::size_t countOf(ArrayRef<std::size_t> shape);
  Tensor filledConstant(const Type &, ArrayRef<std::size_t>, detail::Number, const DebugContext &);
  Tensor listedConstant(const Type &, ArrayRef<std::size_t>, detail::Numbers, const DebugContext &);
  void fill(const Tensor &tensor, detail::Number value);
  void fill(const FieldRef &field, detail::Number value);
  void assign(const Tensor &tensor, detail::Numbers values);
  void assign(const FieldRef &field, detail::Numbers values);

  std::shared_ptr<detail::GraphState> state;
  Target target;
  // What the top-level graph calls each tile of a virtual one.
  std::vector<unsigned> tiles;
};

// Times `program`, between two syncs. The result is two words, the low one first.
Tensor cycleCount(Graph &graph, program::Sequence &program, unsigned tile, SyncType sync,
                  const DebugContext & = {});
Tensor cycleCount(Graph &graph, program::Sequence &program, unsigned tile,
                  const DebugContext & = {});
Tensor cycleStamp(Graph &graph, program::Sequence &program, unsigned tile,
                  SyncType sync = SyncType::INTERNAL, const DebugContext & = {});
std::vector<Tensor> cycleStamp(Graph &graph, program::Sequence &program,
                               const std::vector<unsigned> &tiles,
                               SyncType sync = SyncType::INTERNAL, const DebugContext & = {});

struct FloatingPointBehaviour {
  FloatingPointBehaviour() = default;
  FloatingPointBehaviour(bool inv, bool div0, bool oflo, bool esr, bool nanoo)
      : inv(inv), div0(div0), oflo(oflo), esr(esr), nanoo(nanoo) {}
  // Three traps, stochastic rounding, and NaN for a half that overflows.
  bool inv = true, div0 = true, oflo = true, esr = true, nanoo = true;
};

void setFloatingPointBehaviour(Graph &graph, program::Sequence &program,
                               const FloatingPointBehaviour &behaviour, const DebugContext & = {});
void setStochasticRounding(Graph &graph, program::Sequence &program, bool isOn,
                           const DebugContext & = {});

} // namespace poplar
