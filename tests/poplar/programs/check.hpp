// Cases, checks, and a small graph to try things on. A program runs the case that it is given, or
// lists them.
#pragma once

#include <cmath>
#include <iostream>
#include <poplar/Engine.hpp>
#include <poputil/TileMapping.hpp>
#include <random>
#include <sstream>

using namespace poplar;
using namespace poplar::program;
using Shape = std::vector<std::size_t>;
using Values = std::vector<double>;

inline std::map<std::string, void (*)()> &cases() {
  static std::map<std::string, void (*)()> all;
  return all;
}

#define CASE(name)                                                                                 \
  static void name();                                                                              \
  static const bool name##_is_listed = (cases()[#name] = name);                                    \
  static void name()

inline void require(bool holds, const std::string &what, unsigned line = __builtin_LINE()) {
  if (!holds)
    throw std::logic_error("line " + std::to_string(line) + ": " + what);
}

#define CHECK(...) require((__VA_ARGS__), #__VA_ARGS__)

// `body` must throw an `Error` whose text has `part`.
template <class Error = poplar_error>
void throws(const std::string &part, const std::function<void()> &body,
            unsigned line = __builtin_LINE()) {
  try {
    body();
  } catch (const Error &error) {
    return require(std::string(error.what()).find(part) != std::string::npos, error.what(), line);
  }
  require(false, "nothing was thrown", line);
}

inline void near(const Values &found, const Values &wanted, double tolerance = 0,
                 unsigned line = __builtin_LINE()) {
  require(found.size() == wanted.size(),
          std::to_string(found.size()) + " values, not " + std::to_string(wanted.size()), line);
  for (std::size_t i = 0; i < found.size(); ++i)
    require(found[i] == wanted[i] ||
                std::fabs(found[i] - wanted[i]) <= tolerance * (1 + std::fabs(wanted[i])),
            "element " + std::to_string(i) + " is " + std::to_string(found[i]) + ", not " +
                std::to_string(wanted[i]),
            line);
}

inline std::size_t countOf(const Shape &shape) {
  return std::accumulate(shape.begin(), shape.end(), std::size_t(1),
                         std::multiplies<std::size_t>());
}

// From 0 up to `bound`.
inline unsigned pick(unsigned bound) {
  static std::mt19937 random(17);
  return random() % bound;
}

// Eighths, which every float type holds exactly.
inline Values draw(std::size_t count, int low = -16, int high = 16) {
  Values values(count);
  for (double &value : values)
    value = (low + int(pick(high - low + 1))) / 8.0;
  return values;
}

inline Device model(unsigned tiles = 8, unsigned ipus = 1) {
  IPUModel model;
  model.tilesPerIPU = tiles;
  model.numIPUs = ipus;
  return model.createDevice();
}

struct Bench {
  explicit Bench(unsigned tiles = 8, unsigned replicas = 1)
      : device(model(tiles, replicas)), graph(device, replication_factor(replicas)) {}

  Tensor tensor(Type type, const Shape &shape, const Values &values) {
    const Tensor made = graph.addVariable(type, shape, "x");
    poputil::mapTensorLinearly(graph, made, 1, 4);
    graph.setInitialValue(made, values);
    return made;
  }

  // After `run`, the tensor of each replica must have these values.
  void expect(const Tensor &tensor, const Values &wanted, double tolerance = 0,
              unsigned line = __builtin_LINE()) {
    const std::string handle = std::to_string(checks.size());
    const Type type = tensor.elementType();
    const std::size_t count = tensor.numElements() * graph.getReplicationFactor();
    graph.createHostRead(handle, tensor);
    checks.push_back(
        [=](Engine &engine) { near(read(engine, handle, type, count), wanted, tolerance, line); });
  }

  static Values read(Engine &engine, const std::string &handle, Type type, std::size_t count) {
    std::vector<std::uint32_t> words(count + 1);
    engine.readTensor(handle, words.data(), words.data() + words.size());
    Values values(count);
    for (std::size_t i = 0; i < count; ++i) {
      float single;
      std::memcpy(&single, &words[i], sizeof single);
      values[i] = type == FLOAT  ? single
                  : type == INT  ? double(int(words[i]))
                  : type == BOOL ? reinterpret_cast<const char *>(words.data())[i]
                                 : double(words[i]);
    }
    if (type == HALF)
      copyDeviceHalfToDouble(Target(), words.data(), values.data(), count);
    return values;
  }

  Engine run(const OptionFlags &options = {}) {
    Engine engine(graph, program, options);
    engine.loadAndRun(device);
    for (const auto &check : checks)
      check(engine);
    return engine;
  }

  Device device;
  Graph graph;
  Sequence program;
  std::vector<std::function<void(Engine &)>> checks;
};

inline int runCase(int count, char **arguments) {
  if (count > 1)
    cases().at(arguments[1])();
  else
    for (const auto &known : cases())
      std::cout << known.first << '\n';
  return 0;
}
