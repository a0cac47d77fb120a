//! Damages good files at random. Whatever comes of it must be a diagnostic, never a panic.

use std::fs;

use ipusim::{Bytes, DType, Simulator};
use ipusim_file::{GraphFile, LoadOptions, TensorFile};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::sandbox::{Sandbox, files_in};

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "0", "1", "-1", "3", "0.5", "nan", "9223372036854775807", "true", "[]", "{}", "[[]]", "''", "x", "t",
    "(", ")", "[", "]", ":", "::-1", ",", "...", "None", "é", "/0", "*", ".flatten()", ".reshape(-1, 0)",
];

/// Cuts text into words and single signs, so that most changes leave a file that still parses.
fn tokens(text: &str) -> Vec<&[u8]> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    text.as_bytes().chunk_by(|a, b| is_word(a) && is_word(b)).collect()
}

#[test]
fn damaged_graphs_give_diagnostics() {
    let rounds = std::env::var("IPUSIM_FUZZ_ROUNDS").map_or(1500, |rounds| rounds.parse().unwrap());
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut options = LoadOptions::default();
    options.codelets = ipusim::builtin_codelets();
    options.set = vec![("tiles_per_ipu".into(), "8".into())];
    let seeds = crate::graph_files::SAMPLES.map(|text| format!("version = 1\n{text}"));
    let (mut built, mut refused) = (0, 0);
    for round in 0..rounds {
        let original = tokens(&seeds[round % seeds.len()]);
        let words: Vec<usize> =
            (0..original.len()).filter(|&at| original[at][0].is_ascii_alphanumeric()).collect();
        let mut damaged = original.clone();
        for _ in 0..random.random_range(1..3) {
            let [at, other] = [(); 2].map(|()| words[random.random_range(0..words.len())]);
            let piece = PIECES[random.random_range(0..PIECES.len())].as_bytes();
            damaged[at] = if random.random() { piece } else { original[other] };
        }
        let text = String::from_utf8(damaged.concat()).unwrap();
        let attempt = std::panic::AssertUnwindSafe(|| {
            let loaded = GraphFile::from_text("g.toml", &text)?.build(&options, None)?;
            let simulator = Simulator::new().host_memory(Bytes(1 << 26));
            simulator.run(loaded.graph).map(drop).map_err(|failure| failure.diagnostics)
        });
        match std::panic::catch_unwind(attempt).unwrap_or_else(|_| panic!("with the graph\n{text}"))
        {
            Ok(()) => built += 1,
            Err(errors) => {
                assert!(errors.has_errors(), "a failure with no error, for\n{text}");
                assert!(ipusim_report::render_diagnostics(&errors).contains("error"));
                refused += 1;
            }
        }
    }
    assert!(built > rounds / 50 && refused > rounds / 2, "{built} ran, {refused} were refused");
}

#[test]
fn damaged_tensor_files_give_diagnostics() {
    let (sandbox, mut random) = (Sandbox::new(), ChaCha8Rng::seed_from_u64(2));
    let read_all = || -> Result<(), ipusim::Diagnostic> {
        let mut file = TensorFile::open(&sandbox.path("damaged"))?;
        let count = file.names().map_or(1, <[_]>::len);
        (0..count).try_for_each(|place| file.array(place)?.read(DType::F32).map(drop))
    };
    for path in ["npy", "npz", "safetensors"].iter().flat_map(|x| files_in("tests/cli/arrays", x)) {
        let whole = fs::read(&path).unwrap();
        for _ in 0..100 {
            sandbox.write("damaged", &whole[..random.random_range(0..whole.len())]);
            assert!(read_all().is_err(), "a part of {} was read as if whole", path.display());
            let mut damaged = whole.clone();
            damaged[random.random_range(0..whole.len())] =
                [0, 255, b'9', b','][random.random_range(0..4)];
            sandbox.write("damaged", damaged);
            let _ = read_all();
        }
    }
}
