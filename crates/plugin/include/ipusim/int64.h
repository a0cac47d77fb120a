// Makes `int64_t` and `uint64_t` the `long long`s that they are on a tile. It must come first.
#pragma once

#if __has_include(<bits/types.h>)
#include <bits/types.h>
typedef long long ipusim_int64;
typedef unsigned long long ipusim_uint64;
// What glibc makes them from.
#define __int64_t ipusim_int64
#define __uint64_t ipusim_uint64
#endif
