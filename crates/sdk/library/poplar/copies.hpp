// Copies that follow each other, which Poplar does in one exchange.
#pragma once

#include "state.hpp"

namespace poplar {
namespace detail {

// A `copy` step reads all before it writes, so any copy may join that uses nothing that is written.
class CopyBatch {
public:
  bool canTake(const Node &copy);
  void add(const Node &copy);
  // A step for each stretch of copies of one type. The batch is then empty.
  vector<Step> take();

private:
  bool isWritten(const Tensor &tensor);

  vector<const Node *> copies;
  std::set<Variable *> targets;
  // The elements that the first `listed` copies write. They are listed only when that matters.
  std::map<Variable *, TileMap> written;
  size_t listed = 0;
};

} // namespace detail
} // namespace poplar
