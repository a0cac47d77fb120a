//! What a vertex's field can be given.

use ipusim_diagnostic::diagnostic;
use ipusim_graph::internal::*;
use ipusim_graph::{Array, ComputeSet, Edge, Init};
use ipusim_vertex::{DType, Element, Elements, Field, Form, Role, with_any_element};

use super::keys::read_type;
use super::tensors::element;
use crate::errors::{Read, all, join};
use crate::language::{Each, Formula, Number, Scope, ViewFormula};
use crate::tree::{Data, Node};

/// The longest table of state that `fill` may make.
const MAX_FILLED_STATE: u64 = 1 << 24;
const KEYS: [&str; 11] =
    ["view", "rows", "each", "where", "values", "fill", "len", "type", "if", "then", "else"];

/// The value of a field, parsed once for a family of vertices.
pub(super) enum FieldValue<'a> {
    View(ViewFormula<'a>),
    /// Each entry of its first dimension.
    Rows(ViewFormula<'a>),
    /// One number, or a list of them.
    Values(DType, Formula<'a>),
    Fill {
        dtype: DType,
        value: Formula<'a>,
        len: Formula<'a>,
    },
    List(Vec<Self>),
    Generated(Each<'a>, Box<Self>),
    If {
        cond: Formula<'a>,
        then: Box<Self>,
        otherwise: Box<Self>,
    },
}

/// What one vertex's field is given: edges, or words of state.
#[derive(Default)]
pub(super) struct Connection {
    pub edges: Vec<Edge>,
    pub state: Option<(DType, Vec<u32>)>,
}

impl Connection {
    /// The number of elements.
    pub fn len(&self) -> u64 {
        let words = self.state.as_ref().map_or(0, |(_, words)| words.len() as u64);
        self.edges.iter().map(|edge| edge.extent().len).fold(words, u64::saturating_add)
    }

    fn add_state(&mut self, dtype: DType, values: impl Iterator<Item = f64>) {
        let (_, words) = self.state.get_or_insert((dtype, Vec::new()));
        with_any_element!(dtype, T => words.extend(values.map(|value| T::from_f64(value).to_word())));
    }
}

impl<'a> FieldValue<'a> {
    pub fn read(node: &'a Node, field: &Field, scope: &mut Scope<'a>) -> Read<Self> {
        let dtype = field.dtype.unwrap_or(DType::F32);
        let takes_number = field.role == Role::State
            || (field.role, field.form) == (Role::Input, Form::Scalar) && !scope.is_view(node);
        match &node.data {
            Data::Table(_) => Self::read_table(node, field, scope),
            Data::List(items) => {
                all(items.iter().map(|item| Self::read(item, field, scope))).map(Self::List)
            }
            _ if takes_number => Ok(Self::Values(dtype, scope.formula(node)?)),
            Data::Text(_) => scope.view_formula(node).map(Self::View),
            _ => {
                let error =
                    diagnostic!(BadType, "the field `{}` takes a view, not a number", field.name);
                let help =
                    "an input may be a constant: `{ values = [...] }` or `{ fill = 0, len = 8 }`";
                Err(node.blame(error.with_help(help)))
            }
        }
    }

    fn read_table(node: &'a Node, field: &Field, scope: &mut Scope<'a>) -> Read<Self> {
        let has = |key| node.get(key).is_some();
        let dtype = node.get("type").map_or(Ok(field.dtype.unwrap_or(DType::F32)), read_type);
        if has("if") {
            node.table("`if`", &["if", "then", "else"], |table| {
                let cond = scope.formula(table.need("if")?);
                let then = table.need("then").and_then(|node| Self::read(node, field, scope));
                let otherwise = table.maybe("else", |node| Self::read(node, field, scope));
                let (cond, then, otherwise) = join!(cond, then, otherwise)?;
                let otherwise = otherwise.unwrap_or(Self::List(Vec::new()));
                Ok(Self::If { cond, then: then.into(), otherwise: otherwise.into() })
            })
        } else if has("view") {
            node.table("a generated list", &["view", "each", "where"], |table| {
                let item = |scope: &mut _| Self::read(table.need("view")?, field, scope);
                Each::read(table, scope, item)
                    .map(|(each, item)| Self::Generated(each, item.into()))
            })
        } else if has("rows") {
            node.table("a list of rows", &["rows"], |table| {
                scope.view_formula(table.need("rows")?).map(Self::Rows)
            })
        } else if has("values") {
            node.table("a constant", &["values", "type"], |table| {
                let values = scope.formula(table.need("values")?);
                join!(dtype, values).map(|(dtype, values)| Self::Values(dtype, values))
            })
        } else if has("fill") {
            node.table("a constant", &["fill", "len", "type"], |table| {
                let [value, len] = ["fill", "len"].map(|key| scope.formula(table.need(key)?));
                join!(dtype, value, len).map(|(dtype, value, len)| Self::Fill { dtype, value, len })
            })
        } else {
            node.table("a field", &KEYS, |_| Ok(()))?;
            Err(node.blame(diagnostic!(
                BadValue,
                "a table for a field needs `view`, `rows`, `values`, `fill` or `if`"
            )))
        }
    }

    /// Adds what it stands for, with the variables as they are in `scope`, to `connection`.
    pub fn connect(
        &self,
        field: &Field,
        scope: &mut Scope<'a>,
        set: &mut ComputeSet,
        connection: &mut Connection,
    ) -> Read<()> {
        match *self {
            Self::View(ref view) => connection.edges.push(set.edge(&scope.evaluate_view(view)?)),
            Self::Rows(ref view) => {
                let whole = scope.evaluate_view(view)?;
                let rows = view.node.check(whole.dimension(0).map(|dim| whole.shape()[dim]))?;
                ipusim_region::spend(rows);
                for row in 0..rows as i64 {
                    connection.edges.push(set.edge(&view.node.check(whole.index(0, row))?));
                }
            }
            Self::Values(dtype, ref formula) => {
                let numbers = scope.evaluate(formula)?;
                let values = numbers.items().iter().map(|&number| constant(dtype, number));
                let values: Vec<f64> = formula.node.check(values.collect())?;
                if field.role == Role::State {
                    connection.add_state(dtype, values.into_iter());
                } else {
                    let len = values.len() as u64;
                    let init = match values[..] {
                        [value] => Init::Fill(value),
                        _ => {
                            let elements = Elements::from_f64(dtype, values.into_iter());
                            Init::Values(Array::from_elements(&[len], elements)?)
                        }
                    };
                    connection.edges.push(formula.node.check(set.constant(dtype, len, init))?);
                }
            }
            Self::Fill { dtype, ref value, len: ref formula } => {
                let value = value.node.check(constant(dtype, scope.evaluate_as(value, Ok)?))?;
                let len = scope.evaluate_as(formula, Number::count)?;
                if field.role != Role::State {
                    let edge = set.constant(dtype, len, Init::Fill(value));
                    connection.edges.push(formula.node.check(edge)?);
                } else if len.saturating_add(connection.len()) <= MAX_FILLED_STATE {
                    connection.add_state(dtype, std::iter::repeat_n(value, len as usize));
                } else {
                    let error = diagnostic!(
                        Limit,
                        "a table of state has more than {MAX_FILLED_STATE} numbers"
                    );
                    return Err(formula.node.blame(error));
                }
            }
            Self::List(ref items) => {
                items.iter().try_for_each(|item| item.connect(field, scope, set, connection))?;
            }
            Self::Generated(ref each, ref item) => {
                each.repeat(scope, &mut |scope| item.connect(field, scope, set, connection))?;
            }
            Self::If { ref cond, ref then, ref otherwise } => {
                let chosen = if scope.evaluate_as(cond, Ok)?.is_true() { then } else { otherwise };
                chosen.connect(field, scope, set, connection)?;
            }
        }
        Ok(())
    }
}

/// `number`, if a vertex can be given it as a `dtype`.
fn constant(dtype: DType, number: Number) -> ipusim_diagnostic::Result<f64> {
    match element(dtype, number)? {
        value if dtype.is_overflowed_by(value) => {
            Err(diagnostic!(BadValue, "{number} is past {dtype}'s range"))
        }
        value => Ok(value),
    }
}
