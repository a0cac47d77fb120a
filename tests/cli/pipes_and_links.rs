//! Results that go to something other than a plain file.

use std::os::unix::fs::symlink;
use std::{fs, thread};

use crate::sandbox::Sandbox;

fn sandbox() -> Sandbox {
    Sandbox::with_graph(
        r#"outputs = ["y"]
        params.n = 3
        program = [{ op = "fill", out = "y", shape = [2], value = "n" }]"#,
    )
}

/// Each command ends in a flag that takes a file of this extension.
const WRITERS: [(&str, &str); 4] = [
    ("run g.toml --out", "npz"),
    ("run g.toml --trace", "json"),
    ("estimate g.toml --report", "html"),
    ("sweep g.toml --vary n=1,2 --report", "html"),
];

#[test]
fn a_named_pipe_gets_what_a_file_would() {
    for (command, extension) in WRITERS {
        let (sandbox, pipe) = (sandbox(), format!("pipe.{extension}"));
        assert!(sandbox.command("mkfifo").arg(&pipe).status().unwrap().success());
        let path = sandbox.path(&pipe);
        let reader = thread::spawn(|| fs::read(path).unwrap());
        sandbox.succeed(&format!("{command} {pipe}"));
        sandbox.succeed(&format!("{command} file.{extension}"));
        let plain = fs::read(sandbox.path(&format!("file.{extension}"))).unwrap();
        assert!(reader.join().unwrap() == plain, "{command}");
    }
}

#[test]
fn a_pipe_with_no_reader_is_an_error() {
    let sandbox = sandbox();
    assert!(sandbox.command("mkfifo").arg("pipe").status().unwrap().success());
    let result = sandbox.fail("run g.toml --trace pipe", 2, "io");
    assert!(result["diagnostics"][0]["message"].as_str().unwrap().contains("nothing is reading"));
}

#[test]
fn a_link_stays_and_its_target_is_written() {
    for (command, extension) in
        WRITERS.into_iter().chain([("sweep g.toml --vary n=1 --csv", "csv")])
    {
        for exists in [false, true] {
            let (sandbox, link) = (sandbox(), format!("links/first.{extension}"));
            sandbox.write("links/other", "");
            if exists {
                sandbox.write("target", "");
            }
            symlink("second", sandbox.path(&link)).unwrap();
            symlink("../target", sandbox.path("links/second")).unwrap();
            sandbox.succeed(&format!("{command} {link}"));
            assert!(sandbox.path(&link).is_symlink() && sandbox.path("links/second").is_symlink());
            assert!(sandbox.path("target").metadata().unwrap().len() > 50, "{command}");
        }
    }
}

#[test]
fn links_are_followed_in_a_folder_of_outputs_and_between_flags() {
    let sandbox = sandbox();
    sandbox.write("out/other", "");
    symlink("../kept.npy", sandbox.path("out/y.npy")).unwrap();
    sandbox.succeed("run g.toml --out out");
    assert_eq!(
        fs::read(sandbox.path("kept.npy")).unwrap()[128..],
        [3f32.to_le_bytes(); 2].concat()
    );

    symlink("both.npz", sandbox.path("alias")).unwrap();
    sandbox.fail("run g.toml --out both.npz --trace alias", 2, "bad-value");
    symlink("circle", sandbox.path("circle")).unwrap();
    sandbox.fail("run g.toml --trace circle", 2, "io");
}
