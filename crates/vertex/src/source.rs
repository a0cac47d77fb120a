//! This crate's own source, against which an installed binary builds users' codelets.

macro_rules! sources {
    ($($path:literal),+ $(,)?) => {
        &[$(($path, include_str!($path))),+]
    };
}

/// Each file under `src/`, and its text.
pub const SOURCES: &[(&str, &str)] = sources![
    "abi.rs",
    "abi/counting.rs",
    "abi/counting/shortcut.rs",
    "abi/export.rs",
    "basis.rs",
    "codelet.rs",
    "convert.rs",
    "dtype.rs",
    "element.rs",
    "f8.rs",
    "field.rs",
    "finite.rs",
    "harness.rs",
    "host.rs",
    "inspection.rs",
    "lib.rs",
    "listing.rs",
    "rounding.rs",
    "shape.rs",
    "short.rs",
    "short/any_type.rs",
    "short/arguments.rs",
    "short/declare.rs",
    "short/fields.rs",
    "short/lens.rs",
    "short/macros.rs",
    "short/numbers.rs",
    "source.rs",
    "vector.rs",
    "vertex.rs",
];

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn every_file_is_listed() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let mut paths = vec![root.clone()];
        while let Some(path) = paths.pop() {
            match path.read_dir() {
                Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => assert!(SOURCES.iter().any(|x| root.join(x.0) == path), "{path:?}"),
            }
        }
    }
}
