//! The grammar of expressions and views.

use ipusim_diagnostic::{Diagnostic, Result, diagnostic};

use super::number::{Number, Operator, overflow};
use crate::errors::excerpt;

/// The most brackets and signs inside each other.
const MAX_NESTING: u32 = 128;
const COMPARISON: u8 = 3;

/// Each operator with its precedence. One that starts another comes after it.
const OPERATORS: [(&str, Operator, u8); 13] = [
    ("||", Operator::Or, 1),
    ("&&", Operator::And, 2),
    ("==", Operator::Equal, COMPARISON),
    ("!=", Operator::Unequal, COMPARISON),
    ("<=", Operator::AtMost, COMPARISON),
    (">=", Operator::AtLeast, COMPARISON),
    ("<", Operator::Less, COMPARISON),
    (">", Operator::Greater, COMPARISON),
    ("+", Operator::Add, 4),
    ("-", Operator::Subtract, 4),
    ("*", Operator::Multiply, 5),
    ("/", Operator::Divide, 5),
    ("%", Operator::Remainder, 5),
];

/// Chains are flat, so that only brackets make a tree deep.
#[derive(Debug)]
pub(super) enum Ast<'a> {
    Number(Number),
    Name(&'a str),
    Not(Box<Self>),
    Negate(Box<Self>),
    /// Applied from left to right.
    Chain(Box<Self>, Vec<(Operator, Self)>),
    Call(&'a str, Vec<Self>),
    List(Vec<Self>),
    Suffixed(Box<Self>, Vec<Suffix<'a>>),
}

#[derive(Debug)]
pub(super) enum Suffix<'a> {
    Index(Vec<Subscript<'a>>),
    Method(&'a str, Vec<Ast<'a>>),
}

#[derive(Debug)]
pub(super) enum Subscript<'a> {
    At(Ast<'a>),
    /// Start, stop and step.
    Slice([Option<Ast<'a>>; 3]),
    Ellipsis,
    NewAxis,
}

impl<'a> Ast<'a> {
    /// What the suffixes, if any, apply to.
    pub fn base(&self) -> &Self {
        if let Self::Suffixed(base, _) = self { base.base() } else { self }
    }

    /// Whether `test` holds for this or for anything in it.
    pub fn any(&self, test: &mut dyn FnMut(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Number(_) | Self::Name(_) => false,
                Self::Not(inner) | Self::Negate(inner) => inner.any(test),
                Self::Chain(first, rest) => {
                    first.any(test) || rest.iter().any(|(_, next)| next.any(test))
                }
                Self::Call(_, items) | Self::List(items) => items.iter().any(|item| item.any(test)),
                Self::Suffixed(base, suffixes) => {
                    base.any(test)
                        || suffixes.iter().flat_map(Suffix::operands).any(|inner| inner.any(test))
                }
            }
    }
}

impl<'a> Suffix<'a> {
    pub fn operands(&self) -> impl Iterator<Item = &Ast<'a>> {
        let (subscripts, arguments) = match self {
            Self::Index(subscripts) => (&subscripts[..], &[][..]),
            Self::Method(_, arguments) => (&[][..], &arguments[..]),
        };
        let of_subscripts = subscripts.iter().flat_map(|subscript| match subscript {
            Subscript::At(index) => [Some(index), None, None],
            Subscript::Slice(parts) => parts.each_ref().map(Option::as_ref),
            _ => [None; 3],
        });
        of_subscripts.flatten().chain(arguments)
    }
}

/// Commas outside any brackets make a list, as in `--param kernel=3,3`.
pub(super) fn parse(text: &str) -> Result<Ast<'_>> {
    let mut parser = Parser { text, rest: text.trim_start(), depth: 0 };
    let ast = parser.group()?;
    if !parser.rest.is_empty() {
        return Err(parser.expected("an operator or the end"));
    }
    Ok(ast)
}

pub(crate) fn is_identifier(text: &str) -> bool {
    !text.starts_with(|c: char| c.is_ascii_digit()) && !text.is_empty() && word(text) == text
}

/// The letters, digits and underscores at the start. All but spaces outside ASCII count as letters.
fn word(text: &str) -> &str {
    let ends =
        |c: char| c.is_whitespace() || c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_';
    &text[..text.find(ends).unwrap_or(text.len())]
}

struct Parser<'a> {
    text: &'a str,
    /// Never starts with a space.
    rest: &'a str,
    depth: u32,
}

impl<'a> Parser<'a> {
    fn take(&mut self, len: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest.trim_start();
        taken
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.starts_with(token) && !self.take(token.len()).is_empty()
    }

    fn need(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn expected(&self, what: &str) -> Diagnostic {
        let found = match self.rest {
            "" => "the end".to_owned(),
            rest => format!("`{}`", excerpt(rest)),
        };
        diagnostic!(Syntax, "in `{}`: expected {what}, found {found}", excerpt(self.text))
    }

    /// Items between commas, up to a closing bracket or the end, which is left.
    fn items<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.rest.is_empty() && !self.rest.starts_with([')', ']']) {
            items.push(item(self)?);
            if !self.eat(",") {
                break;
            }
        }
        Ok(items)
    }

    fn arguments(&mut self, close: &str) -> Result<Vec<Ast<'a>>> {
        let items = self.items(Self::expression)?;
        self.need(close).map(|()| items)
    }

    /// An expression, or a tuple of them.
    fn group(&mut self) -> Result<Ast<'a>> {
        let first = self.expression()?;
        if !self.eat(",") {
            return Ok(first);
        }
        Ok(Ast::List([first].into_iter().chain(self.items(Self::expression)?).collect()))
    }

    fn expression(&mut self) -> Result<Ast<'a>> {
        self.chain(0)
    }

    /// Operands joined by the operators that bind more tightly than `outer`.
    fn chain(&mut self, outer: u8) -> Result<Ast<'a>> {
        let (first, mut rest, mut last) = (self.operand()?, Vec::new(), 0);
        while let Some(&(token, operator, precedence)) =
            OPERATORS.iter().find(|(token, ..)| self.rest.starts_with(token))
            && precedence > outer
        {
            if (last, precedence) == (COMPARISON, COMPARISON) {
                return Err(self.expected("`&&` or `||` between comparisons"));
            }
            self.take(token.len());
            rest.push((operator, self.chain(precedence)?));
            last = precedence;
        }
        Ok(if rest.is_empty() { first } else { Ast::Chain(first.into(), rest) })
    }

    fn operand(&mut self) -> Result<Ast<'a>> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            let text = excerpt(self.text);
            return Err(diagnostic!(Limit, "`{text}` is nested more than {MAX_NESTING} deep"));
        }
        let operand = if self.eat("-") {
            Ast::Negate(self.operand()?.into())
        } else if self.eat("!") {
            Ast::Not(self.operand()?.into())
        } else if self.eat("+") {
            self.operand()?
        } else {
            let (base, suffixes) = (self.atom()?, self.suffixes()?);
            if suffixes.is_empty() { base } else { Ast::Suffixed(base.into(), suffixes) }
        };
        self.depth -= 1;
        Ok(operand)
    }

    fn atom(&mut self) -> Result<Ast<'a>> {
        let digits = self.rest.strip_prefix('.').unwrap_or(self.rest);
        if digits.starts_with(|c: char| c.is_ascii_digit()) {
            self.number().map(Ast::Number)
        } else if self.eat("[") {
            self.arguments("]").map(Ast::List)
        } else if self.eat("(") {
            let inner = self.group()?;
            self.need(")").map(|()| inner)
        } else if let Some((name, _)) =
            self.rest.strip_prefix('\'').and_then(|x| x.split_once('\''))
        {
            self.take(name.len() + 2);
            Ok(Ast::Name(name))
        } else {
            let name = self.name()?;
            Ok(if self.eat("(") { Ast::Call(name, self.arguments(")")?) } else { Ast::Name(name) })
        }
    }

    /// A name may have dots in it, as `conv1.weight` has, but stops before a method.
    fn name(&mut self) -> Result<&'a str> {
        let mut len = word(self.rest).len();
        if len == 0 {
            return Err(self.expected("a number or a name"));
        }
        while let Some(after) = self.rest[len..].strip_prefix('.')
            && let part @ 1.. = word(after).len()
            && !after[part..].trim_start().starts_with('(')
        {
            len += 1 + part;
        }
        Ok(self.take(len))
    }

    fn number(&mut self) -> Result<Number> {
        let bytes = self.rest.as_bytes();
        let continues = |&at: &usize| match bytes[at] {
            b'+' | b'-' => bytes[at - 1].eq_ignore_ascii_case(&b'e'),
            byte => byte.is_ascii_alphanumeric() || b"._".contains(&byte),
        };
        let len = (0..bytes.len()).take_while(continues).count();
        let digits = self.rest[..len].replace('_', "");
        let number = if digits.bytes().all(|byte| byte.is_ascii_digit()) {
            Number::Int(digits.parse().map_err(|_| overflow())?)
        } else {
            Number::Float(digits.parse().map_err(|_| self.expected("a number"))?)
        };
        self.take(len);
        Ok(number)
    }

    fn suffixes(&mut self) -> Result<Vec<Suffix<'a>>> {
        let mut suffixes = Vec::new();
        loop {
            if self.eat("[") {
                let subscripts = self.items(Self::subscript)?;
                if subscripts.is_empty() {
                    return Err(self.expected("an index or a slice"));
                }
                self.need("]")?;
                suffixes.push(Suffix::Index(subscripts));
            } else if self.eat(".") {
                let method = self.name()?;
                self.need("(")?;
                suffixes.push(Suffix::Method(method, self.arguments(")")?));
            } else {
                return Ok(suffixes);
            }
        }
    }

    fn subscript(&mut self) -> Result<Subscript<'a>> {
        if self.eat("...") {
            return Ok(Subscript::Ellipsis);
        }
        let start = self.bound()?;
        if !self.eat(":") {
            return match start {
                Some(Ast::Name("None")) => Ok(Subscript::NewAxis),
                Some(index) => Ok(Subscript::At(index)),
                None => Err(self.expected("an index or a slice")),
            };
        }
        let stop = self.bound()?;
        let step = if self.eat(":") { self.bound()? } else { None };
        Ok(Subscript::Slice([start, stop, step]))
    }

    fn bound(&mut self) -> Result<Option<Ast<'a>>> {
        let is_absent = self.rest.is_empty() || self.rest.starts_with([':', ',', ']']);
        if is_absent { Ok(None) } else { self.expression().map(Some) }
    }
}
