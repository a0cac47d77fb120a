// Hints for the tile's compiler, where it cannot work out a function's stack. The host needs none.
#pragma once

#define DEF_STACK_USAGE(bytes, function)
#define DEF_FUNC_CALL_PTRS(caller, callees)
