// Expressions for `map`. Each class only constructs an `Expr`, so converting one loses nothing.
#pragma once

#include <memory>
#include <poplar/Type.hpp>
#include <popops/ExprOp.hpp>

namespace popops {

namespace expr {

struct Term;

class Expr {
public:
  Expr(const Expr &other);
  Expr &operator=(const Expr &other);
  virtual ~Expr();

  std::unique_ptr<Expr> clone() const;
  const Term &root() const { return *term; }

protected:
  Expr();
  std::shared_ptr<const Term> term;
};

struct Any : Expr {
  Any(const Expr &expr) : Expr(expr) {}
};

// It takes the type of its neighbour.
struct Const : Expr {
  template <class T, class = poplar::detail::IfNumber<T>>
  Const(T value) : Const(poplar::detail::Number(value), std::is_same<T, bool>::value) {}

private:
  Const(poplar::detail::Number value, bool isBool);
};

struct ConstHalf : Const {
  ConstHalf(float value) : Const(value) {}
};

inline ConstHalf operator""_half(long double value) { return ConstHalf(float(value)); }

// The operands count from 1.
struct PlaceHolder : Expr {
  PlaceHolder(unsigned index);
};

extern const PlaceHolder _1, _2, _3, _4, _5, _6, _7, _8, _9, _10, _11, _12, _13, _14, _15, _16, _17,
    _18, _19, _20;

struct Cast : Expr {
  Cast(const Expr &a, const poplar::Type &type);
};

struct UnaryOp : Expr {
  UnaryOp(UnaryOpType op, const Expr &a);
};

struct BinaryOp : Expr {
  BinaryOp(BinaryOpType op, const Expr &a, const Expr &b);
};

struct TernaryOp : Expr {
  TernaryOp(TernaryOpType op, const Expr &a, const Expr &b, const Expr &c);
};

// An argument of an operator: an expression, or a bare number.
struct Operand : Expr {
  Operand(const Expr &expr) : Expr(expr) {}
  template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value>::type>
  Operand(T value) : Expr(Const(value)) {}
};

#define IPUSIM_CLASS(Class, ENUMERATOR, function, text)                                            \
  struct Class : UnaryOp {                                                                         \
    explicit Class(const Expr &a);                                                                 \
  };
IPUSIM_UNARY(IPUSIM_CLASS)
#undef IPUSIM_CLASS
#define IPUSIM_CLASS(Class, ENUMERATOR, function, text)                                            \
  struct Class : BinaryOp {                                                                        \
    Class(const Operand &a, const Operand &b);                                                     \
  };
IPUSIM_BINARY(IPUSIM_CLASS)
#undef IPUSIM_CLASS
#define IPUSIM_CLASS(Class, ENUMERATOR, function, text)                                            \
  struct Class : TernaryOp {                                                                       \
    Class(const Operand &a, const Operand &b, const Operand &c);                                   \
  };
IPUSIM_TERNARY(IPUSIM_CLASS)
#undef IPUSIM_CLASS

#define IPUSIM_SYMBOL(Class, symbol) Class operator symbol(const Operand &a, const Operand &b);
IPUSIM_SYMBOLS(IPUSIM_SYMBOL)
#undef IPUSIM_SYMBOL
Neg operator-(const Expr &a);
Not operator!(const Expr &a);
BitwiseNot operator~(const Expr &a);

} // namespace expr

} // namespace popops
