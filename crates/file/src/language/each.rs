//! `each` and `where`: one entry that stands for many.

use ipusim_diagnostic::diagnostic;
use ipusim_graph::MAX_VERTICES;

use super::syntax::{Ast, is_identifier};
use super::{Formula, Number, Scope};
use crate::errors::{Read, all, join};
use crate::tree::{Node, Table};

const MAX_VARIABLES: usize = 32;
/// Of one `each`, with those round it.
const MAX_COMBINATIONS: u64 = MAX_VERTICES as u64;
/// Of all the loops in a file.
const MAX_ROUNDS: u64 = 4 * MAX_COMBINATIONS;

/// The loops of an entry. The last variable changes fastest; a count may use those before it.
pub(crate) struct Each<'a> {
    counts: Vec<(&'a str, Formula<'a>)>,
    filter: Option<Formula<'a>>,
    node: &'a Node,
}

impl<'a> Each<'a> {
    /// Reads the `each` and `where` of `table`, and with their variables in scope the rest of it.
    pub fn read<T>(
        table: Table<'a, '_>,
        scope: &mut Scope<'a>,
        rest: impl FnOnce(&mut Scope<'a>) -> Read<T>,
    ) -> Read<(Self, T)> {
        let node = table.get("each").unwrap_or(table.node);
        let entries = table.maybe("each", |each| each.entries("variables and their counts"))?;
        let entries = entries.unwrap_or_default();
        if entries.len() > MAX_VARIABLES {
            let error = diagnostic!(Limit, "an `each` has more than {MAX_VARIABLES} variables");
            return Err(node.blame(error));
        }
        let outer = scope.variables.len();
        let counts = all(entries.iter().map(|entry| {
            let count = scope.formula(&entry.value);
            scope.variables.push((&entry.key, 0));
            if !is_identifier(&entry.key) {
                let error = diagnostic!(BadValue, "`{}` cannot name a variable", entry.key);
                return Err(entry.blame_key(error));
            }
            Ok((&*entry.key, count?))
        }));
        let filter = table.maybe("where", |node| scope.formula(node));
        let rest = rest(scope);
        scope.variables.truncate(outer);
        let (counts, filter, rest) = join!(counts, filter, rest)?;
        Ok((Self { counts, filter, node }, rest))
    }

    /// Runs `body` for each combination. It stops at the first that fails, and says which it was.
    pub fn repeat(
        &self,
        scope: &mut Scope<'a>,
        body: &mut dyn FnMut(&mut Scope<'a>) -> Read<()>,
    ) -> Read<()> {
        let (outer, repeats) = (scope.variables.len(), scope.repeats);
        let (here, always) = self.fixed_combinations(scope)?;
        if here == 0 {
            return Ok(());
        }
        if here.max(always) > MAX_COMBINATIONS {
            let error =
                diagnostic!(Limit, "`each` makes more than {MAX_COMBINATIONS} combinations");
            return Err(self.node.blame(error));
        }
        scope.repeats = if self.filter.is_some() { 1 } else { always };
        let mut result = self.run_loops(&self.counts, scope, body);
        if let Err(errors) = &mut result
            && scope.variables.len() > outer
        {
            let values = scope.variables[outer..].iter().map(|(name, x)| format!("{name} = {x}"));
            let note = format!("with {}", values.collect::<Vec<_>>().join(", "));
            errors.iter_mut().for_each(|error| error.notes.push(note.clone()));
        }
        scope.variables.truncate(outer);
        scope.repeats = repeats;
        result
    }

    /// The number of combinations, if that is known before the loops start.
    pub fn known_combinations(&self, scope: &Scope) -> Option<u64> {
        let counts = self.counts.iter().map(|(_, count)| {
            let is_variable = |name: &str| self.counts.iter().any(|&(own, _)| own == name);
            let varies = count.ast.any(&mut |ast| matches!(ast, Ast::Name(x) if is_variable(x)));
            (!varies).then(|| scope.evaluate_as(count, Number::count).ok()).flatten()
        });
        let product = { counts }.try_fold(1u64, |all, count| Some(all.saturating_mul(count?)));
        product.filter(|_| self.filter.is_none())
    }

    /// The product of the counts that are known before the loops start, and of those that are the
    /// same in every round of the loops outside, times those rounds.
    fn fixed_combinations(&self, scope: &Scope) -> Read<(u64, u64)> {
        let (mut here, mut always) = (1u64, scope.repeats);
        for (place, (_, count)) in self.counts.iter().enumerate() {
            let uses = |is_variable: &dyn Fn(&str) -> bool| {
                count.ast.any(&mut |ast| matches!(ast, Ast::Name(name) if is_variable(name)))
            };
            if !uses(&|name| self.counts[..place].iter().any(|&(own, _)| own == name)) {
                let count = scope.evaluate_as(count, Number::count)?;
                here = here.saturating_mul(count);
                if !uses(&|name| scope.variables.iter().any(|&(own, _)| own == name)) {
                    always = always.saturating_mul(count);
                }
            }
        }
        Ok((here, always))
    }

    /// After an error the variables keep the values that led to it.
    fn run_loops(
        &self,
        counts: &[(&'a str, Formula<'a>)],
        scope: &mut Scope<'a>,
        body: &mut dyn FnMut(&mut Scope<'a>) -> Read<()>,
    ) -> Read<()> {
        let Some(((name, count), inner)) = counts.split_first() else {
            let is_kept = |filter| scope.evaluate_as(filter, Ok).map(Number::is_true);
            return if self.filter.as_ref().map_or(Ok(true), is_kept)? {
                body(scope)
            } else {
                Ok(())
            };
        };
        let count = scope.evaluate_as(count, Number::count)?;
        let rounds = scope.names.rounds.get().saturating_add(count);
        if rounds > MAX_ROUNDS {
            let error =
                diagnostic!(Limit, "the file's `each`es make more than {MAX_ROUNDS} rounds");
            return Err(self.node.blame(error));
        }
        scope.names.rounds.set(rounds);
        for value in 0..count as i64 {
            scope.variables.push((name, value));
            self.run_loops(inner, scope, body)?;
            scope.variables.pop();
        }
        Ok(())
    }
}
