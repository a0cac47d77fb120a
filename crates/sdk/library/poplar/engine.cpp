// Runs a compiled graph's programs, and serves their streams.
#include "compiled.hpp"

#include <cerrno>
#include <chrono>
#include <mutex>
#include <pva/pva.hpp>
#include <sys/stat.h>
#include <unistd.h>

namespace poplar {
namespace detail {

// A stream, a host view or a remote buffer.
struct Port {
  Type type;
  size_t size = 0;
  Json entry;

  size_t bytes() const { return size * sizeOf(type); }
};

struct Stream : Port {
  bool isBroadcast = false;
  // The program's memory, as a ring.
  char *begin = nullptr, *end = nullptr, *next = nullptr;
  // By replica.
  std::map<unsigned, std::shared_ptr<StreamCallback>> callbacks;
  // The last entry of each replica, if it is an argument of a host function or has a callback.
  std::map<unsigned, vector<char>> entries;
  bool isArgument = false;
};

template <class T> using ByHandle = std::map<std::pair<string, bool>, T>;

namespace {

template <class T> void readPorts(const Json &list, ByHandle<T> &ports) {
  list.eachItem([&](const Json &entry) {
    Port &port = ports[{entry["handle"].text(), entry["is_incoming"].isTrue()}];
    port = {typeNamed(entry["type"].text()), size_t(entry["size"].count()), entry};
  });
}

template <class T>
T &find(ByHandle<T> &ports, const string &handle, bool isIncoming, const char *what) {
  const auto found = ports.find({handle, isIncoming});
  if (found != ports.end())
    return found->second;
  string known;
  for (const auto &port : ports)
    known += (known.empty() ? "; there are `" : ", `") + port.first.first + "`";
  fail<stream_connection_error>("unknown-name",
                                string("there is no ") + what + " called `" + handle + "`" + known);
}

bool takePrefix(string &text, const char *prefix) {
  const size_t size = std::strlen(prefix);
  return text.compare(0, size, prefix) == 0 && (text.erase(0, size), true);
}

} // namespace

struct EngineState {
  EngineState(std::shared_ptr<Compiled> compiled, const OptionFlags &flags);
  ~EngineState();

  Server &server() { return compiled->link->server; }
  Step request() const { return Step().json("engine", compiled->engine); }
  void connect();
  void checkLoaded() const;
  // The answer has the number of a report, which the server forgets at the next call.
  Json report();
  void leaveReports() noexcept;
  void hear(const Reply &event);
  void serve(const string &handle, bool isIncoming, unsigned replica, const string &bytes);
  void stamp(string label, unsigned replica, const Json &clocks);
  vector<Stream *> streamsCalled(const string &handle);

  std::shared_ptr<Compiled> compiled;
  unsigned replicas;
  ByHandle<Stream> streams;
  ByHandle<Port> views, buffers;
  std::map<string, Json> prints, functions;
  std::map<std::pair<string, unsigned>, HostCallbackHandle> hostCallbacks;
  std::ostream *tensorStream = &std::cerr;
  string reportFolder, lastReport;
  // Each run of a block, as each chip saw it.
  vector<vector<pva::Block>> blocks;
  vector<size_t> openBlocks;
  // What a callback threw, which ends the run.
  std::exception_ptr thrown;
  bool isLoaded = false, isFresh = true, hasRun = false;
  const int process = getpid();
};

namespace {

// The engines that a call of `exit` would not destroy.
struct Living {
  static Living &all() {
    static Living &only = *new Living;
    return only;
  }
  Living() {
    std::atexit([] {
      for (EngineState *engine : all().engines)
        engine->leaveReports();
    });
  }
  std::mutex lock;
  std::set<EngineState *> engines;
};

} // namespace

EngineState::EngineState(std::shared_ptr<Compiled> given, const OptionFlags &flags)
    : compiled(std::move(given)) {
  if (!compiled)
    fail("bad-value", "the executable is empty: it was default-constructed, or given to an engine");
  const Json &manifest = compiled->manifest;
  replicas = manifest["replicas"].count();
  readPorts(manifest["streams"], streams);
  readPorts(manifest["views"], views);
  readPorts(manifest["buffers"], buffers);
  for (auto &stream : streams)
    stream.second.isBroadcast = stream.second.entry["is_broadcast"].isTrue();
  manifest["prints"].eachItem([&](const Json &print) { prints[print["label"].text()] = print; });
  manifest["functions"].eachItem([&](const Json &function) {
    const string handle = function["handle"].text();
    functions[handle] = function;
    const size_t inputs = function["inputs"].count();
    for (size_t place = 0; place < inputs + function["outputs"].count(); ++place)
      streams[{argumentStream(handle, place), place >= inputs}].isArgument = true;
  });

  // The compiler has taken or listed those of the environment.
  Options options(withEnvironment(flags), "an engine");
  for (const auto &flag : withEnvironment({}))
    options.text(flag.first.c_str());
  reportFolder = detail::reportFolder(options);
  reportFolder = reportFolder.empty() ? manifest["reports"].text() : reportFolder;
  char *const here = getcwd(nullptr, 0);
  if (here && !reportFolder.empty() && reportFolder[0] != '/')
    reportFolder = here + ("/" + reportFolder);
  free(here);

  connect();
  std::lock_guard<std::mutex> held(Living::all().lock);
  Living::all().engines.insert(this);
}

EngineState::~EngineState() {
  leaveReports();
  std::lock_guard<std::mutex> held(Living::all().lock);
  Living::all().engines.erase(this);
}

void EngineState::connect() {
  for (const auto &stream : streams)
    if (stream.second.entry["is_used"].isTrue())
      server().tell(
          "connect",
          request().text("stream", stream.first.first).flag("incoming", stream.first.second).str());
}

void EngineState::checkLoaded() const {
  if (!isLoaded)
    fail<poplar::runtime_error>("bad-value", "the engine is on no device: call `load` first");
}

Json EngineState::report() {
  server().checkIdle();
  if (!lastReport.empty())
    server().tell("forget", lastReport);
  lastReport.clear();
  // Before any run there is still the memory to report, which the empty main program shows.
  const Json answer =
      server().ask("report", (hasRun ? request() : request().text("program", "main")).str()).json;
  lastReport = answer["report"].raw();
  return answer;
}

void EngineState::leaveReports() noexcept {
  const string folder = std::move(reportFolder);
  reportFolder.clear();
  if (folder.empty() || getpid() != process)
    return;
  try {
    for (size_t end = 0; end != string::npos;)
      mkdir(folder.substr(0, end = folder.find('/', end + 1)).c_str(), 0777);
    const string number = report()["report"].raw();
    for (const auto &file : {std::make_pair("json", ".json"), std::make_pair("snapshot", ".snap"),
                             std::make_pair("page", ".html")})
      server().ask(
          file.first,
          Step().json("report", number).text("path", folder + "/profile" + file.second).str());
  } catch (const std::exception &error) {
    warn("the reports were not all written to `" + folder + "`:\n" + error.what());
  }
}

void EngineState::hear(const Reply &event) {
  const string kind = event.json["event"].text();
  const unsigned replica = event.json["replica"].count();
  const bool waits = kind == "stream_in" || kind == "stream_out";
  try {
    if (thrown) {
      // The rest of the run must not call the program again.
    } else if (waits) {
      return serve(event.json["stream"].text(), kind == "stream_in", replica, event.bytes);
    } else if (kind == "stamp") {
      stamp(event.json["label"].text(), replica, event.json["by_ipu"]);
    } else if (kind == "print") {
      const Json &print = prints[event.json["label"].text()];
      const Shape own = print["format"].counts();
      const PrintTensorFmt format(own.at(0), own.at(1), own.at(2), own.at(3),
                                  PrintTensorFmt::FloatFormat(own.at(4)), own.at(5), own.at(6),
                                  own.at(7));
      event.json["arrays"].eachItem([&](const Json &array) {
        const Type named{Type::Id(own.at(8))};
        Shape shape = array["shape"].counts();
        shape.resize(shape.size() - isPaired(named));
        *tensorStream << printed(print["title"].text(),
                                 isPaired(named) ? named : typeNamed(array["type"].text()), shape,
                                 event.bytes.data(), format)
                      << std::flush;
      });
    }
  } catch (...) {
    thrown = std::current_exception();
  }
  if (waits)
    server().reply(R"({"error":"it threw an exception"})");
}

void EngineState::serve(const string &handle, bool isIncoming, unsigned replica,
                        const string &bytes) {
  Stream &stream = streams.at({handle, isIncoming});
  const auto callback = stream.callbacks.find(replica);
  string message = handle;
  const char *data;
  if (stream.isBroadcast && replica > 0) {
    data = stream.entries[0].data();
  } else if (stream.isArgument || callback != stream.callbacks.end()) {
    vector<char> &entry = stream.entries[replica];
    entry.resize(stream.bytes());
    std::copy(bytes.begin(), bytes.end(), entry.begin());
    if (!stream.isArgument) {
      const std::shared_ptr<StreamCallback> own = callback->second;
      own->fetch(entry.data());
      own->complete();
    }
    data = entry.data();
  } else if (stream.next) {
    std::copy(bytes.begin(), bytes.end(), stream.next);
    data = stream.next;
    if (stream.isBroadcast && replicas > 1)
      stream.entries[0].assign(data, data + stream.bytes());
    stream.next += stream.bytes();
    if (size_t(stream.end - stream.next) < stream.bytes())
      stream.next = stream.begin;
  } else if (takePrefix(message, ABORT)) {
    fail<application_runtime_error>("codelet-failed", "the program aborted" +
                                                          (message.empty() ? "" : ": " + message));
  } else {
    fail<stream_connection_error>("bad-value",
                                  "the stream `" + handle + "` is not connected" +
                                      (replicas > 1 ? " for replica " + to_string(replica) : "") +
                                      ": call `connectStream`");
  }
  if (isIncoming)
    server().attach(stream.type, {stream.size}, data);
  server().reply("{}");
}

void EngineState::stamp(string label, unsigned replica, const Json &clocks) {
  if (takePrefix(label, HOST_CALL)) {
    const auto callback = hostCallbacks.find({label, replica});
    if (callback == hostCallbacks.end())
      fail<stream_connection_error>("bad-value",
                                    "the host function `" + label +
                                        "` is not connected: call `connectHostFunction`");
    vector<const void *> inputs;
    vector<void *> outputs;
    while (inputs.size() < functions[label]["inputs"].count())
      inputs.push_back(
          streams[{argumentStream(label, inputs.size()), false}].entries[replica].data());
    while (outputs.size() < functions[label]["outputs"].count()) {
      Stream &stream = streams[{argumentStream(label, inputs.size() + outputs.size()), true}];
      stream.entries[replica].resize(stream.bytes());
      outputs.push_back(stream.entries[replica].data());
    }
    callback->second.function(inputs, outputs);
  } else if (replica == 0 && takePrefix(label, BLOCK_BEGIN)) {
    openBlocks.push_back(blocks.size());
    const auto program = std::make_shared<pva::Program>(pva::Program{label});
    blocks.emplace_back();
    for (const std::uint64_t now : clocks.counts())
      blocks.back().push_back({program, now, now});
  } else if (replica == 0 && !openBlocks.empty()) {
    auto block = blocks[openBlocks.back()].begin();
    for (const std::uint64_t now : clocks.counts())
      block++->to = now;
    openBlocks.pop_back();
  }
}

// A handle may name a stream each way.
vector<Stream *> EngineState::streamsCalled(const string &handle) {
  vector<Stream *> found;
  for (bool isIncoming : {true, false})
    if (streams.count({handle, isIncoming}) || (found.empty() && !isIncoming))
      found.push_back(&find(streams, handle, isIncoming, "stream"));
  return found;
}

} // namespace detail

using namespace detail;

Engine::Engine(const Graph &graph, ArrayRef<program::Program> programs, const OptionFlags &options,
               ProgressFunc progress, const DebugContext &context)
    : Engine(compileGraph(graph, programs, options, progress, context)) {}

Engine::Engine(const Graph &graph, const program::Program &program, const OptionFlags &options,
               ProgressFunc progress, const DebugContext &context)
    : Engine(graph, ArrayRef<program::Program>(&program, 1), options, progress, context) {}

Engine::Engine(Executable &&executable, const OptionFlags &options)
    : state(new EngineState(std::move(Access::compiled(executable)), options)) {}
Engine::Engine(Engine &&other) noexcept : state(other.state) { other.state = nullptr; }
Engine::~Engine() { delete state; }

Engine &Engine::operator=(Engine &&other) noexcept {
  std::swap(state, other.state);
  return *this;
}

EngineState &Engine::own() const {
  if (!state)
    fail("bad-value", "the engine is empty: it was moved from");
  return *state;
}

void Engine::prepare(const Device &device) {
  const Json &manifest = own().compiled->manifest;
  const Target &target = device.getTarget();
  if (target.getNumIPUs() < manifest["ipus"].count() ||
      target.getTilesPerIPU() < manifest["tiles_per_ipu"].count())
    fail<poplar::runtime_error>("bad-value", "the graph is for " + manifest["ipus"].raw() +
                                                 " IPU(s) of " + manifest["tiles_per_ipu"].raw() +
                                                 " tiles, but the device has " +
                                                 to_string(target.getNumIPUs()) + " of " +
                                                 to_string(target.getTilesPerIPU()));
}

void Engine::deploy() {
  if (!own().isFresh) {
    state->server().ask("reload", state->request().str());
    state->connect();
    state->blocks.clear();
  }
  state->isLoaded = state->isFresh = true;
  state->hasRun = false;
}

void Engine::load(const Device &device) {
  prepare(device);
  deploy();
}

void Engine::run(unsigned program, const string &) {
  own().checkLoaded();
  const size_t count = state->compiled->manifest["programs"].count();
  if (program >= count)
    fail<poplar::runtime_error>("bad-value", "there is no program " + to_string(program) +
                                                 ": the engine has " + to_string(count));
  state->isFresh = false;
  state->openBlocks.clear();
  std::exception_ptr failure;
  try {
    const string request = state->request()
                               .text("program", "program " + to_string(program))
                               .flag("warnings", true)
                               .str();
    state->server().ask("start", request, [&](const Reply &event) { state->hear(event); });
    state->hasRun = true;
  } catch (const poplar_error &) {
    failure = std::current_exception();
  }
  if (state->thrown)
    failure = state->thrown;
  state->thrown = nullptr;
  if (failure)
    std::rethrow_exception(failure);
}

void Engine::loadAndRun(const Device &device, unsigned program) {
  load(device);
  run(program);
}

void Engine::stop() { refuse("`Engine::stop`"); }

void Engine::serializeExecutable(std::ostream &out) const {
  Executable executable;
  Access::compiled(executable) = own().compiled;
  executable.serialize(out);
}

static void checkRoom(StringRef handle, const void *begin, const void *end, size_t bytes) {
  const std::ptrdiff_t given = static_cast<const char *>(end) - static_cast<const char *>(begin);
  if (given < std::ptrdiff_t(bytes) || (!begin && bytes > 0))
    fail<stream_connection_error>("bad-shape", "`" + handle + "` takes " + to_string(bytes) +
                                                   " bytes, but the buffer has " +
                                                   to_string(begin ? given : 0));
}

void Engine::writeTensor(StringRef handle, const void *begin) {
  const Port &port = find(own().views, handle, true, "host write");
  writeTensor(handle, begin, static_cast<const char *>(begin) + port.bytes() * state->replicas);
}

void Engine::writeTensor(StringRef handle, const void *begin, const void *end) {
  const Port &port = find(own().views, handle, true, "host write");
  state->checkLoaded();
  checkRoom(handle, begin, end, port.bytes() * state->replicas);
  state->isFresh = false;
  state->server().checkIdle();
  state->server().attach(
      port.type, state->replicas > 1 ? Shape{state->replicas, port.size} : Shape{port.size}, begin);
  state->server().ask("write", state->request().json("view", port.entry["view"].raw()).str());
}

void Engine::readTensor(StringRef handle, void *begin) {
  const Port &port = find(own().views, handle, false, "host read");
  readTensor(handle, begin, static_cast<char *>(begin) + port.bytes() * state->replicas);
}

void Engine::readTensor(StringRef handle, void *begin, void *end) {
  const Port &port = find(own().views, handle, false, "host read");
  state->checkLoaded();
  checkRoom(handle, begin, end, port.bytes() * state->replicas);
  const string bytes =
      state->server()
          .ask("read",
               state->request().json("view", port.entry["view"].raw()).flag("warnings", true).str())
          .bytes;
  std::copy(bytes.begin(), bytes.end(), static_cast<char *>(begin));
}

void Engine::connectStream(StringRef handle, void *begin, void *end) {
  for (Stream *stream : own().streamsCalled(handle)) {
    checkRoom(handle, begin, end, stream->bytes());
    stream->begin = stream->next = static_cast<char *>(begin);
    stream->end = static_cast<char *>(end);
    stream->callbacks.clear();
  }
}

void Engine::connectStream(StringRef handle, void *data) {
  const Stream &stream = *own().streamsCalled(handle)[0];
  connectStream(handle, data,
                static_cast<char *>(data) +
                    stream.bytes() * (stream.isBroadcast ? 1 : state->replicas));
}

void Engine::connectStream(const DataStream &stream, void *begin, void *end) {
  connectStream(stream.handle(), begin, end);
}
void Engine::connectStream(const DataStream &stream, void *data) {
  connectStream(stream.handle(), data);
}

void Engine::connectStreamToCallback(StringRef handle, unsigned replica,
                                     StreamCallbackHandle callback) {
  if (replica >= own().replicas)
    fail<stream_connection_error>("bad-value", "there is no replica " + to_string(replica));
  const std::shared_ptr<StreamCallback> shared(callback.release());
  for (Stream *stream : state->streamsCalled(handle))
    stream->callbacks[replica] = shared;
}

void Engine::connectStreamToCallback(StringRef handle, StreamCallbackHandle callback) {
  connectStreamToCallback(handle, 0, std::move(callback));
}
void Engine::connectStreamToCallback(const DataStream &stream, StreamCallbackHandle callback) {
  connectStreamToCallback(stream.handle(), 0, std::move(callback));
}
void Engine::connectStreamToCallback(const DataStream &stream, unsigned replica,
                                     StreamCallbackHandle callback) {
  connectStreamToCallback(stream.handle(), replica, std::move(callback));
}

void Engine::connectHostFunction(StringRef handle, unsigned replica, HostCallbackHandle callback) {
  if (!own().functions.count(handle) || replica >= state->replicas)
    fail<stream_connection_error>("unknown-name", "there is no host function called `" + handle +
                                                      "` on replica " + to_string(replica));
  state->hostCallbacks.erase({handle, replica});
  state->hostCallbacks.emplace(std::make_pair(string(handle), replica), std::move(callback));
}

vector<string> Engine::listStreams() const {
  vector<string> names;
  for (const auto &stream : own().streams)
    if (!stream.second.isArgument)
      names.push_back(stream.first.first + (stream.first.second ? "+" : "-"));
  return names;
}

void Engine::copyToRemoteBuffer(const void *data, StringRef handle, int row, unsigned replica) {
  const Port &port = find(own().buffers, handle, false, "remote buffer");
  state->checkLoaded();
  state->isFresh = false;
  state->server().checkIdle();
  state->server().attach(port.type, {port.size}, data);
  state->server().ask(
      "write_remote",
      state->request().text("buffer", handle).number("row", row).number("replica", replica).str());
}

void Engine::copyFromRemoteBuffer(StringRef handle, void *data, int row, unsigned replica) {
  find(own().buffers, handle, false, "remote buffer");
  state->checkLoaded();
  const string bytes = state->server()
                           .ask("read_remote", state->request()
                                                   .text("buffer", handle)
                                                   .number("row", row)
                                                   .number("replica", replica)
                                                   .str())
                           .bytes;
  std::copy(bytes.begin(), bytes.end(), static_cast<char *>(data));
}

void Engine::setPrintTensorStream(std::ostream &out) { own().tensorStream = &out; }
void Engine::setPrintStream(std::ostream &) {
  warn("ipusim ignores `setPrintStream`: what codelets print goes to standard error");
}

void Engine::printProfileSummary(std::ostream &out, const OptionFlags &flags) {
  Options options(flags, "a summary");
  const bool showsSteps = options.flag("showExecutionSteps");
  const Json report = own().report(), result = report["result"];
  // Scripts look for Poplar's heading.
  string text = report["summary"].text();
  // Its outputs would only be the streams, whose entries the program has taken.
  text.erase(std::min(text.find("\nOutputs\n"), text.size()));
  const size_t memory = text.find("\nMemory ");
  out << text.insert(memory == string::npos ? text.size() : memory + 1, "Memory Usage:\n");
  if (!showsSteps)
    return;
  const auto right = [](const string &cell) {
    return string(12 - std::min<size_t>(cell.size(), 12), ' ') + cell;
  };
  out << "\nExecution steps:\n" << right("cycles") << right("runs") << right("kind") << "  step\n";
  result["steps"].eachItem([&](const Json &step) {
    out << right(step["cycles"].raw()) << right(step["runs"].raw()) << right(step["kind"].text())
        << "  " << step["name"].text() << '\n';
  });
}

void Engine::reportIntervals(std::ostream &out) {
  out << "kind,cycles,runs,step\n";
  own().report()["result"]["steps"].eachItem([&](const Json &step) {
    string name;
    for (char symbol : step["name"].text())
      name.append(symbol == '"' ? 2 : 1, symbol);
    out << step["kind"].text() << ',' << step["cycles"].raw() << ',' << step["runs"].raw() << ",\""
        << name << "\"\n";
  });
}

ProfileValue Engine::getProfile() { return ProfileValue(own().report()["result"].raw()); }
pva::Report Engine::getReport(bool) {
  const Json manifest = own().compiled->manifest;
  pva::ExecutionReport execution{manifest["tiles_per_ipu"].count(), {}};
  const auto isIdle = [](const pva::Block &block) { return block.from == block.to; };
  for (const vector<pva::Block> &onChips : own().blocks) {
    // A chip that had no part in a block does not list it, unless none had.
    const bool isEmpty = std::all_of(onChips.begin(), onChips.end(), isIdle);
    execution.byIpu.resize(onChips.size());
    for (size_t ipu = 0; ipu < onChips.size(); ++ipu)
      if (isEmpty || !isIdle(onChips[ipu]))
        execution.byIpu[ipu].push_back(onChips[ipu]);
  }
  return pva::Report(execution);
}

void Engine::disableExecutionProfiling() {
  warn("ipusim ignores `disableExecutionProfiling`: its results are those of all the runs");
}
void Engine::resetExecutionProfile() {
  warn("ipusim ignores `resetExecutionProfile`: its results are those of all the runs");
}

Engine::TimerTimePoint Engine::getTimeStamp() {
  TimerTimePoint now;
  now.cycles = own().hasRun ? state->report()["result"]["cycles"]["total"].count() : 0;
  now.seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  return now;
}

string Engine::reportTiming(const TimerTimePoint &start, const TimerTimePoint &end) {
  return to_string(end.cycles - start.cycles) + " cycles, which took " +
         formatted("%.*f", 3, end.seconds - start.seconds) + " s to simulate";
}

} // namespace poplar

pva::Report pva::openReport(const std::string &) {
  poplar::detail::refuse("`pva::openReport`: read `profile.json`");
}
