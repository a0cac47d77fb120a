//! `sweep`.

use std::process::Stdio;

use crate::sandbox::{BINARY, Sandbox};

const GRAPH: &str = "params = { n = 4096, dims = [0] }
    tensors.x = { type = 'f32', shape = ['n', 8] }
    program = [{ op = 'reduce', in = 'x', out = 'y', dims = 'dims' }]";
const SWEEP: &str = "sweep g.toml --vary n=64,100000 --vary tiles_per_ipu=0,1,16";

fn rows(text: &str) -> Vec<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

#[test]
fn each_row_is_the_estimate_of_its_point() {
    let sandbox = Sandbox::with_graph(GRAPH);
    let rows = rows(&sandbox.succeed(SWEEP));
    let header =
        "n tiles_per_ipu cycles seconds compute exchange sync host max_tile_bytes fits error graph";
    assert_eq!(rows[0].join(" "), header);
    assert_eq!(
        Vec::from_iter(rows[1..].iter().map(|row| &row[9])),
        ["", "true", "true", "", "false", "true"]
    );
    for row in &rows[1..] {
        if row[1] == "0" {
            assert!(row[2].is_empty() && row[10].starts_with("bad-value"), "{row:?}");
            continue;
        }
        let flags = format!("--param n={} --set tiles_per_ipu={} --allow-oom", row[0], row[1]);
        let result = sandbox.json(&format!("estimate g.toml {flags}"));
        let cycles =
            ["total", "compute", "exchange", "sync"].map(|kind| result["cycles"][kind].to_string());
        assert_eq!([2, 4, 5, 6].map(|column| row[column].clone()), cycles);
        assert_eq!(row[8], result["memory"]["max_tile_bytes"].to_string());
    }
}

#[test]
fn a_file_that_is_cut_anywhere_is_made_whole_by_redoing_only_what_is_lost() {
    let sandbox = Sandbox::with_graph(GRAPH);
    let whole = sandbox.succeed(SWEEP);
    let ends = whole.match_indices('\n').flat_map(|(end, _)| [end - 1, end, end + 1]);
    for cut in (0..whole.len()).step_by(41).chain(ends) {
        sandbox.write("s.csv", &whole[..cut]);
        let kept = whole[..whole.len().min(cut + 1)].matches('\n').count().saturating_sub(1);
        assert_eq!(sandbox.json(&format!("{SWEEP} --csv s.csv"))["estimated"], 6 - kept);
        assert_eq!(sandbox.read("s.csv"), whole);
    }
    sandbox.write("s.csv", format!("\u{feff}{}", whole.replace('\n', "\r\n")));
    assert_eq!(sandbox.json(&format!("{SWEEP},32 --csv s.csv"))["estimated"], 2);
}

#[test]
fn a_killed_sweep_keeps_its_rows() {
    let sandbox = Sandbox::with_graph(GRAPH);
    let sizes = Vec::from_iter((1..=60).map(|n| (1000 * n).to_string())).join(",");
    let sweep = format!("sweep g.toml --vary n={sizes} --csv s.csv");
    let mut child =
        sandbox.command(BINARY).args(sweep.split(' ')).stdout(Stdio::null()).spawn().unwrap();
    let lines = || {
        std::fs::read_to_string(sandbox.path("s.csv")).map_or(0, |text| text.matches('\n').count())
    };
    while lines() < 4 && child.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    let done = lines() - 1;
    assert!(done >= 3 && sandbox.json(&sweep)["estimated"] == 60 - done);
    assert_eq!(lines(), 61);
}

#[test]
fn shards_share_out_the_points_even_in_one_file_at_once() {
    let sandbox = Sandbox::with_graph(GRAPH);
    let mut all = rows(&sandbox.succeed(SWEEP));
    let shard = rows(&sandbox.succeed(&format!("{SWEEP} --shard 1/4")));
    assert_eq!(shard, [0, 2, 6].map(|row| all[row].clone()));
    std::thread::scope(|scope| {
        for (shard, sandbox) in (0..4).zip([&sandbox; 4]) {
            scope.spawn(move || sandbox.succeed(&format!("{SWEEP} --shard {shard}/4 --csv s.csv")));
        }
    });
    let mut joined = rows(&sandbox.read("s.csv"));
    [&mut all, &mut joined].into_iter().for_each(|rows| rows.sort());
    assert_eq!(joined, all);
}

#[test]
fn another_sweeps_file_is_refused_and_kept() {
    let sandbox = Sandbox::with_graph(GRAPH);
    sandbox.succeed(&format!("{SWEEP} --csv s.csv"));
    let before = sandbox.read("s.csv");
    sandbox.fail(&format!("{SWEEP} --csv s.csv --machine gc2"), 2, "bad-value");
    sandbox.fail("sweep g.toml --vary n=64 --csv s.csv", 2, "bad-value");
    sandbox.fail(&format!("{SWEEP} --csv g.toml"), 2, "bad-value");
    sandbox.write("g.toml", sandbox.read("g.toml").replace("f32", "f16"));
    sandbox.fail(&format!("{SWEEP} --csv s.csv"), 2, "bad-value");
    assert_eq!(sandbox.read("s.csv"), before);

    sandbox.fail("sweep g.toml --vary tiles=4", 2, "unknown-name");
    for flags in ["--vary n", "--vary n=1,,2", "--vary n=1 --vary n=2", "--vary n=1 --shard 2/2"] {
        sandbox.fail(&format!("sweep g.toml {flags}"), 2, "bad-value");
    }
}

#[test]
fn values_stay_text() {
    let rows = rows(&Sandbox::with_graph(GRAPH).succeed("sweep g.toml --vary dims=[0,1],-1,=1+1"));
    assert_eq!(Vec::from_iter(rows[1..].iter().map(|row| &row[0])), ["[0,1]", "-1", "'=1+1"]);
    assert_eq!(Vec::from_iter(rows[1..].iter().map(|row| &row[8])), ["true", "true", ""]);
}
