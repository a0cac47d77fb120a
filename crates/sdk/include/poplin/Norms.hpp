// The parts of a normalisation. Activations are [batch, channels, ...].
#pragma once

#include <poplar/Graph.hpp>

namespace poplin {

poplar::Tensor createNormGamma(poplar::Graph &graph, const poplar::Tensor &acts,
                               const poplar::DebugContext & = {});
poplar::Tensor createNormGamma(poplar::Graph &graph, const poplar::Tensor &acts,
                               const poplar::Type &type, const poplar::DebugContext & = {});
poplar::Tensor createNormBeta(poplar::Graph &graph, const poplar::Tensor &acts,
                              const poplar::DebugContext & = {});
poplar::Tensor createNormBeta(poplar::Graph &graph, const poplar::Tensor &acts,
                              const poplar::Type &type, const poplar::DebugContext & = {});
std::pair<poplar::Tensor, poplar::Tensor> createNormParams(poplar::Graph &graph,
                                                           const poplar::Tensor &acts,
                                                           const poplar::DebugContext & = {});

// The mean, and the inverse of the standard deviation.
std::pair<poplar::Tensor, poplar::Tensor>
normStatistics(poplar::Graph &graph, const poplar::Tensor &acts, float eps,
               poplar::program::Sequence &program, bool unbiased, bool stable = false,
               const poplar::Type &partials = poplar::FLOAT, const poplar::DebugContext & = {});
poplar::Tensor normWhiten(poplar::Graph &graph, const poplar::Tensor &acts,
                          const poplar::Tensor &mean, const poplar::Tensor &invStdDev,
                          poplar::program::Sequence &program, const poplar::DebugContext & = {});
poplar::Tensor normalise(poplar::Graph &graph, const poplar::Tensor &whitened,
                         const poplar::Tensor &gamma, const poplar::Tensor &beta,
                         poplar::program::Sequence &program, const poplar::DebugContext & = {});
std::pair<poplar::Tensor, poplar::Tensor>
normParamGradients(poplar::Graph &graph, const poplar::Tensor &whitened,
                   const poplar::Tensor &gradsIn, poplar::program::Sequence &program,
                   const poplar::Type &partials = poplar::FLOAT, const poplar::DebugContext & = {});
poplar::Tensor normGradients(poplar::Graph &graph, const poplar::Tensor &gradsIn,
                             const poplar::Tensor &gamma, poplar::program::Sequence &program,
                             const poplar::DebugContext & = {});
poplar::Tensor normStatisticsGradients(poplar::Graph &graph, const poplar::Tensor &whitened,
                                       const poplar::Tensor &gradsIn,
                                       const poplar::Tensor &invStdDev,
                                       poplar::program::Sequence &program,
                                       const poplar::Type &partials = poplar::FLOAT,
                                       const poplar::DebugContext & = {});

// Sums each of its inputs over every `groupSize` replicas.
using DistributedNormReduceCallback = std::function<std::vector<poplar::Tensor>(
    poplar::Graph &graph, const std::vector<poplar::Tensor> &inputs,
    poplar::program::Sequence &program, unsigned groupSize, const poplar::DebugContext &,
    const poplar::OptionFlags &)>;

// `normSize` is the batch that shares statistics.
std::pair<poplar::Tensor, poplar::Tensor> distributedNormStatistics(
    poplar::Graph &graph, const poplar::Tensor &acts, float eps, poplar::program::Sequence &program,
    bool unbiased, DistributedNormReduceCallback sum, unsigned normSize, bool stable = false,
    const poplar::Type &partials = poplar::FLOAT, const poplar::DebugContext & = {});
poplar::Tensor distributedNormStatisticsGradients(
    poplar::Graph &graph, const poplar::Tensor &whitened, const poplar::Tensor &gradsIn,
    const poplar::Tensor &invStdDev, poplar::program::Sequence &program,
    DistributedNormReduceCallback sum, unsigned normSize,
    const poplar::Type &partials = poplar::FLOAT, const poplar::DebugContext & = {});

} // namespace poplin
