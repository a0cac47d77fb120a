// Handles to what a graph holds besides tensors.
#pragma once

#include <poplar/Type.hpp>

namespace poplar {

namespace detail {
struct Access;

// A place in one of a graph's lists. No graph has the number 0.
struct Handle {
  unsigned getId() const { return id; }
  unsigned graph = 0, id = 0;
};
} // namespace detail

struct ComputeSet : detail::Handle {};
struct Function : detail::Handle {};
struct HostFunction : detail::Handle {};

struct FieldRef;

struct VertexRef : detail::Handle {
  FieldRef operator[](StringRef field) const;
};

struct FieldRef {
  FieldRef operator[](std::size_t index) const;
  bool isIndexed() const { return hasIndex; }
  std::size_t getIndex() const { return index; }

  VertexRef vertex;
  std::string name;
  bool hasIndex = false;
  std::size_t index = 0;
};

enum class ReplicatedStreamMode { REPLICATE, BROADCAST };
enum class DataStreamType { HostToDeviceFIFO, DeviceToHostFIFO };

class DataStream {
public:
  const std::string &handle() const { return name; }
  std::size_t numElements() const { return size; }
  Type elementType() const { return dtype; }
  DataStreamType type() const { return direction; }
  ReplicatedStreamMode replicatedMode() const { return mode; }

private:
  friend class Graph;
  std::string name;
  std::size_t size = 0;
  Type dtype;
  DataStreamType direction = DataStreamType::HostToDeviceFIFO;
  ReplicatedStreamMode mode = ReplicatedStreamMode::REPLICATE;
};

class RemoteBuffer {
public:
  const std::string &handle() const { return name; }
  std::size_t numElements() const { return size; }
  std::size_t getRepeats() const { return rows; }
  Type elementType() const { return dtype; }

private:
  friend class Graph;
  std::string name;
  std::size_t size = 0, rows = 0;
  Type dtype;
};

} // namespace poplar
