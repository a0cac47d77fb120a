// Reductions.
#pragma once

#include <poplar/Graph.hpp>
#include <poputil/DebugInfo.hpp>

namespace popops {

enum class Operation { ADD, MUL, MIN, MAX, LOGICAL_AND, LOGICAL_OR, SQUARE_ADD, LOG_ADD };
std::ostream &operator<<(std::ostream &out, const Operation &op);

struct ReduceParams {
  ReduceParams() = default;
  ReduceParams(Operation op, bool update = false) : op(op), update(update) {}
  ReduceParams(Operation op, bool update, const poplar::Tensor &scale)
      : op(op), update(update), useScale(true), scale(scale) {}
  // A scale is a tensor, and must not be taken for `update`.
  ReduceParams(Operation op, float scale, bool update = false) = delete;

  Operation op = Operation::ADD;
  bool update = false, useScale = false;
  poplar::Tensor scale;
};

poplar::Tensor reduce(poplar::Graph &graph, const poplar::Tensor &in,
                      const std::vector<std::size_t> &dims, const ReduceParams &params,
                      poplar::program::Sequence &program, const poplar::DebugContext & = {},
                      const poplar::OptionFlags & = {});
poplar::Tensor reduce(poplar::Graph &graph, const poplar::Tensor &in, const poplar::Type &type,
                      const std::vector<std::size_t> &dims, const ReduceParams &params,
                      poplar::program::Sequence &program, const poplar::DebugContext & = {},
                      const poplar::OptionFlags & = {});
void reduceWithOutput(poplar::Graph &graph, const poplar::Tensor &in, const poplar::Tensor &out,
                      const std::vector<std::size_t> &dims, const ReduceParams &params,
                      poplar::program::Sequence &program, const poplar::DebugContext & = {},
                      const poplar::OptionFlags & = {});

// Reductions that are given the same `sets` share their supersteps, all of which belong to the
// first set.
poplar::Tensor reduce(poplar::Graph &graph, const poplar::Tensor &in,
                      const std::vector<std::size_t> &dims, const ReduceParams &params,
                      std::vector<poplar::ComputeSet> &sets, const poplar::DebugContext & = {},
                      const poplar::OptionFlags & = {});
poplar::Tensor reduce(poplar::Graph &graph, const poplar::Tensor &in, const poplar::Type &type,
                      const std::vector<std::size_t> &dims, const ReduceParams &params,
                      std::vector<poplar::ComputeSet> &sets, const poplar::DebugContext & = {},
                      const poplar::OptionFlags & = {});
void reduceWithOutput(poplar::Graph &graph, const poplar::Tensor &in, const poplar::Tensor &out,
                      const std::vector<std::size_t> &dims, const ReduceParams &params,
                      std::vector<poplar::ComputeSet> &sets, const poplar::DebugContext & = {},
                      const poplar::OptionFlags & = {});

struct SingleReduceOp {
  SingleReduceOp(const poplar::Tensor &in, const std::vector<std::size_t> &dims,
                 const ReduceParams &params, const std::string &debugName = "");
  SingleReduceOp(const poplar::Tensor &in, const std::vector<std::size_t> &dims,
                 const ReduceParams &params, poplar::Type outType,
                 const std::string &debugName = "");

  poplar::Tensor in;
  std::vector<std::size_t> dims;
  ReduceParams params;
  bool useOutType;
  poplar::Type outType;
  std::string debugName;
};

// `outputs` has a tensor for each reduction, or is empty and is given new ones.
void reduceMany(poplar::Graph &graph, const std::vector<SingleReduceOp> &reductions,
                std::vector<poplar::Tensor> &outputs, poplar::program::Sequence &program,
                const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});

} // namespace popops
