// a = scaleA × a ± scaleB × b.
#pragma once

#include <poplar/Graph.hpp>

namespace popops {

void scaledAddTo(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                 float scaleB, poplar::program::Sequence &program,
                 const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});
void scaledAddTo(poplar::Graph &graph, const poplar::Tensor &a, float scaleA,
                 const poplar::Tensor &b, float scaleB, poplar::program::Sequence &program,
                 const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});
void scaledAddTo(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                 const poplar::Tensor &scaleB, poplar::program::Sequence &program,
                 const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});
void scaledAddTo(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &scaleA,
                 const poplar::Tensor &b, const poplar::Tensor &scaleB,
                 poplar::program::Sequence &program, const poplar::DebugContext & = {},
                 const poplar::OptionFlags & = {});
void scaledSubtractFrom(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                        float scaleB, poplar::program::Sequence &program,
                        const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});
void scaledSubtractFrom(poplar::Graph &graph, const poplar::Tensor &a, float scaleA,
                        const poplar::Tensor &b, float scaleB, poplar::program::Sequence &program,
                        const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});
void scaledSubtractFrom(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                        const poplar::Tensor &scaleB, poplar::program::Sequence &program,
                        const poplar::DebugContext & = {}, const poplar::OptionFlags & = {});
void scaledSubtractFrom(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &scaleA,
                        const poplar::Tensor &b, const poplar::Tensor &scaleB,
                        poplar::program::Sequence &program, const poplar::DebugContext & = {},
                        const poplar::OptionFlags & = {});

} // namespace popops
