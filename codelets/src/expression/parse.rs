//! Text to terms in postfix order.

use ipusim_diagnostic::{Diagnostic, Result, diagnostic, unknown_name};
use ipusim_vertex::DType;

use super::{MAX_NESTING, Operator};

/// The infix operators, from the loosest to the tightest. A symbol comes before its prefixes.
const LEVELS: [&[Operator]; 5] = {
    use Operator::*;
    [&[Or], &[And], &[Eq, Ne, Le, Ge, Lt, Gt], &[Add, Sub], &[Mul, Div, Rem]]
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Term {
    /// As written: counted from 1.
    Operand(usize),
    Number(f64),
    Boolean(bool),
    /// A named part, counted from 0.
    Named(usize),
    Apply(Operator),
}

/// The terms of an expression, each with the byte that it starts at.
pub(super) struct Syntax<'a> {
    text: &'a str,
    pub terms: Vec<(Term, usize)>,
}

impl Syntax<'_> {
    /// Adds to `error` where in the text it is.
    pub fn place(&self, at: usize, mut error: Diagnostic) -> Diagnostic {
        let place = match self.text[..at].chars().count() + 1 {
            _ if at == self.text.len() => "the end".to_owned(),
            character => format!("character {character}"),
        };
        error.message = format!("at {place} of the expression: {}", error.message);
        error
    }
}

pub(super) fn parse(text: &str) -> Result<Syntax<'_>> {
    let syntax = Syntax { text, terms: Vec::new() };
    let mut parser = Parser { syntax, rest: text, nesting: 0, names: Vec::new() };
    while let Some(name) = parser.definition() {
        parser.infix(0)?;
        if !parser.eat(";") {
            return Err(parser.expected("`;`"));
        }
        parser.names.push(name);
    }
    parser.infix(0)?;
    if !parser.rest.is_empty() {
        let help = "a power is `pow(a, b)`, and a choice `select(condition, a, b)`";
        return Err(parser.expected("an operator").with_help(help));
    }
    Ok(parser.syntax)
}

struct Parser<'a> {
    syntax: Syntax<'a>,
    rest: &'a str,
    nesting: usize,
    names: Vec<&'a str>,
}

impl<'a> Parser<'a> {
    /// Skips spaces, and gives the place of what follows.
    fn here(&mut self) -> usize {
        self.rest = self.rest.trim_start();
        self.syntax.text.len() - self.rest.len()
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.here();
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn expected(&mut self, what: &str) -> Diagnostic {
        let at = self.here();
        let found = self.rest.chars().next().map(|c| format!(" but found `{}`", c.escape_debug()));
        let error = diagnostic!(Syntax, "expected {what}{}", found.unwrap_or_default());
        self.syntax.place(at, error)
    }

    /// Takes `name =`, if that comes next.
    fn definition(&mut self) -> Option<&'a str> {
        self.here();
        let len = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?;
        let (name, rest) = self.rest.split_at(len);
        let rest = rest.trim_start().strip_prefix('=').filter(|rest| !rest.starts_with('='))?;
        name.starts_with(char::is_alphabetic).then(|| {
            self.rest = rest;
            name
        })
    }

    /// An expression whose operators are of level `loosest` or tighter.
    fn infix(&mut self, loosest: usize) -> Result<()> {
        self.prefix()?;
        loop {
            let at = self.here();
            let mut operators = (loosest..LEVELS.len())
                .flat_map(|level| LEVELS[level].iter().map(move |&operator| (level, operator)));
            let Some((level, operator)) = operators.find(|(_, next)| self.eat(next.name())) else {
                return Ok(());
            };
            self.infix(level + 1)?;
            self.syntax.terms.push((Term::Apply(operator), at));
        }
    }

    fn prefix(&mut self) -> Result<()> {
        let at = self.here();
        if self.nesting > MAX_NESTING {
            let error = diagnostic!(Limit, "the nesting is more than {MAX_NESTING} deep");
            return Err(self.syntax.place(at, error));
        }
        self.nesting += 1;
        if self.eat("-") {
            self.prefix()?;
            match self.syntax.terms.last_mut() {
                // So that the least integer of a type can be written.
                Some((Term::Number(value), start)) => (*value, *start) = (-*value, at),
                _ => self.syntax.terms.push((Term::Apply(Operator::Neg), at)),
            }
        } else if self.eat("!") {
            self.prefix()?;
            self.syntax.terms.push((Term::Apply(Operator::Not), at));
        } else if self.eat("+") {
            self.prefix()?;
        } else if self.eat("(") {
            self.infix(0)?;
            self.close("`)`")?;
        } else {
            let term = self.word(at)?;
            self.syntax.terms.push((term, at));
        }
        self.nesting -= 1;
        Ok(())
    }

    fn close(&mut self, expected: &str) -> Result<()> {
        if self.eat(")") { Ok(()) } else { Err(self.expected(expected)) }
    }

    /// A number, an operand, a named constant or a call.
    fn word(&mut self, at: usize) -> Result<Term> {
        let is_number = self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '.');
        let mut last = ' ';
        let ends = |c: char| {
            let in_number = c == '.' || matches!((last, c), ('e' | 'E', '+' | '-'));
            last = c;
            !(c.is_ascii_alphanumeric() || c == '_' || is_number && in_number)
        };
        let word;
        (word, self.rest) = self.rest.split_at(self.rest.find(ends).unwrap_or(self.rest.len()));
        if word.is_empty() {
            return Err(self.expected("a number, an operand such as `_1`, or a function"));
        }
        if is_number {
            let number = word.parse().ok().filter(|value: &f64| value.is_finite());
            let error = || self.syntax.place(at, diagnostic!(Syntax, "`{word}` is not a number"));
            return number.map(Term::Number).ok_or_else(error);
        }
        if let Some(Ok(number)) = word.strip_prefix('_').map(str::parse) {
            return Ok(Term::Operand(number));
        }
        if let Some(place) = self.names.iter().rposition(|&name| name == word) {
            return Ok(Term::Named(place));
        }
        Ok(match word.to_ascii_lowercase().as_str() {
            "true" => Term::Boolean(true),
            "false" => Term::Boolean(false),
            "inf" => Term::Number(f64::INFINITY),
            "nan" => Term::Number(f64::NAN),
            _ => Term::Apply(self.call(word, at)?),
        })
    }

    fn call(&mut self, name: &'a str, at: usize) -> Result<Operator> {
        let casts = DType::ALL.iter().map(|&dtype| Operator::Cast(dtype));
        let mut functions = Operator::ALL.iter().copied().chain(casts);
        let names = functions.clone().map(Operator::name);
        let found = functions.find(|function| function.name().eq_ignore_ascii_case(name));
        let Some(function) = found.or(DType::from_name(name).map(Operator::Cast)) else {
            let error = if self.eat("(") {
                unknown_name("function", name, names.filter(|n| n.starts_with(char::is_alphabetic)))
            } else {
                diagnostic!(UnknownName, "`{name}` names nothing")
                    .with_help("the operands are `_1`, `_2` and so on")
            };
            return Err(self.syntax.place(at, error));
        };
        if !self.eat("(") {
            return Err(self.expected("`(`"));
        }
        let mut given = 0;
        while given == 0 || self.eat(",") {
            self.infix(0)?;
            given += 1;
        }
        self.close("`,` or `)`")?;
        let arity = function.arity();
        if given != arity {
            let plural = if arity == 1 { "" } else { "s" };
            let error = diagnostic!(Syntax, "`{name}` takes {arity} argument{plural}, not {given}");
            return Err(self.syntax.place(at, error));
        }
        Ok(function)
    }
}
