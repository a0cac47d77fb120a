// Linked into every library of a C++ codelet. Its own operations are never counted.
#include <exception>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "runtime.h"

namespace {

// The same as `Call` in src/cpp/library.rs.
struct Call {
  void *host;
  bool (*allowsIndex)(void *host, unsigned long index, unsigned long size, unsigned long tag);
  unsigned short (*narrow)(void *host, float value);
  void (*fail)(void *host, const char *reason);
  unsigned long *counts;
  unsigned worker;
  bool isQuiet;
};

thread_local Call *current;
thread_local jmp_buf *wayOut;

[[noreturn]] void leave() {
  if (!current) {
    __builtin_abort();
  }
  _longjmp(*wayOut, 1);
}

void fail(const char *format, ...) {
  char reason[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  if (current) {
    current->fail(current->host, reason);
  }
}

} // namespace

extern "C" {

bool ipusim_compute(void *vertex, unsigned worker);
#ifdef IPUSIM_COUNTING
void ipusim_take_counts(unsigned long *counts);
#else
static void ipusim_take_counts(unsigned long *) {}
#endif

// Runs one worker. If that fails, the host is told why.
void ipusim_call(Call *call, void *vertex) {
  jmp_buf here;
  current = call;
  wayOut = &here;
  // Static constructors may have left counts on this thread.
  ipusim_take_counts(call->counts);
  if (!_setjmp(here)) {
    try {
      if (!ipusim_compute(vertex, call->worker)) {
        fail("`compute` returned false");
      }
    } catch (const std::exception &error) {
      fail("it threw an exception: %s", error.what());
    } catch (...) {
      fail("it threw an exception");
    }
  }
  ipusim_take_counts(call->counts);
  current = nullptr;
}

void ipusim_stray(unsigned long index, unsigned long size, unsigned long tag) noexcept {
  if (!current || !current->allowsIndex(current->host, index, size, tag)) {
    leave();
  }
}

float ipusim_widen(unsigned short bits) noexcept { return ipusim::widenHalf(bits); }

float ipusim_free_widen(unsigned short bits) noexcept { return ipusim::widenHalf(bits); }

unsigned short ipusim_narrow(float value) noexcept {
  return current ? current->narrow(current->host, value) : ipusim::narrowFloat(value);
}

unsigned short ipusim_free_narrow(float value) noexcept { return ipusim_narrow(value); }

unsigned long ipusim_lanes(char op, int lanes, unsigned long a, unsigned long b) noexcept {
  unsigned long packed = 0;
  for (int shift = 0; shift < 16 * lanes; shift += 16) {
    const float x = ipusim::widenHalf(a >> shift), y = ipusim::widenHalf(b >> shift);
    const float exact = op == '+' ? x + y : op == '-' ? x - y : op == '*' ? x * y : x / y;
    packed |= static_cast<unsigned long>(ipusim_narrow(exact)) << shift;
  }
  return packed;
}

unsigned long ipusim_divide_lanes(int lanes, unsigned long a, unsigned long b) noexcept {
  return ipusim_lanes('/', lanes, a, b);
}

// These two take the place of the C library's, for this library alone.
int printf(const char *format, ...) {
  if (current && current->isQuiet) {
    return 0;
  }
  va_list arguments;
  va_start(arguments, format);
  const int printed = vfprintf(stderr, format, arguments);
  va_end(arguments);
  return printed;
}

[[noreturn]] void __assert_fail(const char *test, const char *file, unsigned line, const char *) {
  const char *slash = __builtin_strrchr(file, '/');
  fail("the assertion `%s` failed at %s:%u", test, slash ? slash + 1 : file, line);
  leave();
}
}
