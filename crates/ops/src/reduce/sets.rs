//! The compute sets that reductions add their vertices to.

use std::collections::BTreeMap;

use ipusim_diagnostic::Result;
use ipusim_graph::{ComputeSet, Graph};

/// A stage of a reduction, in the order that they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    OnTile,
    /// Counted from 1.
    Between(u32),
    Final,
}

/// A compute set within a stage, in the order that they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pass {
    /// Makes f16 partials whole words, before they are exchanged.
    Widen,
    Main,
    /// Combines what several workers of a tile made of one job.
    Combine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Role(pub Stage, pub Pass);

impl Role {
    pub const ON_TILE: Self = Self(Stage::OnTile, Pass::Main);

    pub fn name(self) -> String {
        let pass = match self.1 {
            Pass::Widen => "/widen",
            Pass::Main => "",
            Pass::Combine => "/combine",
        };
        match self.0 {
            Stage::OnTile => format!("on_tile{pass}"),
            Stage::Between(number) => format!("stage{number}{pass}"),
            Stage::Final => format!("final{pass}"),
        }
    }
}

pub(super) enum Sets<'a> {
    /// Reductions line up stage by stage, so that they exchange at the same times.
    ByRole(BTreeMap<Role, ComputeSet>),
    /// A caller's list, and how much of it the reduction has used.
    InOrder(&'a mut Vec<ComputeSet>, usize),
}

impl<'a> Sets<'a> {
    pub fn by_role() -> Self {
        Self::ByRole(BTreeMap::new())
    }

    pub fn in_order(list: &'a mut Vec<ComputeSet>) -> Self {
        Self::InOrder(list, 0)
    }

    /// A reduction asks for each role once, in order.
    pub fn get(&mut self, graph: &Graph, role: Role) -> &mut ComputeSet {
        match self {
            Self::ByRole(sets) => {
                sets.entry(role).or_insert_with(|| graph.new_compute_set(role.name()))
            }
            Self::InOrder(list, used) => {
                if list.len() == *used {
                    list.push(graph.new_compute_set(role.name()));
                }
                *used += 1;
                &mut list[*used - 1]
            }
        }
    }

    /// Runs the sets, unless they are a caller's.
    pub fn execute(self, graph: &mut Graph) -> Result<()> {
        let Self::ByRole(sets) = self else { return Ok(()) };
        sets.into_values().try_for_each(|set| graph.execute(set).map(drop))
    }
}
