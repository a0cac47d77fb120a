//! `machines`.

use std::collections::BTreeMap;
use std::path::Path;

use ipusim_file::{find_machine, key_sources};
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
    let sources = Machine::KEYS.iter().map(|key| key.name).zip(key_sources(name)?).collect();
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
