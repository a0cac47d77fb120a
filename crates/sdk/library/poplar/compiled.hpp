// A graph that a server has compiled, and what an engine needs to know of it.
#pragma once

#include "state.hpp"

namespace poplar {
namespace detail {

struct Compiled {
  // Its transcript stops short of the message that compiles.
  std::unique_ptr<Link> link;
  // The number that the server knows the engine by.
  string engine;
  // Its streams, host views, remote buffers and so on. It is JSON so that it can be saved.
  Json manifest;
};

// The labels of steps that call on the host start with these.
const char BLOCK_BEGIN[] = "begin ", BLOCK_END[] = "end ", HOST_CALL[] = "call ",
           ABORT[] = "abort ";

// The stream of one argument of a host function, where the outputs follow the inputs.
string argumentStream(const string &function, size_t argument);
// `POPLAR_ENGINE_OPTIONS` wins over the program's own.
OptionFlags withEnvironment(OptionFlags options);
// The folder for the reports, if the options ask for any.
string reportFolder(Options &options);

// As `PrintTensor` shows it.
string printed(const string &title, Type type, const Shape &shape, const char *data,
               const PrintTensorFmt &format);

} // namespace detail
} // namespace poplar
