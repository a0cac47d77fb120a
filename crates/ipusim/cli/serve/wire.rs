//! The two pipes: lines of JSON, and the raw bytes of arrays.

use std::fs::File;
use std::io::{self, BufRead, BufWriter, Read, Write};
use std::sync::{Mutex, OnceLock, PoisonError};

use ipusim::{Array, Diagnostic, Diagnostics, Span};
use ipusim_diagnostic::diagnostic;
use ipusim_file::RawArray;
use ipusim_report::{json, render_diagnostics};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::settings::without_flags;

/// A claim of more bytes than this is believed only as they come.
const MOST_RESERVED: u64 = 1 << 30;

static TO_CLIENT: OnceLock<Mutex<BufWriter<File>>> = OnceLock::new();

pub fn send_to(pipe: File) {
    TO_CLIENT.get_or_init(|| Mutex::new(BufWriter::new(pipe)));
}

/// `VERB JSON`, or `+VERB JSON` if it wants no answer.
pub struct Message<'a> {
    pub verb: &'a str,
    pub json: &'a str,
    pub is_quiet: bool,
}

impl<'a> Message<'a> {
    /// The next one, which is kept in `line`. There is none once the client has closed its pipe.
    pub fn receive(line: &'a mut String) -> Option<Self> {
        let mut bytes = std::mem::take(line).into_bytes();
        bytes.clear();
        io::stdin().lock().read_until(b'\n', &mut bytes).ok()?;
        bytes.pop_if(|last| *last == b'\n')?;
        *line = String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        let (verb, json) = line.split_once(' ').unwrap_or((line, "{}"));
        Some(Self { verb: verb.trim_start_matches('+'), json, is_quiet: verb.starts_with('+') })
    }

    pub fn body<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        serde_json::from_str(self.json).map_err(|error| {
            let text = error.to_string();
            diagnostic!(BadValue, "{}", text.split(" at line ").next().unwrap_or_default())
        })
    }

    /// The array that an `array` message announces, whose bytes follow it.
    pub fn array(&self) -> Result<RawArray, Diagnostic> {
        #[derive(Deserialize)]
        struct Head {
            label: Option<String>,
            r#type: String,
            shape: Vec<u64>,
            bytes: u64,
        }
        let head: Head = self.body()?;
        let mut bytes = Vec::with_capacity(head.bytes.min(MOST_RESERVED) as usize);
        let read = io::stdin().lock().take(head.bytes).read_to_end(&mut bytes);
        read.map_err(|error| diagnostic!(Io, "cannot read an array: {error}"))?;
        let label = head.label.unwrap_or_else(|| "the array".to_owned());
        RawArray::new(label, &head.r#type, head.shape, bytes)
    }
}

/// An answer, or an event on the way to one.
#[derive(Default)]
pub struct Reply {
    keys: Map<String, Value>,
    /// A JSON result, as the library wrote it.
    result: Option<Box<RawValue>>,
    arrays: Vec<(Value, Array)>,
    pub diagnostics: Diagnostics,
}

impl Reply {
    /// With the keys of `table`.
    pub fn of(table: Value) -> Self {
        Self::default().and(table)
    }

    pub fn and(mut self, table: Value) -> Self {
        let Value::Object(keys) = table else { unreachable!("a reply is a table") };
        self.keys.extend(keys);
        self
    }

    pub fn with_result(self, json: &str) -> Self {
        let one_line = json.lines().map(str::trim_start).collect();
        let result = RawValue::from_string(one_line).expect("the library writes valid JSON");
        Self { result: Some(result), ..self }
    }

    pub fn with_array(mut self, name: &str, array: &Array, is_int64: bool) -> Self {
        let (dtype, bytes) = (array.dtype().name(), array.values().as_bytes().len());
        let head = json!({
            "name": name, "type": dtype, "shape": array.shape(), "bytes": bytes, "is_int64": is_int64,
        });
        self.arrays.push((head, array.clone()));
        self
    }

    /// Errors that have no place of their own are blamed on `place`.
    pub fn answer(self, place: &Span) {
        let is_ok = !self.diagnostics.has_errors();
        self.and(json!({"ok": is_ok})).last_words(Some(place));
    }

    /// An answer with no `ok`, which says that the process is ending.
    pub fn last_words(mut self, place: Option<&Span>) {
        for diagnostic in self.diagnostics.iter_mut() {
            without_flags(diagnostic);
            if diagnostic.is_error() && diagnostic.span.is_none() {
                diagnostic.span = place.cloned();
            }
        }
        let diagnostics = std::mem::take(&mut self.diagnostics);
        let text = anstream::adapter::strip_str(&render_diagnostics(&diagnostics)).to_string();
        let common = serde_json::to_value(json::result(Map::new(), &diagnostics));
        self.and(common.expect("a result has only text for keys"))
            .and(json!({"text": text}))
            .send();
    }

    pub fn send(mut self) {
        #[derive(Serialize)]
        struct Line {
            #[serde(flatten)]
            keys: Map<String, Value>,
            #[serde(skip_serializing_if = "Option::is_none")]
            result: Option<Box<RawValue>>,
        }
        let (heads, arrays): (Vec<_>, Vec<_>) = self.arrays.into_iter().unzip();
        if !heads.is_empty() {
            self.keys.insert("arrays".to_owned(), heads.into());
        }
        let line = Line { keys: self.keys, result: self.result };
        let pipe = TO_CLIENT.get().expect("the server has started");
        let mut pipe = pipe.lock().unwrap_or_else(PoisonError::into_inner);
        let mut write = || {
            serde_json::to_writer(&mut *pipe, &line)?;
            pipe.write_all(b"\n")?;
            arrays.iter().try_for_each(|array| pipe.write_all(array.values().as_bytes()))?;
            pipe.flush()
        };
        if write().is_err() {
            // Nobody is left to work for.
            ipusim_file::abandon_files(|| ipusim_sentry::flush_and_exit(0));
        }
    }
}

impl From<Diagnostics> for Reply {
    fn from(diagnostics: Diagnostics) -> Self {
        Self { diagnostics, ..Self::default() }
    }
}
