// Compiling a graph, and running its programs.
#pragma once

#include <poplar/Graph.hpp>

namespace pva {
class Report;
}

namespace poplar {

namespace detail {
struct Compiled;
struct EngineState;
} // namespace detail

// For each copy it gets `fetch` and then `complete`. Nothing is prefetched.
class StreamCallback {
public:
  enum class Result { Success, NotAvailable };
  virtual ~StreamCallback() = default;
  virtual Result prefetch(void *data) = 0;
  virtual void fetch(void *data) = 0;
  virtual void complete() = 0;
  virtual void invalidatePrefetched() {}
};

class LegacyStreamCallback : public StreamCallback {
public:
  Result prefetch(void *) final { return Result::NotAvailable; }
  void complete() final {}
};

class StreamCallbackHandle {
  template <class F> struct Adapter : LegacyStreamCallback {
    explicit Adapter(F function) : function(std::move(function)) {}
    void fetch(void *data) override { function(data); }
    F function;
  };

public:
  template <class T> StreamCallbackHandle(std::unique_ptr<T> own) : callback(own.release()) {}
  template <class F, class = decltype(std::declval<F &>()(std::declval<void *>()))>
  StreamCallbackHandle(F function) : callback(new Adapter<F>(std::move(function))) {}
  StreamCallbackHandle(StreamCallbackHandle &&other) noexcept : callback(other.release()) {}
  ~StreamCallbackHandle() { delete callback; }

  StreamCallback *release() {
    StreamCallback *own = callback;
    callback = nullptr;
    return own;
  }

private:
  StreamCallback *callback;
};

class HostCallback {
public:
  virtual ~HostCallback() = default;
  virtual void operator()(ArrayRef<const void *> inputs, ArrayRef<void *> outputs) = 0;
};

class HostCallbackHandle {
public:
  template <class T> HostCallbackHandle(std::unique_ptr<T> own) {
    std::shared_ptr<T> shared(std::move(own));
    function = [shared](ArrayRef<const void *> in, ArrayRef<void *> out) { (*shared)(in, out); };
  }
  template <class F,
            class = decltype(std::declval<F &>()(ArrayRef<const void *>(), ArrayRef<void *>()))>
  HostCallbackHandle(F function) : function(std::move(function)) {}

  std::function<void(ArrayRef<const void *>, ArrayRef<void *>)> function;
};

class Executable {
public:
  Executable();
  Executable(Executable &&other) noexcept;
  Executable &operator=(Executable &&other) noexcept;
  ~Executable();

  // Only this release of ipusim reads it, and the files of its codelets must still be there.
  void serialize(std::ostream &out) const;
  static Executable deserialize(std::istream &in);
  static Executable deserialize(std::istream &&in) { return deserialize(in); }

private:
  friend detail::Access;
  std::shared_ptr<detail::Compiled> compiled;
};

using ProgressFunc = std::function<void(int, int)>;

Executable compileGraph(const Graph &graph, ArrayRef<program::Program> programs,
                        const OptionFlags & = {}, ProgressFunc = ProgressFunc(),
                        const DebugContext & = {});

class Engine {
public:
  using ProgressFunc = poplar::ProgressFunc;

  struct TimerTimePoint {
    // The host's clock, and the simulated one.
    double seconds = 0;
    std::uint64_t cycles = 0;
  };

  Engine(const Graph &graph, ArrayRef<program::Program> programs, const OptionFlags & = {},
         ProgressFunc = ProgressFunc(), const DebugContext & = {});
  Engine(const Graph &graph, const program::Program &program, const OptionFlags & = {},
         ProgressFunc = ProgressFunc(), const DebugContext & = {});
  Engine(Executable &&executable, const OptionFlags & = {});
  Engine(Engine &&other) noexcept;
  Engine &operator=(Engine &&other) noexcept;
  ~Engine();

  void load(const Device &device);
  void prepare(const Device &device);
  void deploy();
  void run(unsigned program = 0, const std::string &debugName = "");
  void loadAndRun(const Device &device, unsigned program = 0);
  void stop();
  void serializeExecutable(std::ostream &out) const;

  void writeTensor(StringRef handle, const void *begin);
  void writeTensor(StringRef handle, const void *begin, const void *end);
  void readTensor(StringRef handle, void *begin);
  void readTensor(StringRef handle, void *begin, void *end);
  template <class T> void writeTensor(StringRef handle, ArrayRef<T> values) {
    writeTensor(handle, values.begin(), values.end());
  }
  template <class T> void writeTensor(StringRef handle, const std::vector<T> &values) {
    writeTensor(handle, ArrayRef<T>(values));
  }
  template <class T> void readTensor(StringRef handle, std::vector<T> &values) {
    readTensor(handle, values.data(), values.data() + values.size());
  }

  // A range is a ring, which each copy advances through.
  void connectStream(StringRef handle, void *begin, void *end);
  void connectStream(StringRef handle, void *data);
  void connectStream(const DataStream &stream, void *begin, void *end);
  void connectStream(const DataStream &stream, void *data);
  template <class T> void connectStream(StringRef handle, std::vector<T> &ring) {
    connectStream(handle, ring.data(), ring.data() + ring.size());
  }
  void connectStreamToCallback(StringRef handle, StreamCallbackHandle callback);
  void connectStreamToCallback(StringRef handle, unsigned replica, StreamCallbackHandle callback);
  void connectStreamToCallback(const DataStream &stream, StreamCallbackHandle callback);
  void connectStreamToCallback(const DataStream &stream, unsigned replica, StreamCallbackHandle);
  void connectHostFunction(StringRef handle, unsigned replica, HostCallbackHandle callback);
  std::vector<std::string> listStreams() const;

  void copyToRemoteBuffer(const void *data, StringRef handle, int row, unsigned replica = 0);
  void copyFromRemoteBuffer(StringRef handle, void *data, int row, unsigned replica = 0);

  void setPrintTensorStream(std::ostream &out);
  void setPrintStream(std::ostream &out);

  // The figures are always those of all the runs since `load`.
  void printProfileSummary(std::ostream &out, const OptionFlags & = {});
  void reportIntervals(std::ostream &out);
  ProfileValue getProfile();
  ProfileValue getGraphProfile() { return getProfile(); }
  ProfileValue getExecutionProfile() { return getProfile(); }
  pva::Report getReport(bool reportExecution = true);
  void enableExecutionProfiling() {}
  void disableExecutionProfiling();
  void resetExecutionProfile();
  TimerTimePoint getTimeStamp();
  static std::string reportTiming(const TimerTimePoint &start, const TimerTimePoint &end);

private:
  detail::EngineState &own() const;
  detail::EngineState *state;
};

} // namespace poplar
