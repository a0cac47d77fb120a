//! `machines`.

use std::collections::BTreeMap;
use std::path::Path;

use ipusim_file::{find_machine, read_text};
use ipusim_machine::{Machine, builtin_names};
use ipusim_report::json::MachineJson;
use ipusim_report::text::{bold, columns, frequency, grouped, printable, size};
use serde::Serialize;

use super::console::{Console, Finished};

#[derive(Serialize)]
struct Description<'a> {
    #[serde(flatten)]
    machine: MachineJson<'a>,
    meanings: BTreeMap<&'static str, &'static str>,
    sources: &'a BTreeMap<&'static str, String>,
}

pub fn main(name: Option<&str>, console: Console) -> Finished {
    let Some(name) = name else { return list(console) };
    let machine = find_machine(name, Path::new(""))?;
    let text = match Machine::builtin_text(name) {
        Ok(text) => text.to_owned(),
        Err(_) => read_text(name.as_ref())?.text.clone(),
    };
    let sources = Machine::KEYS.iter().map(|key| (key.name, source_of(key.name, &text))).collect();
    let meanings = Machine::KEYS.iter().map(|key| (key.name, key.doc)).collect();
    let description = Description { machine: MachineJson(&machine), meanings, sources: &sources };
    console.describe("machine", description, || {
        let keys = Machine::KEYS.iter().filter_map(|key| {
            let setting = bold(format!("{} = {}", key.name, machine.get(key.name)?));
            Some(format!("\n{setting}\n  {}\n  {}\n", key.doc, printable(&sources[key.name])))
        });
        let (name, description) = (printable(machine.name()), printable(machine.description()));
        format!("{}  {description}\n{}", bold(name), keys.collect::<String>())
    })
}

fn list(console: Console) -> Finished {
    let machines: Vec<Machine> = builtin_names().map(Machine::named).collect::<Result<_, _>>()?;
    console.describe("machines", machines.iter().map(MachineJson).collect::<Vec<_>>(), || {
        let header = ["name", "IPUs", "tiles each", "tile memory", "clock", ""].map(str::to_owned);
        let rows = machines.iter().map(|machine| {
            [
                machine.name().to_owned(),
                grouped(machine.ipus()),
                grouped(machine.tiles_per_ipu()),
                size(machine.bytes_per_tile().0),
                frequency(machine.clock_hz()),
                machine.description().to_owned(),
            ]
        });
        columns(b"<>>>><", [header].into_iter().chain(rows))
    })
}

/// The comment beside `key` in a machine file, or in the base that the file leaves it to.
fn source_of(key: &str, text: &str) -> String {
    let value_of = |key: &str| {
        text.lines()
            .find_map(|line| line.trim_start().strip_prefix(key)?.trim_start().strip_prefix('='))
    };
    if let Some(value) = value_of(key) {
        return value
            .split_once('#')
            .map_or("no source is given", |(_, comment)| comment.trim())
            .to_owned();
    }
    let base =
        value_of("base").and_then(|value| value.split(['"', '\'']).nth(1)).unwrap_or("gc200");
    let inherited =
        Machine::builtin_text(base).map(|text| source_of(key, text)).unwrap_or_default();
    format!("as on {base}; {inherited}")
}
