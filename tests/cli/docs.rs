//! Runs the examples in the README and the manual, each page in a folder of its own that has a
//! copy of `examples/` and `configs/`.
//!
//! - A `toml` block that starts with `version = 1` is a file, whose name may follow the `toml`. It
//!   must run, or load if it is a machine, unless a transcript on the page names it.
//! - A `rust` or `cpp` block that has a name after its language is a file too.
//! - A `console` block is a transcript. A line after `$ ` goes to `sh`. Then come `? STATUS`
//!   unless it is 0, and what it prints: `...` stands for any lines, and `[..]` for any text in
//!   one. If nothing is shown, anything may be printed.
//!
//! It also holds the README's headline figures to the sections that they link to.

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
    let command = lines.next().unwrap().replace("cargo run --", "ipusim");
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

#[test]
fn the_readmes_figures_stand_where_it_links() {
    let readme = read("README.md");
    let table = section(&readme, "accuracy-and-speed");
    let rows: Vec<_> = table.lines().filter(|line| line.starts_with('|')).skip(2).collect();
    assert!(!rows.is_empty());
    for row in rows {
        let (label, rest) = row.split_once("](").unwrap_or_else(|| panic!("no link in {row}"));
        let (link, rest) = rest.split_once(')').unwrap();
        let source = match link.split_once('#') {
            Some((page, anchor)) => section(&read(page), anchor),
            None => read(link),
        };
        let claim = format!("{} {rest}", label.replace('[', ""));
        assert!(!figures(&words(&claim)).is_empty(), "no figure in {row}");
        let missing = figures_missing(&claim, &source);
        assert!(missing.is_empty(), "{link} lacks the README's {missing:?}, of\n{row}");
    }
}

/// The tables of that page are generated, but this sentence is not.
#[test]
fn the_median_error_of_resnet_is_that_of_its_table() {
    let networks = section(&read("docs/accuracy.md"), "whole-networks");
    let rows = networks.lines().filter(|line| line.starts_with("| resnet50 |"));
    let error = |row: &str| words(row.split('|').nth(6).unwrap())[0].parse::<f64>().unwrap().abs();
    let mut errors: Vec<f64> = rows.map(error).collect();
    errors.sort_by(f64::total_cmp);
    let median = errors[(errors.len() - 1) / 2].midpoint(errors[errors.len() / 2]);
    let sentence = format!("The median error of the `resnet50` rows is {median:.1} %.");
    assert!(networks.contains(&sentence), "docs/accuracy.md should say: {sentence}");
}

fn read(path: &str) -> String {
    fs::read_to_string(project(path)).unwrap()
}

/// What is under the heading with this anchor, up to the next heading that is not below it.
fn section(page: &str, anchor: &str) -> String {
    let level = |line: &str| line.bytes().take_while(|&byte| byte == b'#').count();
    let is_wanted = |line: &str| {
        let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        level(line) > 1 && title.replace(|c: char| !c.is_alphanumeric() && c != '-', "") == anchor
    };
    let mut lines = page.lines().skip_while(|line| !is_wanted(line));
    let heading = lines.next().unwrap_or_else(|| panic!("no heading has the anchor #{anchor}"));
    let ends = 2..=level(heading);
    lines.take_while(|line| !ends.contains(&level(line))).collect::<Vec<_>>().join("\n")
}

/// Without the punctuation round them.
fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().map(|word| word.trim_matches(|c: char| "*(),.:;".contains(c))).collect()
}

/// Each number with its sign and its unit, as in `+18.6 %`, `0.4 s` and `1.2 × 10⁻⁶`.
fn figures<'a>(mut words: &'a [&'a str]) -> Vec<&'a [&'a str]> {
    let is_number = |word: &str| {
        word.trim_start_matches(['+', '-', '−']).starts_with(|c: char| c.is_ascii_digit())
    };
    let mut found = Vec::new();
    while let Some(start) = words.iter().position(|word| is_number(word)) {
        let len = match words[start + 1..] {
            ["×", power, ..] if is_number(power) => 3,
            ["×" | "%" | "s" | "ms" | "µs" | "MiB" | "GiB", ..] => 2,
            _ => 1,
        };
        found.push(&words[start..start + len]);
        words = &words[start + len..];
    }
    found
}

fn figures_missing(claim: &str, source: &str) -> Vec<String> {
    let (claim, source) = (words(claim), words(source));
    let stands = |figure: &[&str]| source.windows(figure.len()).any(|window| window == figure);
    figures(&claim).into_iter().filter(|figure| !stands(figure)).map(|x| x.join(" ")).collect()
}

#[test]
fn a_figure_can_be_missing() {
    let page = "## One's\n| 75 | 13.0 % | -18.6 % |\n### Part\n(0.4 s), 1.2 × 10⁻⁶.\n## Two\n9 %";
    let missing = |claim| figures_missing(claim, &section(page, "ones"));
    assert!(missing("ResNet-50 in f32: 75 rows; 13.0 %, 0.4 s and 1.2 × 10⁻⁶.").is_empty());
    for figure in ["7", "3.0 %", "+18.6 %", "0.4 ms", "1.2 × 10⁻⁵", "9 %"] {
        assert_eq!(missing(figure), [figure]);
    }
}
