// Debug names, which label steps, and the lines that mistakes are blamed on.
#pragma once

#include <poplar/ArrayRef.hpp>

namespace poplar {

class SourceLocation {
public:
  SourceLocation() = default;
  SourceLocation(const char *, const char *file, unsigned line) : file(file), line(line) {}

  static SourceLocation Current(const char *file = __builtin_FILE(),
                                unsigned line = __builtin_LINE()) {
    return SourceLocation("", file, line);
  }
  const char *getFileName() const { return file; }
  unsigned getLineNumber() const { return line; }
  bool isValid() const { return line != 0; }

private:
  const char *file = "";
  unsigned line = 0;
};

class DebugContext {
public:
  DebugContext(SourceLocation where = SourceLocation::Current()) : where(where) {}
  DebugContext(const char *name, SourceLocation where = SourceLocation::Current())
      : path(name), where(where) {}
  DebugContext(const std::string &name, SourceLocation where = SourceLocation::Current())
      : path(name), where(where) {}
  DebugContext(StringRef name, SourceLocation where = SourceLocation::Current())
      : path(name.data(), name.size()), where(where) {}
  // `outer/name`, at the line of `outer`.
  DebugContext(const DebugContext &outer, const std::string &name);

  const std::string &getPathName() const { return path; }
  SourceLocation getLocation() const { return where; }

private:
  std::string path;
  SourceLocation where;
};

// A result as JSON, for `serializeToJSON`.
class ProfileValue {
public:
  ProfileValue() = default;
  explicit ProfileValue(const std::string &json) : json(json) {}
  friend void serializeToJSON(std::ostream &out, const ProfileValue &value, bool);

private:
  std::string json = "null";
};

void serializeToJSON(std::ostream &out, const ProfileValue &value, bool prettyPrint = false);

// Of all that these can carry, only the name is kept.
struct DebugNameAndId : DebugContext {
  DebugNameAndId(SourceLocation where = SourceLocation::Current()) : DebugContext(where) {}
  DebugNameAndId(const DebugContext &outer, const std::string &name = "")
      : DebugContext(outer, name) {}
  DebugNameAndId(const char *name) : DebugContext(name, SourceLocation()) {}
  DebugNameAndId(const std::string &name) : DebugContext(name, SourceLocation()) {}
};

struct DebugInfo : DebugContext {
  DebugInfo(const DebugContext &context, const std::string & /*layer*/) : DebugContext(context) {}
  template <class T> bool setValue(const std::string &, const T &) { return true; }
};

} // namespace poplar
