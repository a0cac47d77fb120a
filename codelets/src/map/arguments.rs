//! What stands between the angle brackets of an element-wise codelet's name.

use std::fmt;
use std::sync::Arc;

use ipusim_vertex::Argument;

use super::{Broadcast, Map};
use crate::arguments;
use crate::expression::Expression;

/// What comes before an operand's type.
const PREFIXES: [(&str, Broadcast); 3] =
    [("scalar", Broadcast::Scalar), ("inner", Broadcast::Inner), ("outer", Broadcast::Outer)];

/// All four texts are one argument, since the expression is compiled for the types.
#[derive(Clone, Debug)]
pub struct Arguments<const LIST: bool, const BY_ROWS: bool>(Arc<Map>);

impl<const LIST: bool, const BY_ROWS: bool> Arguments<LIST, BY_ROWS> {
    pub(super) fn new(map: Map) -> Self {
        Self(Arc::new(map))
    }
}

impl<const LIST: bool, const BY_ROWS: bool> Argument for Arguments<LIST, BY_ROWS> {
    type Value<'a> = &'a Map;
    const EXAMPLES: &'static [&'static str] =
        &["relu(_1 + _2)", "[f16, inner f16]", "f16", "false"];

    fn parse(given: &[&str]) -> Result<Self, String> {
        let operands = given[1].trim();
        let operands =
            operands.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(operands);
        let (mut types, mut broadcasts) = (Vec::new(), Vec::new());
        for operand in operands.trim().split_terminator(',') {
            let (broadcast, dtype) = match operand.trim().split_once(char::is_whitespace) {
                Some((prefix, dtype)) => {
                    (arguments::choice("a broadcast", prefix, &PREFIXES)?, dtype)
                }
                None => (Broadcast::Full, operand),
            };
            types.push(arguments::dtype(dtype)?);
            broadcasts.push(broadcast);
        }
        let out = arguments::dtype(given[2])?;
        let expression = Expression::compile(given[0].trim(), &types, Some(out))
            .map_err(|error| error.message.clone())?;
        if expression.dtype() != out {
            return Err(format!("the expression gives {}, not {out}", expression.dtype()));
        }
        Ok(Self::new(Map {
            expression: Arc::new(expression),
            broadcasts,
            in_place: arguments::flag(given[3])?,
            list: LIST,
            by_rows: BY_ROWS,
        }))
    }

    #[inline]
    fn value(&self) -> &Map {
        &self.0
    }
}

impl<const LIST: bool, const BY_ROWS: bool> fmt::Display for Arguments<LIST, BY_ROWS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Map { expression, broadcasts, in_place, .. } = &*self.0;
        let operands = expression.operands().iter().zip(broadcasts).map(|(dtype, &broadcast)| {
            let prefix = PREFIXES.iter().find(|prefix| prefix.1 == broadcast);
            prefix.map_or(dtype.to_string(), |(word, _)| format!("{word} {dtype}"))
        });
        let operands = operands.collect::<Vec<_>>().join(", ");
        write!(f, "{}, [{operands}], {}, {in_place}", expression.text(), expression.dtype())
    }
}
