//! The machines in `configs/`, carried in the binary.

use std::collections::BTreeMap;

use ipusim_diagnostic::{Result, unknown_name};
use serde::Deserialize;

use crate::{Machine, Setting};

macro_rules! configs {
    ($($name:literal),+) => {
        &[$(($name, include_str!(concat!("../../../configs/", $name, ".toml")))),+]
    };
}

const CONFIGS: &[(&str, &str)] = configs!("gc2", "gc200", "bow", "c600", "pod4", "pod16", "pod64");

#[derive(Deserialize)]
struct Config {
    name: String,
    description: String,
    base: Option<String>,
    #[serde(flatten)]
    keys: BTreeMap<String, Setting>,
}

/// The names that [`Machine::named`] knows.
pub fn builtin_names() -> impl Iterator<Item = &'static str> {
    CONFIGS.iter().map(|&(name, _)| name)
}

impl Machine {
    /// A built-in machine, by its name in any letter case.
    pub fn named(name: &str) -> Result<Self> {
        let text = Self::builtin_text(name)?;
        let mut config: Config = toml::from_str(text).expect("the tests parse every config");
        config.keys.remove("version");
        let mut machine =
            config.base.map_or_else(|| Ok(Self::blank()), |base| Self::named(&base))?;
        machine.rename(config.name, config.description);
        config.keys.into_iter().try_for_each(|(key, value)| machine.set(&key, value))?;
        Ok(machine)
    }

    /// The file of a built-in machine, whose comments give the source of each number.
    #[doc(hidden)]
    pub fn builtin_text(name: &str) -> Result<&'static str> {
        let config = CONFIGS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        config.map(|&(_, text)| text).ok_or_else(|| unknown_name("machine", name, builtin_names()))
    }
}

impl Default for Machine {
    /// One GC200.
    fn default() -> Self {
        Self::named("gc200").expect("gc200 is built in")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_says_where_it_comes_from() {
        for (name, text) in CONFIGS {
            assert_eq!(Machine::named(&name.to_uppercase()).unwrap().name(), *name);
            for key in Machine::KEYS {
                match text.lines().find(|line| line.starts_with(&format!("{} =", key.name))) {
                    Some(line) => assert!(
                        ["# documented:", "# derived:", "# fitted:"]
                            .iter()
                            .any(|x| line.contains(x))
                    ),
                    None => assert_ne!(*name, "gc200", "{} is missing", key.name),
                }
            }
        }
    }

    #[test]
    fn peak_rates_agree_with_the_datasheets() {
        for (name, teraflops) in [("gc2", 124.5), ("gc200", 249.6), ("bow", 348.6), ("c600", 280.0)]
        {
            let machine = Machine::named(name).unwrap();
            let per_cycle = machine.tiles_per_ipu() * machine.amp_units_f16_f16() * 4 * 2;
            let ours = f64::from(per_cycle) * machine.clock_hz() / 1e12;
            assert!((ours / teraflops - 1.0).abs() < 0.01, "{name}: {ours}");
        }
    }
}
