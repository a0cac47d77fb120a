//! Tells one graph, with the flags that hold for all its points, from another.
//!
//! Stored tables depend on every text that is hashed here. A new flag adds to it only when it is given.

use std::hash::Hasher;
use std::io::{BufRead, BufReader};

use fnv::FnvHasher;
use ipusim::{Machine, Workload};
use ipusim_diagnostic::{Diagnostics, cannot};
use ipusim_file::{StatedMachine, read_text};

use crate::cli::args::{OnnxArgs, SweepArgs};

/// The built-in machines of the first release, which hashed the value of every key.
const FIRST_MACHINES: &str = include_str!("first_machines.csv");
/// The length of the part of a cell that is about the sweep, not about the release.
const SWEEP_LEN: usize = 13;

pub struct Fingerprint {
    /// The last cell of a new row: `g`, so that a spreadsheet keeps it as text; a hash of what the
    /// user wrote; and a short one of the release and its machine.
    pub cell: String,
    /// The cell that the first release gave, if it could run this sweep.
    first_cell: Option<String>,
}

impl Fingerprint {
    pub fn new(args: &SweepArgs, workload: &Workload) -> Result<Self, Diagnostics> {
        let options = workload.options();
        let (mut graph, path) = (FnvHasher::default(), &args.graph);
        match workload.file() {
            Some(_) => graph.write(read_text(path)?.text.replace("\r\n", "\n").as_bytes()),
            None => hash_file(path, &mut graph).map_err(|error| cannot("read", path, error))?,
        }
        if let Some(file) = workload.file() {
            let varied = args.vary.iter().flat_map(|axis| &axis.values);
            let values = options.params.iter().map(|(_, value)| value).chain(varied);
            // One that cannot be read fails its points, and changes the hash once it is there.
            for path in file.data_files(values.map(String::as_str)) {
                hash_file(&path, &mut graph).ok();
            }
        }
        let hash = |lines: Vec<String>| {
            let mut hasher = FnvHasher::with_key(graph.finish());
            hasher.write(lines.join("\n").as_bytes());
            hasher.finish()
        };
        let (machine, stated) = match workload.file() {
            Some(file) => (file.machine(options, None)?, file.stated_machine(options)?),
            None => (options.machine_or_default()?, options.stated_machine(None)?),
        };
        let settings = options.params.iter().chain(&options.set);
        let mut flags = Vec::from_iter(settings.map(|(name, value)| format!("{name}={value}")));
        flags.extend(options.inputs.iter().map(|input| {
            let name = input.name.as_ref().map(|name| format!("{name:?}"));
            format!("{}={}", optional(name), input.path.display())
        }));
        flags.push(format!("{} {}", model_flags(&args.settings.onnx), args.settings.seed));

        let keys = stated.keys.iter().map(|key| format!("{key}={}", value(&machine, key)));
        let sweep = hash([vec![stated.base.clone()], keys.collect(), flags.clone()].concat());
        let values = Machine::KEYS.iter().map(|key| value(&machine, key.name));
        let release = hash(values.chain([env!("CARGO_PKG_VERSION").to_owned()]).collect());
        let first = first_values(&machine, &stated).map(|values| hash([values, flags].concat()));
        Ok(Self {
            cell: format!("g{:012x}{:04x}", folded(sweep, 48), folded(release, 16)),
            first_cell: first.map(|hash| format!("g{hash:016x}")),
        })
    }

    /// Whether a row's last cell is of this sweep, from any release.
    pub fn matches(&self, cell: &str) -> bool {
        cell.starts_with(&self.cell[..SWEEP_LEN]) || self.first_cell.as_deref() == Some(cell)
    }
}

/// FNV's own way to a shorter hash.
fn folded(hash: u64, bits: u32) -> u64 {
    (hash ^ (hash >> bits)) & ((1 << bits) - 1)
}

fn value(machine: &Machine, key: &str) -> String {
    machine.get(key).expect("the machine was made with this key").to_string()
}

/// The values that the first release gave the machine, unless it lacked its base or one of its keys.
fn first_values(machine: &Machine, stated: &StatedMachine) -> Option<Vec<String>> {
    let table = Vec::from_iter(FIRST_MACHINES.lines().map(|line| Vec::from_iter(line.split(','))));
    let (column, rows) = (table[0].iter().position(|name| *name == stated.base)?, &table[1..]);
    let had_keys = stated.keys.iter().all(|key| rows.iter().any(|row| row[0] == key));
    let values = rows.iter().map(|row| match stated.keys.contains(row[0]) {
        true => value(machine, row[0]),
        false => row[column].to_owned(),
    });
    had_keys.then(|| values.collect())
}

fn optional(text: Option<String>) -> String {
    text.map_or("None".to_owned(), |text| format!("Some({text})"))
}

fn model_flags(flags: &OnnxArgs) -> String {
    let OnnxArgs { precision, partials, host_io, available_memory, grad, loss, pods } = flags;
    let mut text = format!(
        "OnnxArgs {{ precision: {}, available_memory: {}, grad: {grad}, loss: {} }}",
        optional(precision.map(|dtype| dtype.name().to_uppercase())),
        optional(available_memory.map(|share| format!("{share:?}"))),
        optional(loss.as_ref().map(|name| format!("{name:?}"))),
    );
    text.extend(partials.map(|partials| format!(" --partials={partials}")));
    text.extend(host_io.then_some(" --host-io"));
    text.extend(pods.given().into_iter().map(|(flag, value)| format!(" {flag}={value}")));
    text
}

fn hash_file(path: &std::path::Path, hasher: &mut FnvHasher) -> std::io::Result<()> {
    let mut reader = BufReader::new(std::fs::File::open(path)?);
    while let len @ 1.. = reader.fill_buf()?.len() {
        hasher.write(reader.buffer());
        reader.consume(len);
    }
    Ok(())
}
