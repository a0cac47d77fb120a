// Losses, and the extremes of rows. Outputs are [batch, classes].
#pragma once

#include <poplar/Graph.hpp>

namespace popnn {

enum LossType { SUM_SQUARED_LOSS, CROSS_ENTROPY_LOSS };

poplar::program::Program calcLoss(poplar::Graph &graph, const poplar::Tensor &outputs,
                                  const poplar::Tensor &labels, const poplar::Tensor &loss,
                                  const poplar::Tensor &deltas, LossType type,
                                  const poplar::DebugContext & = {});
// The outputs are probabilities times `outputScaling`.
poplar::program::Program calcLoss(poplar::Graph &graph, const poplar::Tensor &outputs,
                                  const poplar::Tensor &labels, const poplar::Tensor &loss,
                                  const poplar::Tensor &deltas, const poplar::Tensor &deltasScale,
                                  const poplar::Tensor &outputScaling, LossType type,
                                  const poplar::DebugContext & = {});
// These add to `numCorrect`.
poplar::program::Program calcLoss(poplar::Graph &graph, const poplar::Tensor &outputs,
                                  const poplar::Tensor &labels, const poplar::Tensor &loss,
                                  const poplar::Tensor &deltas, const poplar::Tensor &deltasScale,
                                  const poplar::Tensor &outputScaling,
                                  const poplar::Tensor &numCorrect, LossType type,
                                  const poplar::DebugContext & = {});
poplar::program::Program calcLoss(poplar::Graph &graph, const poplar::Tensor &outputs,
                                  const poplar::Tensor &labels, const poplar::Tensor &loss,
                                  const poplar::Tensor &deltas, const poplar::Tensor &numCorrect,
                                  LossType type, const poplar::DebugContext & = {});
poplar::program::Program calcAccuracy(poplar::Graph &graph, const poplar::Tensor &outputs,
                                      const poplar::Tensor &labels,
                                      const poplar::Tensor &numCorrect,
                                      const poplar::DebugContext & = {});

poplar::Tensor argMax(poplar::Graph &graph, const poplar::Tensor &rows,
                      poplar::program::Sequence &program, const poplar::DebugContext & = {});
poplar::Tensor argMin(poplar::Graph &graph, const poplar::Tensor &rows,
                      poplar::program::Sequence &program, const poplar::DebugContext & = {});
std::pair<poplar::Tensor, poplar::Tensor> maxAndArgMax(poplar::Graph &graph,
                                                       const poplar::Tensor &rows,
                                                       poplar::program::Sequence &program,
                                                       const poplar::DebugContext & = {});
std::pair<poplar::Tensor, poplar::Tensor> minAndArgMin(poplar::Graph &graph,
                                                       const poplar::Tensor &rows,
                                                       poplar::program::Sequence &program,
                                                       const poplar::DebugContext & = {});
poplar::Tensor topK(poplar::Graph &graph, const poplar::Tensor &rows, poplar::Tensor &indices,
                    unsigned k, bool sort, poplar::program::Sequence &program,
                    const poplar::DebugContext & = {});

} // namespace popnn
