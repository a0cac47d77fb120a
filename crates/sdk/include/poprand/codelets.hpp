// The library's codelets are built in, so there is nothing to add.
#pragma once

#include <poplar/Graph.hpp>

namespace poprand {

inline void addCodelets(poplar::Graph &) {}

} // namespace poprand
