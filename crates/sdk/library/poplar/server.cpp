// Starting the server, and talking to it.
#include "server.hpp"

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <dlfcn.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace poplar {
namespace detail {
namespace {

// Messages are sent in batches of about this many bytes.
const size_t BATCH = 1 << 16;

// The SDK has its own copy of the command, so that the two are of one release.
string findCommand() {
  Dl_info library;
  dladdr(reinterpret_cast<void *>(findCommand), &library);
  char *const absolute = realpath(library.dli_fname, nullptr);
  const string path = absolute ? absolute : library.dli_fname;
  free(absolute);
  return path.substr(0, path.rfind('/')) + "/../libexec/ipusim";
}

string sourceLine(SourceLocation where) {
  string text;
  FILE *const file = std::fopen(where.getFileName(), "re");
  if (!file)
    return text;
  unsigned line = 1;
  for (int symbol; line <= where.getLineNumber() && (symbol = getc_unlocked(file)) != EOF;) {
    if (symbol == '\n')
      ++line;
    else if (line == where.getLineNumber() && symbol != '\r')
      text += char(symbol);
  }
  std::fclose(file);
  return text;
}

// Without the quotations of a place that is not known, and with a program's names for settings.
string diagnosticsOf(const Json &answer) {
  string text = answer["text"].text();
  for (size_t start; (start = text.find(" --> <graph>:1:1\n")) != string::npos;)
    text.erase(start, std::min(text.find("^\n", start), text.size()) + 2 - start);
  static const char *const ourWords[][2] = {{"the setting `codelets`", "`Graph::addCodelets`"},
                                            {"`codelet_timeout`", "`IPUSIM_CODELET_TIMEOUT`"}};
  for (const auto &words : ourWords)
    for (size_t start; (start = text.find(words[0])) != string::npos;)
      text.replace(start, string(words[0]).size(), words[1]);
  return text;
}

[[noreturn]] void throwErrors(const string &verb, const Json &answer) {
  string code, text = diagnosticsOf(answer);
  text.erase(text.find_last_not_of('\n') + 1);
  answer["diagnostics"].eachItem([&](const Json &found) {
    if (code.empty() && found["severity"].text() == "error")
      code = found["code"].text();
  });
  if (code == "unsupported")
    throw unsupported(text);
  if (code == "out-of-memory")
    throw graph_memory_allocation_error(text);
  if (verb == "open")
    throw invalid_machine_model(text);
  if (verb == "codelet" && code == "unknown-name")
    throw unknown_vertex_type(text);
  if (verb == "codelets" && code == "io")
    throw graph_object_load_error(text);
  if (verb == "codelets" || verb == "codelet")
    throw graph_program_compilation_error(text);
  if (verb == "step")
    throw poputil::poplibs_error(text);
  if (verb == "start")
    throw application_runtime_error(text);
  throw poplar_error(text);
}

} // namespace

Server::Server() : parent(getpid()) {
  static const string &command = *new string(findCommand());
  int ends[2];
  int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? 0 : errno;
  if (!error) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    const char *const arguments[] = {command.c_str(), "serve", nullptr};
    error = posix_spawn(&child, arguments[0], &actions, nullptr,
                        const_cast<char *const *>(arguments), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    socket = ends[0];
  }
  if (error) {
    close(socket);
    fail<system_runtime_error>("io", "cannot start `" + command + "`: " + std::strerror(error));
  }
}

Server::~Server() {
  // A copy in a forked process must leave the server to its parent.
  if (child && getpid() == parent) {
    shutdown(socket, SHUT_RDWR);
    while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
  close(socket);
}

void Server::lost() {
  int status = 0;
  const bool isKnown = child && waitpid(child, &status, 0) == child && WIFSIGNALED(status);
  child = 0;
  const string signal =
      isKnown ? string(" with the signal `") + strsignal(WTERMSIG(status)) + "`" : "";
  fail<unrecoverable_runtime_error>(
      "codelet-failed", "the simulator's process has ended" + signal +
                            ": a codelet may have crashed, or used up the host's memory");
}

// If the server has ended, the next read says why.
void Server::writeAll(const char *data, size_t size) {
  while (size > 0) {
    const ssize_t sent = ::send(socket, data, size, MSG_NOSIGNAL);
    if (sent >= 0)
      data += sent, size -= sent;
    else if (errno != EINTR)
      return;
  }
}

void Server::flush() {
  writeAll(outgoing.data(), outgoing.size());
  outgoing.clear();
}

void Server::send(const char *data, size_t size) {
  if (transcript)
    transcript->append(data, size);
  if (outgoing.size() + size < BATCH) {
    outgoing.append(data, size);
  } else {
    flush();
    writeAll(data, size);
  }
}

void Server::tell(const char *verb, const string &json) {
  const string line = "+" + string(verb) + " " + json + "\n";
  send(line.data(), line.size());
}

void Server::reply(const string &json) {
  tell("reply", json);
  flush();
}

void Server::attach(Type type, const Shape &shape, const void *data) {
  const size_t size = product(shape) * sizeOf(type);
  tell("array", "{\"type\":" + quote(storedName(type)) + ",\"shape\":" +
                    listOf(storedShape(type, shape)) + ",\"bytes\":" + to_string(size) + "}");
  send(static_cast<const char *>(data), size);
}

void Server::at(SourceLocation where) {
  if (where.getFileName() == place.getFileName() && where.getLineNumber() == place.getLineNumber())
    return;
  place = where;
  static thread_local std::map<std::pair<const char *, unsigned>, string> *known = nullptr;
  if (!known)
    known = new std::map<std::pair<const char *, unsigned>, string>;
  string &json = (*known)[{where.getFileName(), where.getLineNumber()}];
  if (json.empty())
    json = !where.isValid() ? R"({"file":"<graph>","line":1})"
                            : "{\"file\":" + quote(where.getFileName()) +
                                  ",\"line\":" + to_string(where.getLineNumber()) +
                                  ",\"text\":" + quote(sourceLine(where)) + "}";
  tell("at", json);
}

void Server::receive(string &into, size_t most) {
  char buffer[BATCH];
  const ssize_t got = recv(socket, buffer, std::min(most, BATCH), 0);
  if (got > 0)
    into.append(buffer, got);
  else if (got == 0 || errno != EINTR)
    lost();
}

Reply Server::next() {
  size_t end;
  for (size_t searched = 0; (end = incoming.find('\n', searched)) == string::npos;) {
    searched = incoming.size();
    receive(incoming, BATCH);
  }
  Reply reply{Json(incoming.substr(0, end)), ""};
  size_t size = 0;
  reply.json["arrays"].eachItem([&](const Json &array) { size += array["bytes"].count(); });
  reply.bytes.reserve(size);
  reply.bytes.append(incoming, end + 1, size);
  incoming.erase(0, end + 1 + size);
  while (reply.bytes.size() < size)
    receive(reply.bytes, size - reply.bytes.size());
  return reply;
}

void Server::checkIdle() const {
  if (isBusy)
    fail<poplar::runtime_error>(
        "bad-value", "an engine cannot be used while it runs, as from one of its callbacks");
}

Reply Server::ask(const char *verb, const string &json,
                  const std::function<void(const Reply &)> &onEvent) {
  checkIdle();
  struct Busy {
    ~Busy() { flag = false; }
    bool &flag;
  } busy{isBusy = true};
  const string line = string(verb) + " " + json + "\n";
  flush();
  writeAll(line.data(), line.size());
  for (;;) {
    Reply reply = next();
    if (!reply.json["event"].isNull()) {
      if (onEvent)
        onEvent(reply);
      continue;
    }
    if (!reply.json["ok"].isTrue())
      throwErrors(verb, reply.json);
    if (transcript)
      *transcript += "+" + line;
    // A report repeats the warnings that have been shown.
    if (std::strcmp(verb, "report") != 0)
      showOnce(diagnosticsOf(reply.json));
    return reply;
  }
}

} // namespace detail
} // namespace poplar
