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

// One run of a `Block`, by the latest tile's clock.
struct Block {
  std::shared_ptr<Program> program() const { return source; }
  std::uint64_t cyclesFrom() const { return from; }
  std::uint64_t cyclesTo() const { return to; }

  std::shared_ptr<Program> source;
  std::uint64_t from, to;
};

struct ExecutionReport {
  // They are the same for every tile.
  std::vector<Block> blocks(unsigned /*tile*/) const { return all; }
  std::vector<Block> all;
};

class Report {
public:
  explicit Report(const std::vector<Block> &blocks) : runs{blocks} {}
  ExecutionReport execution() const { return runs; }

private:
  ExecutionReport runs;
};

// Throws `unsupported`: there is no `profile.pop`.
Report openReport(const std::string &path);

} // namespace pva
