//! What cycles rest on, in words. The summary, `explain` and the page say the same.

use ipusim_schedule::Timing;
use ipusim_vertex::Basis;

use crate::text::{grouped, percent};

pub(crate) fn meaning(basis: Basis) -> &'static str {
    match basis {
        Basis::Silicon => "a kind of cost that is checked against hardware",
        Basis::Model => "checked against Graphcore's software model, not hardware",
        Basis::Counted => "counted from your code as it ran, by a model of a worker",
        Basis::User => "your own figures, checked against nothing",
        _ => "worked out from what the hardware can do, and checked against nothing",
    }
}

pub(crate) fn headline(timing: &Timing) -> String {
    let share = percent(timing.unchecked_cycles().0, timing.total.0);
    format!("{share} of the cycles are checked against nothing")
}

/// The name, cycles, share and meaning of each basis that has any cycles.
pub(crate) fn rows(timing: &Timing) -> Vec<[String; 4]> {
    let each = Basis::ALL.iter().map(|&basis| (basis, timing.cycles_on(basis).0));
    let row = |(basis, cycles): (Basis, u64)| {
        let share = percent(cycles, timing.total.0);
        [basis.name().to_owned(), grouped(cycles), share, meaning(basis).to_owned()]
    };
    each.filter(|&(_, cycles)| cycles > 0).map(row).collect()
}
