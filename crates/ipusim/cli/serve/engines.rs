//! The messages to an engine, and the calls back for its streams.

use ipusim::{Array, CallbackError, DType, Diagnostic, Diagnostics, Engine, Tensor};
use ipusim_diagnostic::{diagnostic, unknown_name};
use ipusim_file::{RawArray, view_among};
use ipusim_graph::internal::*;
use serde::Deserialize;
use serde_json::json;

use super::wire::{Message, Reply};
use super::{Answer, Server};

pub const VERBS: &[&str] = &[
    "start",
    "write",
    "read",
    "feed",
    "connect",
    "write_remote",
    "read_remote",
    "report",
    "reload",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    engine: u64,
    program: Option<String>,
    #[serde(default)]
    view: String,
    #[serde(default)]
    stream: String,
    #[serde(default)]
    incoming: bool,
    /// Whether the answer is to have the warnings of the runs so far.
    #[serde(default)]
    warnings: bool,
    #[serde(default)]
    buffer: String,
    #[serde(default)]
    replica: u32,
    #[serde(default)]
    row: u64,
    rows: Option<u64>,
}

impl Server {
    pub(super) fn use_engine(&mut self, message: &Message, arrays: &[RawArray]) -> Answer {
        let Request {
            engine,
            program,
            view,
            stream,
            incoming,
            warnings,
            buffer,
            replica,
            row,
            rows,
        } = message.body()?;
        let unknown = || diagnostic!(UnknownName, "there is no engine {engine}");
        let engine = self.engines.get_mut(&engine).ok_or_else(unknown)?;
        let mut reply = Reply::default();
        match message.verb {
            "start" => engine.run(program.as_deref().unwrap_or("main"))?,
            "reload" => *engine = engine.executable().load()?,
            "write" => {
                let tensor = exposed(engine, &view)?;
                let values = converted(arrays, tensor.dtype(), &mut reply.diagnostics)?;
                engine.write(&tensor, &values)?;
            }
            "read" => reply = read(engine, &view)?,
            "feed" => {
                let values = converted(arrays, type_of(engine, &stream)?, &mut reply.diagnostics)?;
                engine.feed(&stream, values)?;
            }
            "write_remote" => {
                let graph = engine.executable().graph();
                let dtype = graph.remote_buffers()[graph.find_remote(&buffer)?].dtype;
                let values = converted(arrays, dtype, &mut reply.diagnostics)?;
                engine.write_remote(&buffer, replica, row, &values)?;
            }
            "read_remote" => {
                let rows = row..row.saturating_add(rows.unwrap_or(1));
                let values = engine.read_remote(&buffer, replica, rows)?;
                return Ok(reply.with_array(&buffer, &values, false));
            }
            "connect" => connect(engine, stream, incoming)?,
            _ => {
                let result = match program {
                    Some(program) => engine.executable().estimate(&program),
                    None => engine.report(),
                };
                return Ok(self.keep_report(result, false));
            }
        }
        if warnings {
            reply.diagnostics.extend(engine.warnings());
        }
        Ok(reply)
    }
}

/// What was exposed under this text, or a view of whole tensors that were.
fn exposed(engine: &Engine, view: &str) -> Result<Tensor, Diagnostics> {
    let executable = engine.executable();
    executable.tensor(view).or_else(|unknown| {
        let unknown = || Err(unknown.with_help("`host` lists what an engine can reach").into());
        view_among(view, &|name| executable.tensor(name).ok()).unwrap_or_else(unknown)
    })
}

fn read(engine: &Engine, view: &str) -> Answer {
    let output = engine.executable().graph().outputs().iter().find(|output| output.name == view);
    let (values, is_int64) = match (exposed(engine, view), output) {
        (Err(_), Some(output)) => {
            let early = || diagnostic!(NeedsValues, "`{view}` has no values until `main` has run");
            (engine.output(view).ok_or_else(early)?.clone(), output.is_int64)
        }
        (tensor, _) => (engine.read(&tensor?)?, false),
    };
    Ok(Reply::default().with_array(view, &values, is_int64))
}

fn converted(
    arrays: &[RawArray],
    dtype: DType,
    warnings: &mut Diagnostics,
) -> Result<Array, Diagnostic> {
    let [array] = arrays else { return Err(diagnostic!(BadValue, "the message needs one array")) };
    let (values, overflow) = array.open()?.read(dtype.on_host())?;
    warnings.extend(overflow.map(|overflow| overflow.warning(format_args!("{array:?}"))));
    Ok(values)
}

fn type_of(engine: &Engine, incoming: &str) -> Result<DType, Diagnostic> {
    let streams = || engine.executable().graph().streams().iter().filter(|stream| stream.incoming);
    let unknown = || unknown_name("stream", incoming, streams().map(|stream| &*stream.name));
    Ok(streams().find(|stream| stream.name == incoming).ok_or_else(unknown)?.dtype)
}

fn connect(engine: &mut Engine, stream: String, incoming: bool) -> Result<(), Diagnostic> {
    let name = stream.clone();
    let event = move |kind: &str, replica: u32| {
        Reply::of(json!({"event": kind, "stream": name, "replica": replica}))
    };
    if !incoming {
        return engine.connect_out(&stream, move |replica, values| {
            call_back(event("stream_out", replica).with_array("", &values, false)).map(drop)
        });
    }
    let dtype = type_of(engine, &stream)?;
    engine.connect_in(&stream, move |replica| {
        let (arrays, mut warnings) =
            (call_back(event("stream_in", replica))?, Diagnostics::default());
        let values = converted(&arrays, dtype, &mut warnings)?;
        if let Some(warning) = warnings.first() {
            let (code, message) = (warning.code.name(), &warning.message);
            Reply::of(json!({"event": "warning", "code": code, "message": message})).send();
        }
        Ok(values)
    })
}

/// Sends an event, and gives the arrays of the client's `reply`.
fn call_back(event: Reply) -> Result<Vec<RawArray>, CallbackError> {
    #[derive(Deserialize)]
    struct Outcome {
        error: Option<String>,
    }
    event.send();
    let (mut line, mut arrays) = (String::new(), Vec::new());
    loop {
        let message = Message::receive(&mut line).ok_or("the client has gone")?;
        match message.verb {
            "array" => arrays.push(message.array()),
            "reply" => {
                message.body::<Outcome>()?.error.map_or(Ok(()), Err)?;
                return Ok(arrays.into_iter().collect::<Result<_, _>>()?);
            }
            other => return Err(format!("expected `reply`, not `{other}`").into()),
        }
    }
}
