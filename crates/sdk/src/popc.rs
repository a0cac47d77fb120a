//! The stand-in for Poplar's compiler of codelets.

use std::path::PathBuf;

use ipusim_diagnostic::{Diagnostics, cannot, diagnostic};

use crate::package::{Arguments, Package};

/// Checks the sources that a command line names, and gives the file to write and its contents.
pub fn popc(words: Vec<String>) -> Result<(PathBuf, Vec<u8>), Diagnostics> {
    let folder = std::env::current_dir().map_err(|error| cannot("find", ".".as_ref(), error))?;
    let arguments = Arguments::parse(words, &folder)?;
    let Some(first) = arguments.inputs.first() else {
        let error = diagnostic!(BadValue, "`popc` needs a source");
        return Err(error.with_help("as in `popc codelets.cpp -I include -o codelets.gp`").into());
    };
    let beside = || folder.join(first.file_name().unwrap_or_default()).with_extension("gp");
    let output = arguments.output.clone().unwrap_or_else(beside);
    let real = output.canonicalize().ok();
    if real.is_some() && arguments.inputs.iter().any(|input| input.canonicalize().ok() == real) {
        return Err(diagnostic!(BadValue, "`{}` is an input too", output.display()).into());
    }
    let text = serde_json::to_vec(&Package::of(&arguments)?);
    Ok((output.clone(), text.map_err(|error| cannot("write", &output, error))?))
}
