// Views with padding. A negative amount cuts elements off.
#pragma once

#include <poplar/Graph.hpp>

namespace popops {

namespace padding {
enum class Type { EDGE, REFLECT };
enum class MappingMethod { NONE, ZERO, EDGE };
} // namespace padding

poplar::Tensor pad(poplar::Graph &graph, const poplar::Tensor &tensor,
                   const std::vector<std::ptrdiff_t> &lower,
                   const std::vector<std::ptrdiff_t> &upper, poplar::detail::Number value = 0,
                   padding::MappingMethod = padding::MappingMethod::ZERO);
poplar::Tensor pad(poplar::Graph &graph, const poplar::Tensor &tensor, std::ptrdiff_t lower,
                   std::ptrdiff_t upper, unsigned dim, poplar::detail::Number value = 0,
                   padding::MappingMethod = padding::MappingMethod::ZERO);
poplar::Tensor pad(const poplar::Tensor &tensor, const std::vector<std::ptrdiff_t> &lower,
                   const std::vector<std::ptrdiff_t> &upper, padding::Type type);
poplar::Tensor pad(const poplar::Tensor &tensor, std::ptrdiff_t lower, std::ptrdiff_t upper,
                   unsigned dim, padding::Type type);

} // namespace popops
