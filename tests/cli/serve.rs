//! `serve`, spoken to as a client with no libraries would. The Python package's tests do the rest.

use std::fs::File;
use std::io::{BufRead, Read};

use serde_json::{Value, json};

use crate::sandbox::{BINARY, Sandbox};

const OPEN: &str = r#"+open {"settings": {"set": {"tiles_per_ipu": 4}}}"#;

/// Each answer and event, with the bytes of its arrays.
fn converse(sandbox: &Sandbox, messages: &[&[u8]]) -> Vec<(Value, Vec<u8>)> {
    sandbox.write("messages", messages.concat());
    let input = File::open(sandbox.path("messages")).unwrap();
    let ended = sandbox.command(BINARY).arg("serve").stdin(input).output().unwrap();
    assert_eq!((ended.status.code(), &*String::from_utf8_lossy(&ended.stderr)), (Some(0), ""));
    let (mut rest, mut line, mut answers) = (&ended.stdout[..], String::new(), Vec::new());
    while rest.read_line(&mut line).unwrap() > 0 {
        let answer: Value = serde_json::from_str(&std::mem::take(&mut line)).unwrap();
        let heads = answer["arrays"].as_array().into_iter().flatten();
        let mut bytes = vec![0; heads.map(|x| x["bytes"].as_u64().unwrap() as usize).sum()];
        rest.read_exact(&mut bytes).unwrap();
        answers.push((answer, bytes));
    }
    answers
}

fn lines(lines: &[&str]) -> Vec<u8> {
    lines.iter().flat_map(|line| line.bytes().chain([b'\n'])).collect()
}

fn array(values: &[i32]) -> Vec<u8> {
    let head = json!({"type": "i32", "shape": [values.len()], "bytes": 4 * values.len()});
    [format!("array {head}\n").into_bytes(), bytes(values)].concat()
}

fn bytes(values: &[i32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

#[test]
fn a_conversation_is_a_graph_file() {
    let sandbox = Sandbox::new();
    let pieces = lines(&[
        r#"+tensor {"x": {"type": "i32", "shape": [2], "init": {"file": 0}}}"#,
        r#"+step {"block": 0, "step": {"op": "repeat", "times": 2, "body": {"block": 1}}}"#,
        r#"+step {"block": 0, "step": {"block": 1}}"#,
        r#"+step {"block": 1, "step": {"op": "map", "in": "x", "out": "x", "expr": "3 * _1"}}"#,
        r#"+map {"x": {"tile": 3}}"#,
        r#"+output {"name": "last", "view": "x[1:]"}"#,
        r#"+save "g.toml""#,
        r#"run {"settings": {"per_tile": true}}"#,
    ]);
    let answers = converse(&sandbox, &[&lines(&[OPEN]), &array(&[1, 2]), &pieces]);
    let (answer, values) = answers.last().unwrap();
    assert_eq!(*values, bytes(&[54]));
    assert_eq!(answer["result"]["memory"]["max_tile"], 3);
    assert_eq!(answer["result"]["machine"]["tiles_per_ipu"], 4);
    assert_eq!(answer["result"]["outputs"][0]["name"], "last");
    assert_eq!(answer["result"], sandbox.json("run g.toml --per-tile"));
}

#[test]
fn streams_call_back() {
    let start = lines(&[
        OPEN,
        r#"+tensor {"x": {"type": "i32", "shape": [2]}}"#,
        r#"+step {"block": 0, "step": {"op": "stream_in", "out": "x"}}"#,
        r#"+step {"block": 0, "step": {"op": "stream_out", "in": "x[::-1]"}}"#,
        "+compile {}",
        r#"+connect {"engine": 1, "stream": "x", "incoming": true}"#,
        r#"+connect {"engine": 1, "stream": "x", "incoming": false}"#,
        r#"start {"engine": 1}"#,
    ]);
    let rest =
        lines(&["reply {}", "reply {}", r#"start {"engine": 1}"#, r#"reply {"error": "dry"}"#]);
    let mut answers = converse(&Sandbox::new(), &[&start, &array(&[5, 6]), &rest]);
    answers.retain(|(answer, _)| answer["event"] != "progress");
    let kinds = answers.iter().map(|(x, _)| x.get("event").unwrap_or(&x["ok"]).clone());
    assert_eq!(
        Value::from_iter(kinds),
        json!(["stream_in", "stream_out", true, "stream_in", false])
    );
    assert_eq!(answers[1].1, bytes(&[6, 5]));
    assert!(answers[4].0["text"].as_str().unwrap().contains("dry"));
}

#[test]
fn a_refused_quiet_message_stops_the_next_that_is_answered() {
    let tensor = r#"tensor {"y": {"type": "f32", "shape": []}}"#;
    let messages = lines(&[
        OPEN,
        r#"at {"file": "main.cpp", "line": 7}"#,
        r#"+tensor {"x": {"type": "f33", "shape": []}}"#,
        r#"at {"file": "main.cpp", "line": 8}"#,
        tensor,
        tensor,
    ]);
    let answers = converse(&Sandbox::new(), &[&messages]);
    let error = &answers[0].0["diagnostics"][0];
    assert_eq!((&error["file"], &error["line"]), (&json!("main.cpp"), &json!(7)));
    assert_eq!([&answers[0].0["ok"], &answers[1].0["ok"]], [false, true]);
}

#[test]
fn bad_messages_are_errors() {
    let circle = r#"+step {"block": 0, "step": {"block": 0}}"#;
    for (messages, code) in [
        (&["run {}"][..], "bad-value"),
        (&["tensor {}"], "bad-value"),
        (&[""], "unknown-name"),
        (&[OPEN, "open {}"], "bad-value"),
        (&[OPEN, "tensor {"], "syntax"),
        (&[OPEN, "tensor []"], "bad-value"),
        (&[OPEN, "step null"], "bad-value"),
        (&[OPEN, r#"step {"block": 0, "step": 3}"#], "bad-value"),
        (&[OPEN, r#"vertex {"none": {}}"#], "unknown-name"),
        (
            &[OPEN, r#"tensor {"x": {"type": "f32", "shape": [], "init": {"file": 0}}}"#],
            "bad-value",
        ),
        (&[OPEN, r#"start {"engine": 1}"#], "unknown-name"),
        (&[OPEN, r#"run {"inputs": ["x"]}"#], "bad-value"),
        (&[OPEN, circle, "run {}"], "limit"),
        (&[r#"at {"file": "", "line": 0}"#, "sync"], "limit"),
        (&[r#"array {"type": "f32", "shape": [2], "bytes": 0}"#, "sync"], "syntax"),
    ] {
        let answers = converse(&Sandbox::new(), &[&lines(messages)]);
        assert_eq!(answers[0].0["diagnostics"][0]["code"], code, "{messages:?}");
    }
}
