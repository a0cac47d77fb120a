//! A folder to run the command in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use ipusim_file::TensorFile;
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_ipusim");

/// A path in the repository.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The files in a folder of the repository that have this extension, in order.
pub fn files_in(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(project(folder)).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> =
        paths.filter(|x| x.extension().is_some_and(|x| x == extension)).collect();
    paths.sort();
    assert!(!paths.is_empty(), "no .{extension} file in {folder}");
    paths
}

pub struct Sandbox(TempDir);

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|x| String::from_utf8(x).unwrap());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Self { status: output.status.code().expect("ended by a signal"), stdout, stderr }
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("ipusim test ").unwrap())
    }

    /// A sandbox with the graph `g.toml`.
    pub fn with_graph(text: &str) -> Self {
        let sandbox = Self::new();
        sandbox.write("g.toml", format!("version = 1\n{text}"));
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Copies a folder of the repository, if it has one of that name, to `to`.
    pub fn copy_in(&self, folder: &str, to: &str) {
        let from = project(folder);
        for entry in
            walkdir::WalkDir::new(&from).into_iter().flatten().filter(|x| x.path().is_file())
        {
            let name = Path::new(to).join(entry.path().strip_prefix(&from).unwrap());
            self.write(name.to_str().unwrap(), fs::read(entry.path()).unwrap());
        }
    }

    /// The names in a folder, in order.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|x| x.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).env_remove("CLICOLOR_FORCE");
        command
    }

    /// Runs the command with arguments that are parted by spaces.
    pub fn run(&self, arguments: &str) -> Ran {
        self.command(BINARY).args(arguments.split_whitespace()).output().unwrap().into()
    }

    /// The standard output of a command that must succeed.
    pub fn succeed(&self, arguments: &str) -> String {
        let ran = self.run(arguments);
        assert_eq!(ran.status, 0, "ipusim {arguments}\n{}{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    /// The JSON result of a command that must succeed.
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.succeed(&format!("{arguments} --json"))).unwrap()
    }

    /// The JSON result of a command that must end with `status`, and whose only error has `code`.
    pub fn fail(&self, arguments: &str, status: i32, code: &str) -> Value {
        let ran = self.run(&format!("{arguments} --json"));
        let result: Value = serde_json::from_str(&ran.stdout).unwrap();
        let errors =
            result["diagnostics"].as_array().unwrap().iter().filter(|x| x["severity"] == "error");
        let codes: Vec<_> = errors.map(|error| error["code"].as_str().unwrap()).collect();
        assert_eq!(
            (ran.status, &codes[..]),
            (status, &[code][..]),
            "ipusim {arguments}\n{}",
            ran.stdout
        );
        result
    }

    /// Runs `g.toml` with more arguments, and gives its saved outputs.
    pub fn outputs(&self, arguments: &str) -> Saved {
        self.succeed(&format!("run g.toml --out out.npz {arguments}"));
        self.saved("out.npz")
    }

    pub fn saved(&self, name: &str) -> Saved {
        Saved(TensorFile::open(&self.path(name)).unwrap())
    }
}

pub struct Saved(TensorFile);

impl Saved {
    pub fn get(&mut self, name: &str) -> (Vec<u64>, Vec<f64>) {
        let place = self.0.names().unwrap().iter().position(|own| own == name).expect(name);
        let stored = self.0.array(place).unwrap();
        let dtype = stored.dtype().unwrap();
        let (array, _) = stored.read(dtype).unwrap();
        (array.shape().to_vec(), array.values().to_f64())
    }

    pub fn values(&mut self, name: &str) -> Vec<f64> {
        self.get(name).1
    }
}

pub fn floats(values: impl IntoIterator<Item = i32>) -> Vec<f64> {
    values.into_iter().map(f64::from).collect()
}
