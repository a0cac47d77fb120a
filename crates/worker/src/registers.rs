//! What a loop cannot keep in registers, and so loads again in every round.

use std::collections::BTreeMap;

use crate::ir::Value;

/// The floating-point pipeline has eight registers of 32 bits.
const FLOAT_REGISTERS: u32 = 8;
/// The main pipeline has twelve, of which one is the stack pointer and two go to temporaries.
pub(crate) const MAIN_REGISTERS: u32 = 9;

/// The uses of floating-point registers in one innermost loop, in the order of the source.
#[derive(Default)]
pub(crate) struct Pressure<'a> {
    /// The registers of each value that a round makes, and when they are first and last needed.
    made: BTreeMap<Value<'a>, (u32, usize, usize)>,
    /// The values from before the loop, with their registers.
    fixed: Vec<(Value<'a>, u32)>,
    /// Those of the values that pass from round to round.
    carried: BTreeMap<Value<'a>, u32>,
}

/// Where a value in a loop comes from.
pub(crate) enum Source {
    Before,
    LastRound,
    /// An instruction at this time. A load is put off until its first use.
    At(usize),
}

impl<'a> Pressure<'a> {
    pub fn uses(&mut self, time: usize, value: Value<'a>, source: Source, registers: u32) {
        match source {
            Source::Before if self.fixed.iter().any(|&(known, _)| known == value) => {}
            Source::Before => self.fixed.push((value, registers)),
            Source::LastRound => drop(self.carried.insert(value, registers)),
            Source::At(made) => self.made.entry(value).or_insert((registers, made, time)).2 = time,
        }
    }

    /// The fixed values that find no room, and how many more must be stored and loaded.
    pub fn overflow(&self) -> (Vec<Value<'a>>, u32) {
        let mut changes = BTreeMap::<usize, i64>::new();
        for &(registers, first, last) in self.made.values() {
            *changes.entry(first).or_default() += i64::from(registers);
            *changes.entry(last).or_default() -= i64::from(registers);
        }
        let live = changes.values().scan(0, |live, change| {
            *live += change;
            Some(*live)
        });
        let busy = live.max().unwrap_or(0) as u32 + self.carried.values().sum::<u32>();
        let mut free = FLOAT_REGISTERS.saturating_sub(busy);
        let has_no_room = |&&(_, registers): &&(Value, u32)| match free.checked_sub(registers) {
            Some(left) => {
                free = left;
                false
            }
            None => true,
        };
        let reloaded = self.fixed.iter().filter(has_no_room).map(|&(value, _)| value);
        (reloaded.collect(), busy.saturating_sub(FLOAT_REGISTERS).div_ceil(2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fixed_values_get_what_the_temporaries_leave() {
        let mut pressure = Pressure::default();
        (0..5).for_each(|n| pressure.uses(n, Value::Parameter(n), Source::Before, 1));
        pressure.uses(0, Value::Result(0), Source::LastRound, 2);
        // Two are alive at once, and a third takes the place of one.
        for (value, made, used) in [(1, 0, 3), (2, 1, 4), (3, 3, 5)] {
            pressure.uses(used, Value::Result(value), Source::At(made), 2);
        }
        assert_eq!(pressure.overflow(), ((2..5).map(Value::Parameter).collect(), 0));
    }
}
