// The `__builtin_ipu_` functions, which need no header of their own with Poplar's compiler.
#pragma once

#include <ipusim/bits.hpp>
#include <ipusim/floats.hpp>
#include <ipusim/registers.hpp>

namespace ipusim {

// Issues a function of lanes, or a `Priced`.
template <typename Instruction, typename Result, typename... Operands,
          typename = decltype(Instruction::cost)>
IPUSIM_INLINE Result execute(Operands... operands) {
  return lanewise<Instruction, Result>(operands...);
}
template <typename Instruction, typename Result, unsigned Price = Instruction::itsPrice,
          typename... Operands>
IPUSIM_INLINE Result execute(Operands... operands) {
  if constexpr (Price == inPlace) {
    return Instruction()(operands...);
  } else {
    return issue<Price, Instruction::isInOrder>(Instruction(), operands...);
  }
}

#define IPUSIM_BUILTIN(name, ...) IPUSIM_DEFINE(__builtin_ipu_##name, __VA_ARGS__)
#define IPUSIM_INTRINSIC IPUSIM_BUILTIN
namespace builtins {
#include <ipusim/instructions.def>
}

} // namespace ipusim

// A source's own function of the same name may still be global.
using namespace ipusim::builtins;
