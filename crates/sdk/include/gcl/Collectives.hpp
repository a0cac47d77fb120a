// Of the communication library, only reductions across replicas.
#pragma once

#include <poplar/Graph.hpp>

namespace gcl {

enum class CollectiveOperator {
  ADD,
  MEAN,
  MUL,
  MIN,
  MAX,
  LOGICAL_AND,
  LOGICAL_OR,
  SQUARE_ADD,
  LOCAL
};
enum class CommGroupType { ALL, CONSECUTIVE, ORTHOGONAL };

struct CommGroup {
  CommGroup() = default;
  CommGroup(CommGroupType type, unsigned size) : type(type), replicaGroupSize(size) {}
  CommGroupType type = CommGroupType::ALL;
  unsigned replicaGroupSize = 0;
};

poplar::Tensor allReduceCrossReplica(poplar::Graph &graph, const poplar::Tensor &data,
                                     CollectiveOperator op, poplar::program::Sequence &program,
                                     const poplar::DebugContext & = {},
                                     const poplar::OptionFlags & = {});
poplar::Tensor allReduceCrossReplica(poplar::Graph &graph, const poplar::Tensor &data,
                                     CollectiveOperator op, poplar::program::Sequence &program,
                                     const CommGroup &group, const poplar::DebugContext & = {},
                                     const poplar::OptionFlags & = {});
std::vector<poplar::Tensor>
allReduceCrossReplica(poplar::Graph &graph, const std::vector<poplar::Tensor> &data,
                      CollectiveOperator op, poplar::program::Sequence &program,
                      const CommGroup &group = {}, const poplar::DebugContext & = {},
                      const poplar::OptionFlags & = {});
void allReduceInPlaceCrossReplica(poplar::Graph &graph, const poplar::Tensor &data,
                                  CollectiveOperator op, poplar::program::Sequence &program,
                                  const CommGroup &group = {}, const poplar::DebugContext & = {},
                                  const poplar::OptionFlags & = {});

} // namespace gcl
