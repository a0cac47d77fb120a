// Batch normalisation.
#pragma once

#include <poplin/Norms.hpp>

namespace popnn {

using poplin::createNormBeta;
using poplin::createNormGamma;
using poplin::createNormParams;

namespace bn {

std::pair<poplar::Tensor, poplar::Tensor>
batchNormStatistics(poplar::Graph &graph, const poplar::Tensor &acts, float eps,
                    poplar::program::Sequence &program, bool unbiased, bool stable = false,
                    const poplar::Type &partials = poplar::FLOAT, const poplar::DebugContext & = {},
                    const poplar::OptionFlags & = {});
poplar::Tensor batchNormWhiten(poplar::Graph &graph, const poplar::Tensor &acts,
                               const poplar::Tensor &mean, const poplar::Tensor &invStdDev,
                               poplar::program::Sequence &program,
                               const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});
// The result, and the whitened activations.
std::pair<poplar::Tensor, poplar::Tensor>
batchNormalise(poplar::Graph &graph, const poplar::Tensor &acts, const poplar::Tensor &gamma,
               const poplar::Tensor &beta, const poplar::Tensor &mean,
               const poplar::Tensor &invStdDev, poplar::program::Sequence &program,
               const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});
poplar::Tensor batchNormalise(poplar::Graph &graph, const poplar::Tensor &acts,
                              const poplar::Tensor &multiplicand, const poplar::Tensor &addend,
                              poplar::program::Sequence &program, const poplar::DebugContext & = {},
                              const poplar::OptionFlags & = {});
std::pair<poplar::Tensor, poplar::Tensor>
batchNormParamGradients(poplar::Graph &graph, const poplar::Tensor &whitened,
                        const poplar::Tensor &gradsIn, poplar::program::Sequence &program,
                        const poplar::Type &partials = poplar::FLOAT,
                        const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});
poplar::Tensor batchNormGradients(poplar::Graph &graph, const poplar::Tensor &whitened,
                                  const poplar::Tensor &gradsIn, const poplar::Tensor &invStdDev,
                                  const poplar::Tensor &gamma, poplar::program::Sequence &program,
                                  const poplar::Type &partials = poplar::FLOAT,
                                  const poplar::DebugContext & = {},
                                  const poplar::OptionFlags & = {});

} // namespace bn

} // namespace popnn
