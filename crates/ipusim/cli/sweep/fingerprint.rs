//! Tells one graph, with the flags that hold for all its points, from another.

use std::hash::Hasher;
use std::io::{BufRead, BufReader};

use fnv::FnvHasher;
use ipusim::Machine;
use ipusim_diagnostic::{Diagnostics, cannot};
use ipusim_file::{LoadOptions, read_text};

use crate::cli::args::SweepArgs;
use crate::cli::source::Source;

/// It starts with a letter, so that a spreadsheet keeps it as text.
pub fn fingerprint(
    args: &SweepArgs,
    source: &Source,
    options: &LoadOptions,
) -> Result<String, Diagnostics> {
    let (mut hasher, path) = (FnvHasher::default(), &args.graph);
    match source {
        Source::File(_) => hasher.write(read_text(path)?.text.replace("\r\n", "\n").as_bytes()),
        Source::Model(_) => {
            hash_file(path, &mut hasher).map_err(|error| cannot("read", path, error))?
        }
    }
    let machine = source.machine(options, None)?;
    let mut settings = Vec::from_iter(
        Machine::KEYS.iter().flat_map(|key| Some(machine.get(key.name)?.to_string())),
    );
    settings.extend(
        options.params.iter().chain(&options.set).map(|(name, value)| format!("{name}={value}")),
    );
    settings.extend(
        options.inputs.iter().map(|input| format!("{:?}={}", input.name, input.path.display())),
    );
    settings.push(format!("{:?} {}", args.settings.onnx, args.settings.seed));
    hasher.write(settings.join("\n").as_bytes());
    Ok(format!("g{:016x}", hasher.finish()))
}

fn hash_file(path: &std::path::Path, hasher: &mut FnvHasher) -> std::io::Result<()> {
    let mut reader = BufReader::new(std::fs::File::open(path)?);
    while let len @ 1.. = reader.fill_buf()?.len() {
        hasher.write(reader.buffer());
        reader.consume(len);
    }
    Ok(())
}
