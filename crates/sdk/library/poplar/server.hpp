// A child `ipusim serve`, which does all the simulating. docs/server.md has the messages.
#pragma once

#include "common.hpp"

namespace poplar {
namespace detail {

struct Reply {
  Json json;
  // Of its arrays, end to end.
  string bytes;
};

class Server {
public:
  Server();
  Server(const Server &) = delete;
  ~Server();

  // A message that gets no answer. If it is refused, the next `ask` throws.
  void tell(const char *verb, const string &json);
  // An array for the next message.
  void attach(Type type, const Shape &shape, const void *data);
  // The line that mistakes are blamed on from here on.
  void at(SourceLocation where);
  // Throws the errors of an answer, and shows its warnings.
  Reply ask(const char *verb, const string &json,
            const std::function<void(const Reply &)> &onEvent = nullptr);
  // Throws during an `ask`, as when a callback uses its own engine.
  void checkIdle() const;
  // For within an event, which takes a `reply` and is not answered.
  void reply(const string &json);
  void send(const char *data, size_t size);

  // While this is set it gets all that is sent, in a form that `send` can repeat to a new server.
  string *transcript = nullptr;

private:
  void writeAll(const char *data, size_t size);
  void flush();
  void receive(string &into, size_t most);
  Reply next();
  [[noreturn]] void lost();

  int socket = -1, child = 0, parent = 0;
  bool isBusy = false;
  string outgoing, incoming;
  SourceLocation place;
};

} // namespace detail
} // namespace poplar
