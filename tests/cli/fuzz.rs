//! Damages good files at random. Whatever comes of it must be a diagnostic, never a panic.

use std::fs;

use ipusim::DType;
use ipusim_file::TensorFile;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::every_op;
use crate::limits::EXTREMES;
use crate::sandbox::{Sandbox, files_in, project};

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

/// `IPUSIM_FUZZ_SCALE` multiplies the rounds of every fuzzer, and `IPUSIM_FUZZ_SEED` changes them.
fn start(rounds: usize) -> (usize, ChaCha8Rng) {
    let setting = |name| std::env::var(name).map_or(1, |value| value.parse().unwrap());
    let seed = setting("IPUSIM_FUZZ_SEED") as u64;
    (rounds * setting("IPUSIM_FUZZ_SCALE"), ChaCha8Rng::seed_from_u64(seed))
}

fn pick<T: Copy>(from: &[T], random: &mut ChaCha8Rng) -> T {
    from[random.random_range(0..from.len())]
}

/// Replaces a word or two, by one of the pieces or by another word of the text.
fn damage(text: &str, random: &mut ChaCha8Rng) -> String {
    let original = tokens(text);
    let words: Vec<usize> =
        (0..original.len()).filter(|&at| original[at][0].is_ascii_alphanumeric()).collect();
    let mut damaged = original.clone();
    for _ in 0..random.random_range(1..3) {
        let [at, other] = [(); 2].map(|()| pick(&words, random));
        let piece = pick(PIECES, random).as_bytes();
        damaged[at] = if random.random() { piece } else { original[other] };
    }
    String::from_utf8(damaged.concat()).unwrap()
}

/// Whether the graph runs. If not, there is an error that can be shown.
fn runs(text: &str, settings: &str) -> bool {
    let Err(errors) = every_op::run(text, settings) else { return true };
    assert!(errors.has_errors(), "a failure with no error, for\n{text}");
    assert!(ipusim_report::render_diagnostics(&errors).contains("error"));
    false
}

#[test]
fn damaged_graphs_give_diagnostics() {
    let samples = crate::graph_files::SAMPLES.map(|text| format!("version = 1\n{text}"));
    for seeds in [samples.to_vec(), every_op::graphs()] {
        let (rounds, mut random) = start(1500);
        let damaged = seeds.iter().cycle().take(rounds).map(|seed| damage(seed, &mut random));
        let ran = damaged.filter(|text| runs(text, "tiles_per_ipu=4")).count();
        assert!(ran > rounds / 50 && ran < rounds / 2, "{ran} of {rounds} ran");
    }
}

/// Damage seldom gets past an op's checks, so here only the numbers change.
#[test]
fn no_shape_key_or_machine_makes_an_op_panic() {
    let (graphs, (rounds, mut random)) = (every_op::graphs(), start(600));
    let attempt = |graph: &&String| {
        let mut settings = [(); 2].map(|()| pick(EXTREMES, &mut random)).join(" ");
        settings += &format!(" ipus=2 tiles_per_ipu={}", pick(&[1, 2, 3, 7, 32], &mut random));
        for name in ["n", "c", "h", "w"] {
            settings +=
                &format!(" {name}={}", pick(&[0, 1, 1, 2, 3, 4, 5, 8, 13, 16], &mut random));
        }
        let step = graph.lines().find(|line| line.starts_with("program")).unwrap();
        let changed = tokens(step).into_iter().map(|token| match token {
            [b'0'..=b'9'] if random.random_range(0..5) == 0 => {
                pick(&["0", "1", "2", "3", "-1", "17", "9223372036854775807"], &mut random)
                    .as_bytes()
            }
            _ => token,
        });
        let changed = String::from_utf8(Vec::from_iter(changed).concat()).unwrap();
        runs(&graph.replace(step, &changed), &settings)
    };
    let ran = graphs.iter().cycle().take(rounds).filter(attempt).count();
    assert!(ran > rounds / 2, "{ran} of {rounds} ran");
}

#[test]
fn damaged_machines_snapshots_results_and_sweeps_give_diagnostics() {
    let sandbox = Sandbox::with_graph(
        "outputs = ['y']
         tensors.x = { type = 'f16', shape = [4, 100], init = 1 }
         program = [{ op = 'reduce', in = 'x', out = 'y', dims = [1] }]",
    );
    let sweep = "sweep g.toml --threads 1 --vary workers=0,2 --csv damaged";
    sandbox.succeed("test g.toml --update");
    sandbox.succeed(sweep);
    let machine = fs::read_to_string(project("configs/gc200.toml")).unwrap();
    let machine = Vec::from_iter(machine.lines().map(|line| line.split('#').next().unwrap()));
    let cases = [
        (machine.join("\n"), "run g.toml --threads 1 --machine ./damaged"),
        (sandbox.read("g.toml.snap"), "diff g.toml.snap damaged"),
        (sandbox.succeed("estimate g.toml --json"), "diff damaged g.toml.snap"),
        (sandbox.read("damaged"), sweep),
    ];
    for (whole, command) in cases {
        let (rounds, mut random) = start(50);
        let mut statuses = [0; 3];
        for round in 0..rounds {
            let text = damage(&whole, &mut random);
            let end = if round % 4 == 0 { random.random_range(0..text.len()) } else { text.len() };
            sandbox.write("damaged", &text.as_bytes()[..end]);
            let ran = sandbox.run(command);
            assert_eq!(ran.status != 0, ran.stderr.contains("error["), "{command}\n{text}");
            statuses[ran.status as usize] += 1;
        }
        assert!(statuses[0] > 0 && statuses[2] > 0, "{command}: {statuses:?}");
    }
}

#[test]
fn damaged_tensor_files_give_diagnostics() {
    let (sandbox, (rounds, mut random)) = (Sandbox::new(), start(100));
    let read_all = || -> Result<(), ipusim::Diagnostic> {
        let mut file = TensorFile::open(&sandbox.path("damaged"))?;
        let count = file.names().map_or(1, <[_]>::len);
        (0..count).try_for_each(|place| file.array(place)?.read(DType::F32).map(drop))
    };
    for path in ["npy", "npz", "safetensors"].iter().flat_map(|x| files_in("tests/cli/arrays", x)) {
        let whole = fs::read(&path).unwrap();
        for _ in 0..rounds {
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
