//! The messages that build the whole graph, and check, estimate, run or compile it.

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use ipusim::{Event, Simulator, Workload};
use ipusim_diagnostic::diagnostic;
use ipusim_file::RawArray;
use ipusim_graph::internal::*;
use serde::Deserialize;
use serde_json::{Map, json};

use super::settings::{Flags, Table};
use super::wire::{Message, Reply};
use super::{Answer, Server, Subject};
use crate::cli::progress::printed;
use crate::cli::session::{Session, deny_warnings};

pub const VERBS: &[&str] = &["check", "estimate", "run", "measure", "compile"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Request {
    settings: Table,
    /// The name that each of the message's arrays is for.
    inputs: Vec<String>,
    /// The views that an engine may read and write.
    host: Vec<String>,
    /// An engine's entry points, if they are not all the programs.
    programs: Option<Vec<String>>,
    /// Whether an engine's steps may read what nothing wrote.
    lenient: bool,
}

impl Server {
    pub(super) fn simulate(&mut self, message: &Message, arrays: Vec<RawArray>) -> Answer {
        let request: Request = message.body()?;
        let flags = Flags::of(&request.settings)?;
        let unopened = || diagnostic!(BadValue, "`{}` must come after `open`", message.verb);
        let subject = self.subject.as_ref().ok_or_else(unopened)?;
        let session = Session::with_codelets(&flags.settings, self.codelets.clone());
        let mut workload = session.configure(match subject {
            Subject::File(workload) => (**workload).clone(),
            Subject::Draft(draft) => {
                let (file, attached) = draft.file()?;
                let mut workload = Workload::from_file(file);
                workload.options_mut().attached = attached;
                workload
            }
        });
        session.check_flags(&workload)?;
        if request.inputs.len() != arrays.len() {
            return Err(diagnostic!(BadValue, "each of the `inputs` needs one array").into());
        }
        for (place, (name, array)) in request.inputs.iter().zip(arrays).enumerate() {
            let path = PathBuf::from(format!("<input {place}>"));
            workload.options_mut().attached.0.insert(path.clone(), array);
            workload = workload.input_file(Some(name), path);
        }

        let is_cancelled = self.is_cancelled.clone();
        let simulator =
            (session.simulator().clone().per_tile(flags.per_tile).timings(flags.timings))
                .count_declared(flags.count_declared)
                .profile(true)
                .lenient(request.lenient)
                .cancel_when(move || is_cancelled.load(Ordering::Relaxed))
                .on_event(tell);
        let result = match message.verb {
            "estimate" if let Some(param) = &flags.largest => workload.largest(param, &simulator),
            _ if flags.largest.is_some() => {
                return Err(diagnostic!(BadValue, "`--largest` is only for `estimate`").into());
            }
            "check" => {
                let mut found = workload.check(&simulator);
                if flags.settings.deny_warnings {
                    deny_warnings(&mut found);
                }
                return Ok(found.into());
            }
            "compile" => return self.compile(workload, request, &simulator, &flags),
            "estimate" => workload.estimate(&simulator),
            "run" => workload.run(&simulator),
            _ => workload.measure(&simulator),
        };
        Ok(self.keep_report(result, flags.settings.deny_warnings))
    }

    fn compile(
        &mut self,
        mut workload: Workload,
        Request { mut host, programs: wanted, .. }: Request,
        simulator: &Simulator,
        flags: &Flags,
    ) -> Answer {
        host.sort();
        host.dedup();
        if let Some(file) = workload.file() {
            let programs = file.programs().into_iter().filter(|&name| name != "main");
            let programs = wanted.unwrap_or_else(|| programs.map(str::to_owned).collect());
            workload = programs.into_iter().fold(workload, Workload::entry_point);
            workload = host.iter().fold(workload, Workload::expose);
        }
        let executable = match workload.compile(simulator) {
            Ok(executable) => executable,
            Err(failure) => return Ok(self.keep_report(Err(failure), false)),
        };
        // A model has its inputs exposed, and can have nothing else.
        host.iter().try_for_each(|view| executable.tensor(view).map(drop))?;
        let mut warnings = executable.warnings().clone();
        if flags.settings.deny_warnings && deny_warnings(&mut warnings) {
            return Err(warnings);
        }
        let graph = executable.graph();
        let host = Map::from_iter(graph.exposed().iter().map(|(name, view)| {
            let shape = graph.host_shape(view.shape());
            (name.to_string(), json!({"type": view.dtype().name(), "shape": shape}))
        }));
        let number = self.next_number();
        self.engines.insert(number, executable.load()?);
        Ok(Reply::from(warnings).and(json!({
            "engine": number,
            "programs": Vec::from_iter(executable.programs()),
            "host": host,
            "replicas": graph.replica_dim(),
        })))
    }
}

fn tell(event: Event) {
    let table = match &event {
        Event::Progress { stage, done, total, .. } => {
            json!({"event": "progress", "stage": stage, "done": done, "total": total})
        }
        Event::Print { label, replica, values, .. } => {
            let text = printed(label, *replica, values);
            let event = json!({"event": "print", "label": label, "replica": replica, "text": text});
            return Reply::of(event).with_array(label, values, false).send();
        }
        Event::Stamp { label, replica, cycles, by_ipu, .. } => {
            let by_ipu = Vec::from_iter(by_ipu.iter().map(|cycles| cycles.0));
            json!({"event": "stamp", "label": label, "replica": replica, "cycles": cycles.0, "by_ipu": by_ipu})
        }
        _ => return,
    };
    Reply::of(table).send();
}
