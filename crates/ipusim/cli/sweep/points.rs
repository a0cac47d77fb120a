//! The points of a sweep: every combination of the values of its keys.

use ipusim::Machine;
use ipusim_diagnostic::{Result, diagnostic, unknown_name};

const MOST_POINTS: usize = 1_000_000;
pub const MACHINE: &str = "machine";
/// What a model has to vary besides its dimensions.
pub const SPREADS: [&str; 3] = ["stages", "micro_batches", "replicas"];

/// One `--vary`.
#[derive(Clone, Debug)]
pub struct Axis {
    pub key: String,
    pub values: Vec<String>,
}

/// Every `of`th point, from number `index`.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    index: usize,
    of: usize,
}

impl Axis {
    /// A comma within brackets is part of a value.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (key, list) =
            text.split_once('=').ok_or("expected a key, `=` and values with commas between")?;
        let mut depth = 0;
        let parts = list.split(|symbol| {
            depth += i32::from("[(".contains(symbol)) - i32::from("])".contains(symbol));
            symbol == ',' && depth == 0
        });
        let mut seen = std::collections::HashSet::new();
        let values =
            Vec::from_iter(parts.map(str::trim).filter(|&x| seen.insert(x)).map(str::to_owned));
        if seen.contains("") {
            return Err("a value is empty");
        }
        Ok(Self { key: key.trim().to_owned(), values })
    }
}

impl Shard {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let numbers = text
            .split_once('/')
            .and_then(|(i, n)| i.trim().parse().ok().zip(n.trim().parse().ok()));
        let (index, of) = numbers
            .filter(|(index, of)| index < of)
            .ok_or("expected I/N, with I from 0 to N - 1")?;
        Ok(Self { index, of })
    }
}

/// The values of each point of a shard, with the last key changing fastest.
pub fn points<'a>(
    axes: &'a [Axis],
    shard: Shard,
    parameters: &[String],
) -> Result<Vec<Vec<&'a str>>> {
    let known = || {
        Machine::KEYS
            .iter()
            .map(|key| key.name)
            .chain([MACHINE])
            .chain(parameters.iter().map(String::as_str))
    };
    for (place, Axis { key, .. }) in axes.iter().enumerate() {
        if !known().any(|name| name == key) {
            return Err(unknown_name("machine key or parameter", key, known()));
        }
        if axes[..place].iter().any(|earlier| earlier.key == *key) {
            return Err(diagnostic!(BadValue, "`{key}` is varied twice"));
        }
    }
    let count = axes.iter().fold(1, |count: usize, axis| count.saturating_mul(axis.values.len()));
    if count > MOST_POINTS {
        return Err(diagnostic!(Limit, "the sweep has more than {MOST_POINTS} points"));
    }
    let point = |number: usize| {
        let mut place = count;
        let values = axes.iter().map(|axis| {
            place /= axis.values.len();
            &*axis.values[number / place % axis.values.len()]
        });
        values.collect()
    };
    Ok((shard.index..count).step_by(shard.of).map(point).collect())
}
