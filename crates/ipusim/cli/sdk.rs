//! `sdk`, and the `popc` that it installs.

use std::path::Path;

use ipusim_file::write_whole;

use super::console::{Console, Finished, to_stderr};
use super::new::quoted;

pub fn main(folder: &Path, console: Console) -> Finished {
    let announce = || to_stderr("compiling the library, which is then kept for the next time\n");
    let enable = ipusim_sdk::install(folder, announce)?.enable;
    console.describe("enable", enable.display().to_string(), || {
        format!("Wrote the SDK. To build Poplar programs with it:\n  source {}\n", quoted(&enable))
    })
}

pub fn popc(words: &[String], console: Console) -> Finished {
    if words.iter().any(|word| ["--version", "-v"].contains(&&**word)) {
        console.text(concat!("POPLAR version 3.4.0 (ipusim ", env!("CARGO_PKG_VERSION"), ")\n"))?;
    } else {
        let (path, package) = ipusim_sdk::popc(words.to_vec())?;
        write_whole(&path, &package)?;
    }
    Ok(0)
}
