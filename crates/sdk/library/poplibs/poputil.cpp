// poputil: mappings, splits and broadcasts, none of which needs the server.
#include "../poplar/state.hpp"

#include <poputil/Broadcast.hpp>
#include <poputil/TileMapping.hpp>
#include <poputil/Util.hpp>

using namespace poplar;
using namespace poplar::detail;

namespace poputil {
namespace {

using Mapping = Graph::TileToTensorMapping;

// The least that a linear mapping puts on a tile.
const unsigned LEAST_BYTES = 128;

size_t ceilDiv(size_t a, size_t b) { return (a + b - 1) / b; }

// Where each part of a split ends.
Shape partEnds(size_t total, size_t grain, size_t maxParts, size_t least, size_t most) {
  if (grain == 0 || maxParts == 0 || most < grain)
    fail<poplibs_error>(
        "bad-value",
        "a split needs at least one part, and a grain from 1 to the largest part's size");
  if (total == 0)
    return {};
  const size_t grains = ceilDiv(total, grain);
  const size_t worthwhile =
      least == 0 ? grains : std::max<size_t>(1, grains / ceilDiv(least, grain));
  const size_t largest =
      std::max(std::min(ceilDiv(grains, maxParts), most / grain), ceilDiv(grains, worthwhile));
  Shape ends(ceilDiv(grains, largest));
  for (size_t part = 0; part < ends.size(); ++part)
    ends[part] = std::min(total, (part + 1) * grains / ends.size() * grain);
  return ends;
}

unsigned leastPerTile(const Tensor &tensor) { return LEAST_BYTES / sizeOf(tensor.elementType()); }

bool broadcastShape(const Shape &a, const Shape &b, Shape &both) {
  const Shape &shorter = a.size() < b.size() ? a : b;
  both = a.size() < b.size() ? b : a;
  for (size_t back = 1; back <= shorter.size(); ++back) {
    size_t &size = both[both.size() - back];
    const size_t other = shorter[shorter.size() - back];
    if (size != other && size != 1 && other != 1)
      return false;
    size = size == 1 ? other : size;
  }
  return true;
}

Tensor withRank(const Tensor &tensor, size_t rank) {
  return rank > tensor.rank() ? tensor.expand(Shape(rank - tensor.rank(), 0)) : tensor;
}

} // namespace

Mapping calcLinearTileMapping(const Target &target, const Shape &shape, unsigned least,
                              unsigned grain, unsigned offset, bool ascending) {
  const size_t tiles = target.getNumTiles();
  const Shape ends = partEnds(product(shape), grain, tiles, least, SIZE_MAX);
  Mapping mapping(offset == 0 && ascending ? ends.size() : tiles);
  for (size_t part = 0; part < ends.size(); ++part) {
    const size_t tile = (part + offset) % tiles;
    mapping[ascending ? tile : tiles - 1 - tile].emplace_back(part ? ends[part - 1] : 0,
                                                              ends[part]);
  }
  return mapping;
}

Mapping calcLinearTileMapping(const Graph &graph, const Shape &shape, unsigned least,
                              unsigned grain, unsigned offset, bool ascending) {
  return calcLinearTileMapping(graph.getTarget(), shape, least, grain, offset, ascending);
}

Mapping calcLinearTileMapping(const Graph &graph, const Tensor &tensor, unsigned offset,
                              bool ascending) {
  return calcLinearTileMapping(graph, tensor.shape(), leastPerTile(tensor),
                               graph.getTarget().getVectorWidth(tensor.elementType()), offset,
                               ascending);
}

void mapTensorLinearly(Graph &graph, const Tensor &tensor) {
  mapTensorLinearlyWithOffset(graph, tensor, 0);
}
void mapTensorLinearly(Graph &graph, const Tensor &tensor, unsigned least, unsigned grain) {
  mapTensorLinearlyWithOffset(graph, tensor, least, grain, 0);
}
void mapTensorLinearlyWithOffset(Graph &graph, const Tensor &tensor, unsigned offset,
                                 bool ascending) {
  graph.setTileMapping(tensor, calcLinearTileMapping(graph, tensor, offset, ascending));
}
void mapTensorLinearlyWithOffset(Graph &graph, const Tensor &tensor, unsigned least, unsigned grain,
                                 unsigned offset, bool ascending) {
  graph.setTileMapping(
      tensor, calcLinearTileMapping(graph, tensor.shape(), least, grain, offset, ascending));
}

unsigned getTileImbalance(const Mapping &mapping, unsigned least, unsigned grain) {
  size_t fullest = 0;
  for (const vector<Interval> &intervals : mapping)
    fullest = std::max(fullest, intervalSequenceNumElements({intervals}));
  const size_t even =
      mapping.empty() ? 0 : ceilDiv(intervalSequenceNumElements(mapping), mapping.size());
  return fullest - std::min(fullest, std::max<size_t>({even, least, grain}));
}

unsigned getTileImbalance(const Graph &graph, const Tensor &tensor, unsigned least,
                          unsigned grain) {
  return getTileImbalance(graph.getTileMapping(tensor), least, grain);
}

Tensor cloneToGraph(Graph &from, Graph &to, const Tensor &tensor, const DebugContext &context,
                    TensorCloneMethod) {
  const Tensor copy = to.addVariable(tensor.elementType(), tensor.shape(),
                                     named(context, tensor.getVarStr() + "_clone"));
  to.setTileMapping(copy, from.getTileMapping(tensor));
  return copy;
}

Tensor cloneToIpu(Graph &graph, const Tensor &tensor, unsigned ipu, const DebugContext &context,
                  TensorCloneMethod) {
  const Mapping mapping = graph.getTileMapping(tensor);
  const Tensor copy = graph.addVariable(tensor.elementType(), tensor.shape(),
                                        named(context, tensor.getVarStr() + "_clone"));
  const unsigned each = graph.getTarget().getTilesPerIPU();
  for (unsigned tile = 0; tile < mapping.size(); ++tile)
    for (const Interval &interval : mapping[tile])
      graph.setTileMapping(copy.flatten().slice(interval), ipu * each + tile % each);
  return copy;
}

Tensor createIpuCopy(Graph &graph, const Tensor &tensor, unsigned ipu, Tensor &copyFrom,
                     Tensor &copyTo, const DebugContext &context, TensorCloneMethod method) {
  const Tensor copy = cloneToIpu(graph, tensor, ipu, context, method);
  copyFrom = tensor.flatten();
  copyTo = copy.flatten();
  return copy;
}

Tensor copyToIpu(Graph &graph, const Tensor &tensor, program::Sequence &program, unsigned ipu,
                 const DebugContext &context, TensorCloneMethod method) {
  const Tensor copy = cloneToIpu(graph, tensor, ipu, context, method);
  program.add(program::Copy(tensor, copy, false, context));
  return copy;
}

Tensor createBroadcastOperand(Graph &graph, const Tensor &full, const Type &type, unsigned dim,
                              bool, const DebugContext &context) {
  return derived(graph, type, {full.dim(dim)},
                 Step().tensor("broadcast_of", full).number("dim", dim), context);
}

void mergeAdjacentRegions(vector<Interval> &regions) {
  std::sort(regions.begin(), regions.end());
  vector<Interval> merged;
  for (const Interval &region : regions) {
    if (!merged.empty() && merged.back().end() == region.begin())
      merged.back() = Interval(merged.back().begin(), region.end());
    else
      merged.push_back(region);
  }
  regions.swap(merged);
}

void mergeAdjacentRegions(Mapping &mapping) {
  for (vector<Interval> &regions : mapping)
    mergeAdjacentRegions(regions);
}

vector<Interval> flattenIntervals(const Mapping &intervals) {
  vector<Interval> all;
  for (const vector<Interval> &some : intervals)
    all.insert(all.end(), some.begin(), some.end());
  return all;
}

size_t intervalSequenceNumElements(const Mapping &intervals) {
  size_t count = 0;
  for (const Interval &interval : flattenIntervals(intervals))
    count += interval.size();
  return count;
}

vector<Mapping> splitRegions(const Mapping &regions, unsigned grain, unsigned maxParts,
                             unsigned least, unsigned most, unsigned longest) {
  const Shape ends = partEnds(intervalSequenceNumElements(regions), grain, maxParts, least, most);
  const size_t limit = std::max(longest / grain, 1u) * size_t(grain);
  vector<Mapping> parts(ends.size());
  size_t part = 0, done = 0;
  for (const vector<Interval> &region : regions) {
    // What the piece that is being filled can still take.
    size_t room = 0;
    for (const Interval &interval : region) {
      for (size_t begin = interval.begin(); begin < interval.end();) {
        if (room == 0) {
          part += done == ends[part];
          room = std::min(limit, ends[part] - done);
          parts[part].emplace_back();
        }
        const size_t size = std::min(room, interval.end() - begin);
        parts[part].back().emplace_back(begin, begin + size);
        begin += size, done += size, room -= size;
      }
    }
  }
  return parts;
}

Mapping splitRegions(const vector<Interval> &regions, unsigned grain, unsigned maxParts,
                     unsigned least, unsigned most, unsigned longest) {
  Mapping singles, parts;
  for (const Interval &region : regions)
    singles.push_back({region});
  for (const Mapping &part : splitRegions(singles, grain, maxParts, least, most, longest))
    parts.push_back(flattenIntervals(part));
  return parts;
}

Mapping splitRegionsBetweenWorkers(const Target &target, const vector<Interval> &regions,
                                   unsigned grain, unsigned least, unsigned most,
                                   unsigned longest) {
  return splitRegions(regions, grain, target.getNumWorkerContexts(), least, most, longest);
}

vector<Mapping> splitRegionsBetweenWorkers(const Target &target, const Mapping &regions,
                                           unsigned grain, unsigned least, unsigned most,
                                           unsigned longest) {
  return splitRegions(regions, grain, target.getNumWorkerContexts(), least, most, longest);
}

Tensor duplicate(Graph &graph, const Tensor &tensor, program::Sequence &program,
                 const DebugContext &context, TensorCloneMethod method) {
  const Tensor copy = graph.clone(tensor, context, method);
  program.add(program::Copy(tensor, copy, false, context));
  return copy;
}

Tensor cloneN(Graph &graph, const Tensor &tensor, unsigned copies, const DebugContext &context,
              TensorCloneMethod method) {
  return graph.cloneN(tensor, copies, context, method);
}

double castToDeviceHalfValue(const Target &, double value) { return converted(HALF, value); }

void expandToMatchRanks(Tensor &a, Tensor &b) {
  a = withRank(a, b.rank());
  b = withRank(b, a.rank());
}

void broadcastToMatch(Tensor &a, const Shape &shape) {
  Shape both;
  if (!broadcastShape(a.shape(), shape, both))
    fail<poplibs_error>("bad-shape",
                        "cannot broadcast " + listOf(a.shape()) + " with " + listOf(shape));
  a = withRank(a, both.size());
  for (unsigned dim = 0; dim < both.size(); ++dim)
    a = a.dim(dim) == both[dim] ? a : a.broadcast(both[dim], dim);
}

void broadcastToMatch(Tensor &a, Tensor &b) {
  broadcastToMatch(a, b.shape());
  broadcastToMatch(b, a.shape());
}

void broadcastToMatch(Tensor &a, Tensor &b, Tensor &c) {
  broadcastToMatch(a, b);
  broadcastToMatch(a, c);
  broadcastToMatch(a, b);
}

bool canBroadcastToMatch(const Tensor &a, const Tensor &b) {
  Shape both;
  return broadcastShape(a.shape(), b.shape(), both);
}

} // namespace poputil
