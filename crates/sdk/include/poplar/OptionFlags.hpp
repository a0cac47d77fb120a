// Options, as pairs of strings.
#pragma once

#include <poplar/ArrayRef.hpp>
#include <utility>

namespace poplar {

class OptionFlags {
public:
  using OptionFlag = std::pair<std::string, std::string>;
  using initializer_list = std::initializer_list<OptionFlag>;
  using iterator = const OptionFlag *;

  OptionFlags() {}
  OptionFlags(initializer_list flags);

  void set(initializer_list flags);
  void set(StringRef option, StringRef value);
  StringRef at(StringRef option) const;
  void clear();
  iterator begin() const { return flags.data(); }
  iterator end() const { return flags.data() + flags.size(); }
  bool operator==(const OptionFlags &other) const;

private:
  // In order of name.
  std::vector<OptionFlag> flags;
};

void readJSON(StringRef json, OptionFlags &flags);
void readJSON(std::istream &json, OptionFlags &flags);
std::ostream &operator<<(std::ostream &out, const OptionFlags &flags);

using RuntimeOptions = OptionFlags;

} // namespace poplar
