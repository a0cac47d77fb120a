//! Where a chip's tiles lie, and what the way between them takes.
//!
//! A chip's tiles stand in columns along the exchange. A word runs along the exchange to its
//! receiver's column, and then out to the receiver's island.

use crate::{Cycles, Machine};

/// A tile's place on its chip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// Its column.
    pub column: u32,
    /// The islands between it and the exchange.
    pub island: u32,
}

impl Machine {
    /// The place of a tile, which is numbered through all the chips.
    #[doc(hidden)]
    pub fn position(&self, tile: u32) -> Position {
        let on_chip = tile % self.tiles_per_ipu();
        Position {
            column: on_chip / self.tiles_per_column(),
            island: on_chip % self.tiles_per_column() / self.tiles_per_island(),
        }
    }

    /// What a word from `column` takes to reach `to`, beyond the least latency.
    #[doc(hidden)]
    pub fn distance(&self, column: u32, to: Position) -> Cycles {
        self.exchange_column_cycles() * column.abs_diff(to.column).into()
            + self.exchange_island_cycles() * to.island.into()
    }

    /// The distance from the first column to the tile that is farthest from it.
    #[doc(hidden)]
    pub fn widest_distance(&self) -> Cycles {
        let last = self.tiles_per_ipu() - 1;
        let ends_a_column = (last - last % self.tiles_per_column()).saturating_sub(1);
        self.distance(0, self.position(last)).max(self.distance(0, self.position(ends_a_column)))
    }

    /// A sync on one chip, of tiles that are at most `reach` from the first column. It waits only
    /// for those that take part, so its time grows with the way to the farthest of them.
    #[doc(hidden)]
    pub fn sync_time(&self, reach: Cycles) -> Cycles {
        let (whole, widest) = (self.sync_cycles(), self.widest_distance());
        let spread = (whole.0 as f64 * (1.0 - self.near_sync_share())).round() as u128;
        let saved = (spread * u128::from((widest - reach).0)).checked_div(widest.0.into());
        whole - Cycles(saved.unwrap_or(0) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Jia et al. measured 59 to 95 cycles within a column, and 157 at worst.
    #[test]
    fn latencies_on_a_gc2_are_as_measured() {
        let gc2 = Machine::named("gc2").unwrap();
        let to = |tile| (gc2.exchange_latency_cycles() + gc2.distance(0, gc2.position(tile))).0;
        assert_eq!([to(1), to(4), to(75)], [59, 61, 95]);
        assert!(to(1215).abs_diff(157) <= 2);
    }

    #[test]
    fn a_sync_of_every_tile_takes_sync_cycles_on_any_chip() {
        for tiles in [1, 4, 5, 92, 93, 100, 1472] {
            let machine = Machine::default().with("tiles_per_ipu", tiles).unwrap();
            let reaches = (0..tiles).map(|tile| machine.distance(0, machine.position(tile)));
            assert_eq!(machine.sync_time(reaches.max().unwrap()), machine.sync_cycles());
        }
        let machine = Machine::default();
        assert_eq!(machine.sync_time(Cycles::ZERO), Cycles(64));
        assert_eq!(machine.with("sync_cycles", 0).unwrap().sync_time(Cycles::ZERO), Cycles::ZERO);
    }
}
