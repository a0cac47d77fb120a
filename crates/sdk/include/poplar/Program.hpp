// Control programs. Each class only constructs a `Program`, so converting one loses nothing.
#pragma once

#include <poplar/DebugContext.hpp>
#include <poplar/GraphElements.hpp>
#include <poplar/Tensor.hpp>
#include <utility>

namespace poplar {

namespace detail {
struct Node;
}

enum class SyncType { INTERNAL, EXTERNAL, GLOBAL };

struct PrintTensorFmt {
  enum class FloatFormat { Auto, Fixed, Scientific, None };

  // A `summariseThreshold` or a `maxLineWidth` of 0 is no limit.
  PrintTensorFmt(unsigned summariseThreshold = 1000, unsigned edgeItems = 3,
                 unsigned maxLineWidth = 0, unsigned digits = 8,
                 FloatFormat floatFormat = FloatFormat::Auto, char separator = ' ',
                 char openBracket = '[', char closeBracket = ']')
      : summariseThreshold(summariseThreshold), edgeItems(edgeItems), maxLineWidth(maxLineWidth),
        digits(digits), floatFormat(floatFormat), separator(separator), openBracket(openBracket),
        closeBracket(closeBracket) {}
  static PrintTensorFmt disableFormatting() {
    return PrintTensorFmt(0, 0, 0, 8, FloatFormat::None);
  }

  unsigned summariseThreshold, edgeItems, maxLineWidth, digits;
  FloatFormat floatFormat;
  char separator, openBracket, closeBracket;
};

namespace program {

class Program {
public:
  Program();
  Program(const Program &other);
  Program &operator=(const Program &other);
  ~Program();

  bool isEmpty() const;

protected:
  friend detail::Access;
  std::shared_ptr<detail::Node> node;
};

class Sequence : public Program {
public:
  Sequence() {}
  explicit Sequence(const DebugContext &) {}
  Sequence(std::initializer_list<Program> programs, const DebugContext & = {});
  template <class... Rest> Sequence(const Program &first, const Rest &...rest) {
    addAll(first, rest...);
  }

  void add(const Program &program);

private:
  void addAll() {}
  void addAll(const DebugContext &) {}
  template <class... Rest> void addAll(const Program &first, const Rest &...rest) {
    add(first);
    addAll(rest...);
  }
};

struct Execute : Program {
  explicit Execute(ComputeSet set, const DebugContext & = {});
};

struct Copy : Program {
  Copy(const Tensor &from, const Tensor &to, bool dontOutline = false, const DebugContext & = {});
  Copy(const DataStream &from, const Tensor &to, bool optimiseMemory = false,
       const DebugContext & = {});
  Copy(const Tensor &from, const DataStream &to, bool optimiseMemory = false,
       const DebugContext & = {});
  Copy(const RemoteBuffer &from, const Tensor &to, const DebugContext & = {});
  Copy(const RemoteBuffer &from, const Tensor &to, const Tensor &row, const DebugContext & = {});
  Copy(const Tensor &from, const RemoteBuffer &to, const DebugContext & = {});
  Copy(const Tensor &from, const RemoteBuffer &to, const Tensor &row, const DebugContext & = {});
};

struct Repeat : Program {
  Repeat(unsigned count, const Program &body, const DebugContext & = {});
};

// Runs `condition`, tests `predicate`, runs `body`, and starts again.
struct RepeatWhileTrue : Program {
  RepeatWhileTrue(const Program &condition, const Tensor &predicate, const Program &body,
                  const DebugContext & = {});
};

struct RepeatWhileFalse : Program {
  RepeatWhileFalse(const Program &condition, const Tensor &predicate, const Program &body,
                   const DebugContext & = {});
};

struct If : Program {
  If(const Tensor &predicate, const Program &then, const Program &otherwise,
     const DebugContext & = {});
};

struct Switch : Program {
  using Cases = std::vector<std::pair<std::int32_t, Program>>;
  Switch(const Tensor &control, const Cases &cases, const DebugContext & = {});
  Switch(const Tensor &control, const Cases &cases, const Program &otherwise,
         const DebugContext & = {});
  explicit Switch(const Tensor &control, const DebugContext & = {});
  Switch(const Tensor &control, const Program &otherwise, const DebugContext & = {});
  Switch &add(std::int32_t value, const Program &body);

  static Switch switchWithBoundsChecking(const Tensor &control, const Cases &cases,
                                         const DebugContext & = {});
  static Switch switchWithUnreachableDefault(const Tensor &control, const DebugContext & = {});
};

struct Call : Program {
  Call(Function function, const DebugContext & = {});
  Call(HostFunction function, ArrayRef<Tensor> inputs, ArrayRef<Tensor> outputs,
       const DebugContext & = {});
};

struct Sync : Program {
  Sync(SyncType type, const DebugContext & = {});
};

struct WriteUndef : Program {
  WriteUndef(const Tensor &tensor, const DebugContext & = {});
};

// A hint for Poplar's compiler, which changes no value.
struct AssumeEqualAcrossReplicas : Program {
  AssumeEqualAcrossReplicas(const Tensor &, const DebugContext & = {}) {}
};

struct PrintTensor : Program {
  PrintTensor(const Tensor &tensor, const DebugContext & = {});
  PrintTensor(StringRef title, const Tensor &tensor, const DebugContext & = {});
  PrintTensor(StringRef title, const Tensor &tensor, const PrintTensorFmt &format,
              const DebugContext & = {});
};

// Its cycles are among the blocks of `Engine::getReport`.
struct Block : Program {
  Block(const Program &body, const DebugContext & = {});
};

struct Abort : Program {
  Abort(const DebugContext & = {});
  Abort(const std::string &message, const DebugContext &);
};

struct AbortOnCondition : Program {
  AbortOnCondition(const Tensor &predicate, const DebugContext & = {});
  AbortOnCondition(const Tensor &predicate, const std::string &message, const DebugContext &);
};

} // namespace program
} // namespace poplar
