//! Runs the examples in the README and the manual, each page in a folder of its own that has a
//! copy of `examples/` and `configs/`.
//!
//! - A `toml` block that starts with `version = 1` is a file, whose name may follow the `toml`. It
//!   must run, or load if it is a machine, unless a transcript on the page names it.
//! - A `rust` or `cpp` block that has a name after its language is a file too.
//! - A `console` block is a transcript. A line after `$ ` goes to `sh`. Then come `? STATUS`
//!   unless it is 0, and what it prints: `...` stands for any lines, and `[..]` for any text in
//!   one. If nothing is shown, anything may be printed.

use std::fs;
use std::path::Path;

use crate::sandbox::{BINARY, Ran, Sandbox, files_in, project};

#[test]
fn the_examples_in_the_docs_work() {
    let mut pages = files_in("docs", "md");
    pages.extend(Some(project("README.md")).filter(|readme| readme.exists()));
    let examples: usize = pages.iter().map(|page| run_page(page)).sum();
    assert!(examples > 0);
}

/// Gives the number of examples that ran.
fn run_page(page: &Path) -> usize {
    println!("{}", page.display());
    let text = fs::read_to_string(page).unwrap().replace("\r\n", "\n");
    let blocks: Vec<_> =
        text.split("\n```").skip(1).step_by(2).filter_map(|x| x.split_once('\n')).collect();
    let transcripts = || blocks.iter().filter(|(info, _)| *info == "console").map(|(_, body)| body);
    let sandbox = Sandbox::new();
    sandbox.copy_in("examples", "examples");
    sandbox.copy_in("configs", "configs");
    let mut ran = 0;
    for &(info, body) in &blocks {
        if info == "console" {
            for example in format!("\n{body}").split("\n$ ").skip(1) {
                run_command(&sandbox, example);
                ran += 1;
            }
        } else if let Some(("rust" | "cpp", name)) = info.split_once(' ') {
            sandbox.write(name, body);
        } else if let Some(name) =
            info.strip_prefix("toml").filter(|_| body.starts_with("version = 1"))
        {
            let name = Some(name.trim()).filter(|name| !name.is_empty()).unwrap_or("unnamed.toml");
            sandbox.write(name, body);
            if !transcripts().any(|transcript| transcript.contains(name)) {
                let is_graph = ipusim_file::GraphFile::open_if_graph(&sandbox.path(name)).is_some();
                sandbox.succeed(&format!("{} {name}", if is_graph { "run" } else { "machines" }));
                ran += 1;
            }
        }
    }
    ran
}

fn run_command(sandbox: &Sandbox, example: &str) {
    let mut lines = example.trim_end().lines().peekable();
    let command = lines.next().unwrap().replace("cargo run --release --", "ipusim");
    let status =
        lines.next_if(|line| line.starts_with("? ")).map_or(0, |line| line[2..].parse().unwrap());
    let expected: Vec<&str> = lines.collect();
    let script = format!("exec 2>&1; ipusim() {{ \"$IPUSIM\" \"$@\"; }}; {command}");
    let ran = Ran::from(
        sandbox.command("sh").env("IPUSIM", BINARY).args(["-c", &script]).output().unwrap(),
    );
    let printed: Vec<&str> = ran.stdout.trim_end().lines().collect();
    assert!(
        ran.status == status && (expected.is_empty() || lines_match(&expected, &printed)),
        "the page has\n$ {example}\n\nbut the command ended with {} and printed\n{}",
        ran.status,
        ran.stdout
    );
}

fn lines_match(expected: &[&str], printed: &[&str]) -> bool {
    match (expected, printed) {
        ([], _) => printed.is_empty(),
        (["...", rest @ ..], _) => {
            (0..=printed.len()).any(|skip| lines_match(rest, &printed[skip..]))
        }
        ([pattern, rest @ ..], [line, later @ ..]) => {
            line_matches(pattern, line.trim_end()) && lines_match(rest, later)
        }
        _ => false,
    }
}

fn line_matches(pattern: &str, line: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once("[..]") else {
        return pattern.trim_end() == line;
    };
    line.strip_prefix(start).is_some_and(|rest| {
        (0..=rest.len())
            .any(|skip| rest.get(skip..).is_some_and(|rest| line_matches(pattern, rest)))
    })
}

#[test]
fn a_transcript_can_fail() {
    assert!(lines_match(&["a [..] c", "...", "e"], &["a b c", "d", "e"]));
    assert!(!lines_match(&["a [..] c"], &["a b d"]));
    assert!(!lines_match(&["a"], &["a", "b"]));
    assert!(!lines_match(&["...", "c"], &["a", "b"]));
}
