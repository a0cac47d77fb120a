// popops: expressions, element-wise ops, casts, fills and scaled sums.
#include "../poplar/state.hpp"

#include <popops/Cast.hpp>
#include <popops/ElementWise.hpp>
#include <popops/ElementWiseUtil.hpp>
#include <popops/Fill.hpp>
#include <popops/ScaledAdd.hpp>

using namespace poplar;
using namespace poplar::detail;
using poplar::program::Sequence;

namespace popops {
namespace expr {

struct Term {
  // In which `@1`, `@2` and `@3` stand for the arguments.
  string text;
  const char *name;
  vector<Any> arguments;
};

namespace {

#define ENTRY(Class, ENUMERATOR, function, text) {#function, text},
const struct Entry {
  const char *name, *text;
} UNARY[] = {IPUSIM_UNARY(ENTRY)}, BINARY[] = {IPUSIM_BINARY(ENTRY)},
  TERNARY[] = {IPUSIM_TERNARY(ENTRY)};
#undef ENTRY

std::shared_ptr<const Term> termOf(const Entry &entry, const vector<Any> &arguments = {}) {
  return std::make_shared<const Term>(Term{entry.text, entry.name, arguments});
}

// The text of a count of bits, whose arguments are the operand and the count as a u32.
const char COUNT_OF_BITS[] = "@2";

// Sums neighbouring fields of 1, 2 and 4 bits, and then the four bytes.
Any onesIn(const Expr &bits) {
  const Any twos = bits - ((bits >> 1) & 0x55555555);
  const Any fours = (twos & 0x33333333) + ((twos >> 2) & 0x33333333);
  return (((fours + (fours >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24;
}

Any leadingZerosIn(Any bits) {
  for (unsigned shift = 1; shift < 32; shift *= 2)
    bits = bits | (bits >> shift);
  return onesIn(~bits);
}

// Parts are named where they are used again, or would be nested deeply.
class Printer {
public:
  explicit Printer(const vector<Tensor> &operands) : operands(operands) {}

  string whole(const Term &root) {
    count(root);
    const string last = print(root, 0);
    return definitions + last;
  }

private:
  static const unsigned DEEPEST = 16;

  void count(const Term &term) {
    for (size_t place = 0; place < term.arguments.size(); ++place) {
      const string mark = "@" + to_string(place + 1);
      const Term &argument = term.arguments[place].root();
      if (!uses[&argument]++)
        count(argument);
      uses[&argument] += term.text.find(mark) != term.text.rfind(mark);
    }
  }

  // Its type, unless it has only numbers, which take their neighbour's.
  bool typeOf(const Term &term, Type &type) const {
    if (term.name == string("cast"))
      return type = typeNamed(term.text.substr(0, term.text.find('('))), true;
    const size_t place = term.text[0] == '_' ? std::strtoul(term.text.c_str() + 1, nullptr, 10) : 0;
    if (place >= 1 && place <= operands.size())
      return type = operands[place - 1].elementType(), true;
    return std::any_of(term.arguments.begin(), term.arguments.end(),
                       [&](const Any &argument) { return typeOf(argument.root(), type); });
  }

  // `map` shifts to the right as the type's sign says, and Poplar as the operator says.
  string pattern(const Term &term) const {
    Type type;
    const bool isLogical = term.name == string("shiftRight");
    if (term.text == COUNT_OF_BITS) {
      if (!typeOf(term, type) || type.isFloatingPoint() || sizeOf(type) != 4)
        fail<poputil::poplibs_error>("bad-type",
                                     "`" + string(term.name) + "` takes 32-bit integers");
      return nameOf(type) + ("(" + term.text + ")");
    }
    if ((!isLogical && term.name != string("shiftRightSignExtend")) || !typeOf(term, type) ||
        nameOf(type)[0] != (isLogical ? 'i' : 'u'))
      return term.text;
    const string own = nameOf(type), other = (isLogical ? "u" : "i") + own.substr(1);
    return own + "(shift_right(" + other + "(@1), " + other + "(@2)))";
  }

  string print(const Term &term, unsigned depth) {
    if (names.count(&term))
      return names[&term];
    Type type;
    const bool isNamed =
        !term.arguments.empty() && (uses[&term] > 1 || depth >= DEEPEST) && typeOf(term, type);
    const string form = pattern(term);
    string text;
    for (size_t place = 0; place < form.size(); ++place)
      text += form[place] != '@'
                  ? string(1, form[place])
                  : print(term.arguments[form[++place] - '1'].root(), isNamed ? 0 : depth + 1);
    if (!isNamed)
      return text;
    const string name = "t" + to_string(names.size());
    definitions += name + " = " + text + "; ";
    return names[&term] = name;
  }

  const vector<Tensor> &operands;
  std::map<const Term *, unsigned> uses;
  std::map<const Term *, string> names;
  string definitions;
};

} // namespace

Expr::Expr() = default;
Expr::Expr(const Expr &) = default;
Expr &Expr::operator=(const Expr &) = default;
Expr::~Expr() = default;
std::unique_ptr<Expr> Expr::clone() const { return std::unique_ptr<Expr>(new Any(*this)); }

Const::Const(Number value, bool isBool) {
  const string text = isBool ? (value.value ? "true" : "false") : spelt(value.value);
  term = termOf({"constant", text.c_str()});
}

PlaceHolder::PlaceHolder(unsigned index) {
  term = termOf({"copy", ("_" + to_string(index)).c_str()});
}

const PlaceHolder _1(1), _2(2), _3(3), _4(4), _5(5), _6(6), _7(7), _8(8), _9(9), _10(10), _11(11),
    _12(12), _13(13), _14(14), _15(15), _16(16), _17(17), _18(18), _19(19), _20(20);

Cast::Cast(const Expr &a, const Type &type) {
  double value;
  const bool isNumber = parseNumber(a.root().text, value);
  const Any argument = isNumber && type != BOOL ? Any(Const(converted(type, value))) : Any(a);
  term = termOf({"cast", (nameOf(type) + string("(@1)")).c_str()}, {argument});
}

UnaryOp::UnaryOp(UnaryOpType op, const Expr &a) {
  const Entry &entry = UNARY[int(op)];
  if (*entry.text) {
    term = termOf(entry, {a});
    return;
  }
  const Cast bits(a, UNSIGNED_INT);
  term = termOf({entry.name, COUNT_OF_BITS},
                {a, op == UnaryOpType::POPCOUNT ? onesIn(bits) : leadingZerosIn(bits)});
}
BinaryOp::BinaryOp(BinaryOpType op, const Expr &a, const Expr &b) {
  term = termOf(BINARY[int(op)], {a, b});
}
TernaryOp::TernaryOp(TernaryOpType op, const Expr &a, const Expr &b, const Expr &c) {
  term = termOf(TERNARY[int(op)], {a, b, c});
}

#define CLASS(Class, ENUMERATOR, function, text)                                                   \
  Class::Class(const Expr &a) : UnaryOp(UnaryOpType::ENUMERATOR, a) {}
IPUSIM_UNARY(CLASS)
#undef CLASS
#define CLASS(Class, ENUMERATOR, function, text)                                                   \
  Class::Class(const Operand &a, const Operand &b) : BinaryOp(BinaryOpType::ENUMERATOR, a, b) {}
IPUSIM_BINARY(CLASS)
#undef CLASS
#define CLASS(Class, ENUMERATOR, function, text)                                                   \
  Class::Class(const Operand &a, const Operand &b, const Operand &c)                               \
      : TernaryOp(TernaryOpType::ENUMERATOR, a, b, c) {}
IPUSIM_TERNARY(CLASS)
#undef CLASS

#define SYMBOL(Class, symbol)                                                                      \
  Class operator symbol(const Operand &a, const Operand &b) { return Class(a, b); }
IPUSIM_SYMBOLS(SYMBOL)
#undef SYMBOL
Neg operator-(const Expr &a) { return Neg(a); }
Not operator!(const Expr &a) { return Not(a); }
BitwiseNot operator~(const Expr &a) { return BitwiseNot(a); }

} // namespace expr

using namespace expr;

namespace {

// What every form of every op comes to. Each is one call, which keeps this file quick to compile.
struct Call {
  Graph &graph;
  Sequence &program;
  const DebugContext &context;
  const OptionFlags &options;

  // `out` may be null, for a new tensor.
  Tensor map(const Expr &expression, const vector<Tensor> &operands, const Tensor *out) const {
    ignore(options, "an element-wise op");
    if (out)
      Access::view(*out);
    return mapped(graph, Printer(operands).whole(expression.root()), operands, program,
                  named(context, expression.root().name), out ? *out : Tensor());
  }

  __attribute__((noinline)) Tensor apply(UnaryOpType op, const Tensor &a, const Tensor *out) const {
    return map(UnaryOp(op, _1), {a}, out);
  }

  __attribute__((noinline)) Tensor apply(TernaryOpType op, const Tensor &a, const Tensor &b,
                                         const Tensor &c, const Tensor *out) const {
    return map(TernaryOp(op, _1, _2, _3), {a, b, c}, out);
  }

  __attribute__((noinline)) Tensor apply(BinaryOpType op, const TensorOrNumber &a,
                                         const TensorOrNumber &b, const Tensor *out) const {
    if (a.tensor && b.tensor)
      return map(BinaryOp(op, _1, _2), {*a.tensor, *b.tensor}, out);
    const Tensor &tensor = first(a.tensor ? a : b);
    const double value = converted(tensor.elementType(), (a.tensor ? b : a).number);
    const Const number = tensor.elementType() == BOOL ? Const(value != 0) : Const(value);
    return map(a.tensor ? BinaryOp(op, _1, number) : BinaryOp(op, number, _1), {tensor}, out);
  }

  static const Tensor &first(const Tensor &tensor) { return tensor; }

  __attribute__((noinline)) static const Tensor &first(const TensorOrNumber &operand) {
    if (!operand.tensor)
      fail<poputil::poplibs_error>("bad-value", "the op needs a tensor here, not a number");
    return *operand.tensor;
  }
};

const Tensor &firstOf(const vector<Tensor> &operands) {
  if (operands.empty())
    fail<poputil::poplibs_error>("bad-value", "the op needs at least one tensor");
  return operands[0];
}

// It is worked out in f32 if the types differ.
Tensor withEpsilon(BinaryOpType op, const Call &call, const Tensor &tensor,
                   const TensorOrNumber &epsilon, Type type) {
  const Type within = type == tensor.elementType() ? type : FLOAT;
  const Cast a(_1, within);
  if (!epsilon.tensor)
    return call.map(Cast(BinaryOp(op, a, Const(epsilon.number.value)), type), {tensor}, nullptr);
  return call.map(Cast(BinaryOp(op, a, Cast(_2, within)), type), {tensor, *epsilon.tensor},
                  nullptr);
}

} // namespace

#define REST Sequence &program, const DebugContext &context, const OptionFlags &options
#define CALL                                                                                       \
  Call { graph, program, context, options }

Tensor map(Graph &graph, const Expr &expression, const vector<Tensor> &operands, REST) {
  return CALL.map(expression, operands, nullptr);
}
void mapInPlace(Graph &graph, const Expr &expression, const vector<Tensor> &operands, REST) {
  CALL.map(expression, operands, &firstOf(operands));
}
void mapWithOutput(Graph &graph, const Expr &expression, const vector<Tensor> &operands,
                   const Tensor &out, REST) {
  CALL.map(expression, operands, &out);
}

Tensor map(Graph &graph, UnaryOpType op, const Tensor &a, REST) {
  return CALL.apply(op, a, nullptr);
}
Tensor map(Graph &graph, BinaryOpType op, const Tensor &a, const Tensor &b, REST) {
  return CALL.apply(op, a, b, nullptr);
}
Tensor map(Graph &graph, TernaryOpType op, const Tensor &a, const Tensor &b, const Tensor &c,
           REST) {
  return CALL.apply(op, a, b, c, nullptr);
}
void mapInPlace(Graph &graph, UnaryOpType op, const Tensor &a, REST) { CALL.apply(op, a, &a); }
void mapInPlace(Graph &graph, BinaryOpType op, const Tensor &a, const Tensor &b, REST) {
  CALL.apply(op, a, b, &a);
}
void mapInPlace(Graph &graph, TernaryOpType op, const Tensor &a, const Tensor &b, const Tensor &c,
                REST) {
  CALL.apply(op, a, b, c, &a);
}

#define LIST(...) __VA_ARGS__
#define FORMS(function, parameters, ...)                                                           \
  Tensor function(Graph &graph, LIST parameters, REST) {                                           \
    return CALL.apply(__VA_ARGS__, nullptr);                                                       \
  }                                                                                                \
  void function##InPlace(Graph &graph, LIST parameters, REST) {                                    \
    CALL.apply(__VA_ARGS__, &Call::first(a));                                                      \
  }                                                                                                \
  void function##WithOutput(Graph &graph, LIST parameters, const Tensor &out, REST) {              \
    CALL.apply(__VA_ARGS__, &out);                                                                 \
  }
#define OP(Class, ENUMERATOR, function, text)                                                      \
  FORMS(function, (const Tensor &a), UnaryOpType::ENUMERATOR, a)
IPUSIM_UNARY(OP)
#undef OP
#define OP(Class, ENUMERATOR, function, text)                                                      \
  FORMS(function, (TensorOrNumber a, TensorOrNumber b), BinaryOpType::ENUMERATOR, a, b)
IPUSIM_BINARY(OP)
#undef OP
#define OP(Class, ENUMERATOR, function, text)                                                      \
  FORMS(function, (const Tensor &a, const Tensor &b, const Tensor &c), TernaryOpType::ENUMERATOR,  \
        a, b, c)
IPUSIM_TERNARY(OP)
#undef OP

Tensor varianceToInvStdDev(Graph &graph, const Tensor &variance, TensorOrNumber epsilon,
                           Sequence &program, const Type &type, const DebugContext &context,
                           const OptionFlags &options) {
  return withEpsilon(BinaryOpType::VARIANCE_TO_INV_STD_DEV, CALL, variance, epsilon, type);
}

Tensor invStdDevToVariance(Graph &graph, const Tensor &invStdDev, TensorOrNumber epsilon,
                           Sequence &program, const Type &type, const DebugContext &context,
                           const OptionFlags &options) {
  return withEpsilon(BinaryOpType::INV_STD_DEV_TO_VARIANCE, CALL, invStdDev, epsilon, type);
}

Tensor createOutputForElementWiseOp(Graph &graph, const vector<Tensor> &inputs, const Type &type,
                                    const DebugContext &context) {
  const auto plain = std::find_if(inputs.begin(), inputs.end(),
                                  [](const Tensor &input) { return input.isParallelWriteable(); });
  return plain != inputs.end() ? graph.clone(type, *plain, context)
                               : graph.addVariable(type, firstOf(inputs).shape(),
                                                   VariableMappingMethod::LINEAR, context);
}

Tensor cast(Graph &graph, const Tensor &from, const Type &type, Sequence &program,
            const DebugContext &context) {
  return addOp(graph,
               Step("cast", context, "cast").tensor("in", from).type("type", type).out(graph),
               program);
}

void castWithOutput(Graph &graph, const Tensor &from, const Tensor &to, Sequence &program,
                    const DebugContext &context) {
  addOp(graph, Step("cast", context, "cast").tensor("in", from.reshape(to.shape())).out(graph, to),
        program);
}

program::Program cast(Graph &graph, const Tensor &from, const Tensor &to,
                      const DebugContext &context) {
  Sequence program;
  castWithOutput(graph, from, to, program, context);
  return program;
}

void cast(Graph &graph, const Tensor &from, const Tensor &to, ComputeSet set) {
  castWithOutput(graph, from, to, setOf(graph, set).ops,
                 {setOf(graph, set).label, SourceLocation()});
}

Tensor cast(Graph &graph, const Tensor &from, const Type &type, ComputeSet set,
            const DebugContext &context) {
  return cast(graph, from, type, setOf(graph, set).ops, context);
}

void fill(Graph &graph, const Tensor &tensor, Sequence &program, Number value,
          const DebugContext &context) {
  if (isPaired(tensor.elementType())) {
    std::uint64_t bits;
    store(tensor.elementType(), value, &bits);
    const Tensor constant = graph.addConstant(tensor.elementType(), {1}, bits, context);
    graph.setTileMapping(constant, 0);
    return program.add(poplar::program::Copy(constant.broadcast(tensor.numElements(), 0), tensor,
                                             false, named(context, "fill")));
  }
  addOp(graph,
        Step("fill", context, "fill")
            .number("value", converted(tensor.elementType(), value))
            .out(graph, tensor),
        program);
}

void fill(Graph &graph, const Tensor &tensor, unsigned, ComputeSet set, Number value) {
  fill(graph, tensor, setOf(graph, set).ops, value, {setOf(graph, set).label, SourceLocation()});
}

void fill(Graph &graph, const Tensor &tensor, const vector<Interval> &regions, unsigned,
          ComputeSet set, Number value) {
  fill(graph, tensor, Graph::TileToTensorMapping{regions}, set, value);
}

void fill(Graph &graph, const Tensor &tensor, const Graph::TileToTensorMapping &mapping,
          ComputeSet set, Number value) {
  if (!mapping.empty())
    fill(graph, concat(tensor.flatten().slices(mapping)), 0, set, value);
}

void zero(Graph &graph, const Tensor &tensor, Sequence &program, const DebugContext &context) {
  fill(graph, tensor, program, 0, named(context, "zero"));
}
void zero(Graph &graph, const Tensor &tensor, unsigned tile, ComputeSet set) {
  fill(graph, tensor, tile, set, 0);
}
void zero(Graph &graph, const Tensor &tensor, const vector<Interval> &regions, unsigned tile,
          ComputeSet set) {
  fill(graph, tensor, regions, tile, set, 0);
}
void zero(Graph &graph, const Tensor &tensor, const Graph::TileToTensorMapping &mapping,
          ComputeSet set) {
  fill(graph, tensor, mapping, set, 0);
}

namespace {

// `scaled_add` takes floats of one type and shape, and any other case is a `map`.
bool isPlain(const Tensor &a, const Tensor &b) {
  return a.elementType().isFloatingPoint() && a.elementType() == b.elementType() &&
         a.shape() == b.shape();
}

// The operands are a, b and then any scales.
void combine(const Call &call, const vector<Tensor> &operands, const Expr &scaleA, bool subtracts,
             const Expr &scaleB) {
  const Type type = operands[0].elementType(), wide = type.isFloatingPoint() ? FLOAT : type;
  const Mul a(Cast(_1, wide), Cast(scaleA, wide)), b(Cast(_2, wide), Cast(scaleB, wide));
  const DebugContext context = named(call.context, "scaledAdd");
  Call{call.graph, call.program, context, call.options}.map(
      Cast(BinaryOp(subtracts ? BinaryOpType::SUBTRACT : BinaryOpType::ADD, a, b), type), operands,
      &operands[0]);
}

Step scaledAdd(const Call &call, const Tensor &a, const Tensor &b) {
  ignore(call.options, "an element-wise op");
  return Step("scaled_add", call.context, "scaledAdd").tensors("in", {a, b}).out(call.graph, a);
}

} // namespace

void scaledAddTo(Graph &graph, const Tensor &a, const Tensor &b, float scaleB, REST) {
  if (isPlain(a, b))
    addOp(graph, scaledAdd(CALL, a, b).number("scale", scaleB), program);
  else
    combine(CALL, {a, b}, Const(1), false, Const(scaleB));
}

void scaledAddTo(Graph &graph, const Tensor &a, const Tensor &b, const Tensor &scaleB, REST) {
  if (isPlain(a, b) && scaleB.elementType() == FLOAT)
    addOp(graph, scaledAdd(CALL, a, b).tensor("scale", scaleB.reshape({})), program);
  else
    combine(CALL, {a, b, scaleB.reshape({})}, Const(1), false, _3);
}

void scaledSubtractFrom(Graph &graph, const Tensor &a, const Tensor &b, float scaleB, REST) {
  scaledAddTo(graph, a, b, -scaleB, program, context, options);
}
void scaledSubtractFrom(Graph &graph, const Tensor &a, const Tensor &b, const Tensor &scaleB,
                        REST) {
  combine(CALL, {a, b, scaleB.reshape({})}, Const(1), true, _3);
}
void scaledAddTo(Graph &graph, const Tensor &a, float scaleA, const Tensor &b, float scaleB, REST) {
  combine(CALL, {a, b}, Const(scaleA), false, Const(scaleB));
}
void scaledSubtractFrom(Graph &graph, const Tensor &a, float scaleA, const Tensor &b, float scaleB,
                        REST) {
  combine(CALL, {a, b}, Const(scaleA), true, Const(scaleB));
}
void scaledAddTo(Graph &graph, const Tensor &a, const Tensor &scaleA, const Tensor &b,
                 const Tensor &scaleB, REST) {
  combine(CALL, {a, b, scaleA.reshape({}), scaleB.reshape({})}, _3, false, _4);
}
void scaledSubtractFrom(Graph &graph, const Tensor &a, const Tensor &scaleA, const Tensor &b,
                        const Tensor &scaleB, REST) {
  combine(CALL, {a, b, scaleA.reshape({}), scaleB.reshape({})}, _3, true, _4);
}

} // namespace popops

#undef CALL
#undef FORMS
#undef LIST
#undef REST
