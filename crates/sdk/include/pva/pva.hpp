// Of PopVision's analysis library, only the blocks of a run.
#pragma once

#include <iomanip>
#include <iostream>
#include <poplar/Engine.hpp>

namespace pva {

struct Program {
  const std::string &name() const { return label; }
  std::string label;
};

// One run of a `Block`, by the latest clock of one chip.
struct Block {
  std::shared_ptr<Program> program() const { return source; }
  std::uint64_t cyclesFrom() const { return from; }
  std::uint64_t cyclesTo() const { return to; }

  std::shared_ptr<Program> source;
  std::uint64_t from, to;
};

struct ExecutionReport {
  // They are the same for every tile of a chip.
  std::vector<Block> blocks(unsigned tile) const {
    const std::size_t ipu = tile / tilesPerIpu;
    return ipu < byIpu.size() ? byIpu[ipu] : std::vector<Block>();
  }

  std::uint64_t tilesPerIpu;
  std::vector<std::vector<Block>> byIpu;
};

class Report {
public:
  explicit Report(const ExecutionReport &execution) : runs(execution) {}
  ExecutionReport execution() const { return runs; }

private:
  ExecutionReport runs;
};

// Throws `unsupported`: there is no `profile.pop`.
Report openReport(const std::string &path);

} // namespace pva
