// Trace points of the host's time, which a simulation has no use for.
#pragma once

#include <string>

namespace pvti {

struct TraceChannel {
  TraceChannel(const char *name) : name(name) {}
  const char *name;
};

struct Tracepoint {
  Tracepoint(TraceChannel *, const std::string &) {}
  ~Tracepoint() {}
  static void begin(TraceChannel *, const std::string &) {}
  static void end(TraceChannel *, const std::string &) {}
  static void event(TraceChannel *, const std::string &) {}
};

inline bool checkTraceChannel(TraceChannel *) { return false; }
inline void enableTraceChannel(TraceChannel *) {}
inline void disableTraceChannel(TraceChannel *) {}

} // namespace pvti
