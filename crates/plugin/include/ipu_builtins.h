// The `__builtin_ipu_` functions have no host versions: sources guard them with `__IPU__`.
#pragma once

#include <ipudef.h>
