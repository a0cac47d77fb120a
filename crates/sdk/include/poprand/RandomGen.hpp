// Random numbers. A seed is two words, and gives the same values each time, but not a device's.
#pragma once

#include <poplar/Graph.hpp>

namespace poprand {

// The result is laid out as `like` is.
poplar::Tensor uniform(poplar::Graph &graph, const poplar::Tensor *seed, std::uint32_t modifier,
                       const poplar::Tensor &like, const poplar::Type &type, double low,
                       double high, poplar::program::Sequence &program,
                       const poplar::DebugContext & = {});
poplar::Tensor normal(poplar::Graph &graph, const poplar::Tensor *seed, std::uint32_t modifier,
                      const poplar::Tensor &like, const poplar::Type &type, double mean,
                      double stdDev, poplar::program::Sequence &program,
                      const poplar::DebugContext & = {});
poplar::Tensor truncatedNormal(poplar::Graph &graph, const poplar::Tensor *seed,
                               std::uint32_t modifier, const poplar::Tensor &like,
                               const poplar::Type &type, double mean, double stdDev, double alpha,
                               poplar::program::Sequence &program,
                               const poplar::DebugContext & = {});
poplar::Tensor bernoulli(poplar::Graph &graph, const poplar::Tensor *seed, std::uint32_t modifier,
                         const poplar::Tensor &like, const poplar::Type &type, double probability,
                         poplar::program::Sequence &program, const poplar::DebugContext & = {});
poplar::Tensor dropout(poplar::Graph &graph, const poplar::Tensor *seed, std::uint32_t modifier,
                       const poplar::Tensor &input, const poplar::Tensor &like,
                       double keepProbability, double scale, poplar::program::Sequence &program,
                       const poplar::DebugContext & = {});

// Seeds the calls that have no seed of their own.
void setSeed(poplar::Graph &graph, const poplar::Tensor &seed, std::uint32_t modifier,
             poplar::program::Sequence &program, const poplar::DebugContext & = {});

} // namespace poprand
