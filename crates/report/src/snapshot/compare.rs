//! What moved between two snapshots.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use super::{Snapshot, TOTALS};
use crate::text::{columns, grouped, printable};

const MOST_CHANGES_SHOWN: usize = 40;

/// One figure that differs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    /// The kind of a step; or "total" for all the cycles, or "memory".
    pub kind: &'static str,
    /// The name of the step or of the figure.
    pub name: String,
    /// What it was, unless the step is new.
    pub before: Option<u64>,
    /// What it is, unless the step has gone.
    pub after: Option<u64>,
}

/// Everything that differs between two snapshots. It shows as a table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Comparison {
    /// The totals, then the steps with the largest change first.
    pub changes: Vec<Change>,
    /// The machine's keys and the parameters that differ, each after a `-` or a `+`.
    pub settings: Vec<String>,
}

impl Snapshot {
    /// How `newer` differs. Steps are matched by kind and name, and those that share both in order.
    pub fn compare(&self, newer: &Self) -> Comparison {
        let mut by_name = BTreeMap::<_, [Vec<u64>; 2]>::new();
        for (side, snapshot) in [self, newer].into_iter().enumerate() {
            for row in &snapshot.steps {
                by_name.entry((&row.name, row.kind)).or_default()[side].push(row.cycles);
            }
        }
        let mut steps = Vec::new();
        for ((name, kind), [mut before, mut after]) in by_name {
            // A step that is added among its namesakes then moves none of those after it.
            while before.last().is_some() && before.last() == after.last() {
                before.pop();
                after.pop();
            }
            steps.extend((0..before.len().max(after.len())).map(|place| Change {
                kind: kind.name(),
                name: name.clone(),
                before: before.get(place).copied(),
                after: after.get(place).copied(),
            }));
        }
        steps.sort_by_key(|change| Reverse(change.distance()));

        let totals = (0..TOTALS.len()).map(|place| Change {
            kind: if place == 0 { "total" } else { "memory" },
            name: TOTALS[place].to_owned(),
            before: Some(self.totals[place]),
            after: Some(newer.totals[place]),
        });
        // A JSON result has neither the parameters nor the compilers.
        let is_shared = |line: &&String| {
            self.has_params == newer.has_params
                || !["param ", "counted "].iter().any(|x| line.starts_with(x))
        };
        let [old, new] =
            [self, newer].map(|x| BTreeSet::from_iter(x.settings.iter().filter(is_shared)));
        let gone = old.difference(&new).map(|line| format!("- {line}"));
        Comparison {
            changes: totals.chain(steps).filter(|change| change.before != change.after).collect(),
            settings: gone.chain(new.difference(&old).map(|line| format!("+ {line}"))).collect(),
        }
    }
}

impl Change {
    fn distance(&self) -> u64 {
        self.before.unwrap_or(0).abs_diff(self.after.unwrap_or(0))
    }

    fn cells(&self) -> [String; 6] {
        let [before, after] = [self.before, self.after].map(|x| x.map_or("-".to_owned(), grouped));
        let sign = if self.after > self.before { '+' } else { '-' };
        let relative = match (self.before, self.after) {
            (None, _) => "new".to_owned(),
            (_, None) => "gone".to_owned(),
            (Some(0), _) => String::new(),
            (Some(old), _) => format!("{sign}{:.1}%", 100.0 * self.distance() as f64 / old as f64),
        };
        let change = format!("{sign}{}", grouped(self.distance()));
        [before, after, change, relative, self.kind.to_owned(), self.name.clone()]
    }
}

impl Comparison {
    /// Whether the steps and the memory are the same, and no cycles moved by more than `percent`.
    pub fn is_within(&self, percent: f64) -> bool {
        self.changes.iter().all(|change| match change.before.zip(change.after) {
            Some((before, _)) if change.kind != "memory" => {
                change.distance() as f64 * 100.0 <= before as f64 * percent
            }
            _ => false,
        })
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = ["before", "after", "change", "", "kind", "name"].map(str::to_owned);
        let rows = self.changes.iter().take(MOST_CHANGES_SHOWN).map(Change::cells);
        f.write_str(&columns(b">>>><<", [header].into_iter().chain(rows)))?;
        if let Some(rest @ 1..) = self.changes.len().checked_sub(MOST_CHANGES_SHOWN) {
            writeln!(f, "  and {rest} smaller changes; --json lists all")?;
        }
        if !self.settings.is_empty() {
            writeln!(f, "  The settings differ too:")?;
        }
        self.settings.iter().try_for_each(|line| writeln!(f, "  {}", printable(line)))
    }
}

#[cfg(test)]
mod tests {
    use ipusim_diagnostic::Source;

    use super::*;

    fn snapshot(steps: &str) -> Snapshot {
        let text = format!(
            "ipusim snapshot 1\nmachine a\ncycles 9\nmax_tile_bytes 1\ntotal_bytes 2\n{steps}"
        );
        let snapshot = Snapshot::parse(&Source::new("a.snap", text)).unwrap();
        assert_eq!(
            Snapshot::parse(&Source::new("b.snap", snapshot.to_string())).unwrap(),
            snapshot
        );
        snapshot
    }

    #[test]
    fn a_step_among_its_namesakes_is_one_change() {
        let before = snapshot("sync 5 1 a b\ncompute 10 1 a b\ncompute 30 1 a b");
        let after = snapshot("sync 5 1 a b\ncompute 10 1 a b\ncompute 20 1 a b\ncompute 30 1 a b");
        let added = Change { kind: "compute", name: "a b".into(), before: None, after: Some(20) };
        assert_eq!(before.compare(&after).changes, [added]);
        assert!(!before.compare(&after).is_within(1000.0));
    }

    #[test]
    fn the_tolerance_holds_for_each_step_in_both_directions() {
        let before = snapshot("compute 100 1 a\ncompute 1000 1 b");
        let comparison = before.compare(&snapshot("compute 95 1 a\ncompute 1010 1 b"));
        assert_eq!(comparison.changes[0].name, "b");
        assert!(comparison.is_within(5.0) && !comparison.is_within(4.9));
    }
}
