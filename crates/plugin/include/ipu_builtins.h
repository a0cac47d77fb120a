#pragma once

#include <ipudef.h>
#include <ipusim/builtins.hpp>
