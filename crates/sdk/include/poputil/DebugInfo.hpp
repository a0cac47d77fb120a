// Of the debug information of an op, only the name is kept.
#pragma once

#include <poplar/Graph.hpp>

namespace poputil {

#define DI_ARGS(...)                                                                               \
  {}

template <class T> poplar::ProfileValue toProfileValue(const T &) { return {}; }

struct OpDebugInfo : poplar::DebugInfo {
  struct Argument {
    Argument(poplar::StringRef, const poplar::ProfileValue &) {}
  };
  using Arguments = std::initializer_list<Argument>;

  OpDebugInfo(const poplar::DebugContext &context, const std::string &api = "")
      : DebugInfo(context, api) {}
};

struct PoplibsOpDebugInfo : OpDebugInfo {
  PoplibsOpDebugInfo(const poplar::DebugContext &context, Arguments = {},
                     const std::string &api = "")
      : OpDebugInfo(context, api) {}
  void addOutput(const poplar::Tensor &) {}
  void addOutputs(Arguments) {}
};

} // namespace poputil
