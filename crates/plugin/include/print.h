// `printf`, which goes to standard error.
#pragma once

#include <stdio.h>
