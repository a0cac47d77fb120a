// Linked into every library of C++ codelets. Its own operations are never counted.
#include <exception>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "runtime.h"

namespace {

using ipusim::Word;

// The same as `Services` in src/cpp/call.rs. `place` is an address that a call will return to.
struct Services {
  bool (*allowsIndex)(void *host, Word index, Word size, Word tag, void *place);
  void (*misaligned)(void *host, Word address, Word bytes, void *place);
  void (*fail)(void *host, const char *reason, bool isUnsupported);
  unsigned short (*narrow)(void *host, float value);
  float (*widenQuarter)(unsigned bits, unsigned metadata);
  unsigned (*narrowQuarter)(void *host, float value, unsigned metadata);
  ipusim::Registers *(*registers)(void *host);
  Word (*clock)(void *host);
  void (*takeTurn)(void *host, unsigned kind, unsigned later);
};

// The same as `Call` there.
struct Call {
  const Services *services;
  void *host;
  bool (*compute)(void *vertex, unsigned worker);
  void *vertex;
  Word *counters;
  Word passes;
  unsigned worker;
  bool isQuiet;
  bool takesTurns;
  bool isLenient, returnedFalse;
};

struct Running {
  Call *call;
  Word nextTurn;
  jmp_buf wayOut;
};

thread_local Running *running;

[[noreturn]] void leave() {
  if (!running) {
    __builtin_abort();
  }
  _longjmp(running->wayOut, 1);
}

void fail(const char *format, ...) {
  char reason[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  if (running) {
    running->call->services->fail(running->call->host, reason, false);
  }
}

Call &call() {
  if (!running) {
    __builtin_abort();
  }
  return *running->call;
}

// The same as `Meeting` in src/cpp/crew.rs.
enum : unsigned { isRead, isWrite, isUpdate, isPlain, isBlock };

void takeTurn(unsigned kind, unsigned later) {
  Running *const own = running;
  if (!own || !own->call->takesTurns) {
    return;
  }
  // Workers keep step at first, when they set up their flags, and ever more loosely after that.
  if (kind >= isPlain) {
    if (++own->call->passes < own->nextTurn) {
      return;
    }
    own->nextTurn = own->call->passes + own->call->passes / 16;
  }
  own->call->services->takeTurn(own->call->host, kind, later);
  running = own;
}

void misaligned(Word address, Word bytes, void *place) {
  call().services->misaligned(call().host, address, bytes, place);
  if (!call().isLenient) {
    leave();
  }
}

} // namespace

extern "C" {

// Runs one worker. If that fails, the host is told why.
[[gnu::visibility("default")]] void ipusim_call(Call *call) {
  Running own;
  own.call = call;
  own.nextTurn = 0;
  running = &own;
  if (!_setjmp(own.wayOut)) {
    try {
      call->returnedFalse = !call->compute(call->vertex, call->worker);
      if (call->returnedFalse && !call->isLenient) {
        fail("`compute` returned false");
      }
    } catch (const std::exception &error) {
      fail("it threw an exception: %s", error.what());
    } catch (...) {
      fail("it threw an exception");
    }
  }
  running = nullptr;
}

void ipusim_stray(Word index, Word size, Word tag) noexcept {
  if (!call().services->allowsIndex(call().host, index, size, tag, __builtin_return_address(0))) {
    leave();
  }
}

void ipusim_unsupported(const char *what) noexcept {
  call().services->fail(call().host, what, true);
  leave();
}

unsigned short ipusim_narrow(float value) noexcept {
  return running ? call().services->narrow(call().host, value) : ipusim::narrowFloat(value);
}

float ipusim_widen_quarter(unsigned bits, unsigned metadata) noexcept {
  return call().services->widenQuarter(bits, metadata);
}

unsigned ipusim_narrow_quarter(float value, unsigned metadata) noexcept {
  return call().services->narrowQuarter(call().host, value, metadata);
}

ipusim::Registers *ipusim_registers() noexcept { return call().services->registers(call().host); }

Word ipusim_clock() noexcept { return call().services->clock(call().host); }

// The counter adds calls of these three. A static constructor has no counters.
Word *ipusim_counters() noexcept { return running ? call().counters : nullptr; }

void ipusim_meet(unsigned kind, unsigned later) noexcept { takeTurn(kind, later); }

void ipusim_misaligned(Word address, Word bytes) noexcept {
  misaligned(address, bytes, __builtin_return_address(0));
}

// And g++ of these.
void __sanitizer_cov_trace_pc() noexcept { takeTurn(isBlock, 0); }

[[noreturn]] void __ubsan_handle_missing_return(void *) noexcept { __builtin_trap(); }

struct TypeMismatch {
  const char *file;
  unsigned line, column;
  void *type;
  unsigned char logAlignment;
};

void __ubsan_handle_type_mismatch_v1(const TypeMismatch *mismatch, Word address) noexcept {
  const Word bytes = mismatch->logAlignment < 3 ? 1 << mismatch->logAlignment : 8;
  if (address % bytes != 0) {
    misaligned(address, bytes, __builtin_return_address(0));
  }
}

// These two take the place of the C library's, for this library alone.
int printf(const char *format, ...) {
  if (running && call().isQuiet) {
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
