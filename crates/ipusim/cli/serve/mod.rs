//! `serve`: the library for programs in other languages, through standard input and output.
//! docs/server.md describes the messages.

mod engines;
mod pieces;
mod reports;
mod settings;
mod simulate;
mod wire;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ipusim::vertex::Family;
use ipusim::{Diagnostic, Diagnostics, Engine, Report, Span, Workload};
use ipusim_diagnostic::{Source, diagnostic, unknown_name};
use ipusim_file::{Draft, LoadOptions, RawArray};
use ipusim_report::json::MachineJson;
use serde::Deserialize;
use serde_json::json;

use super::child::cannot_start;
use super::console::{Console, Finished};
use super::session::Session;
use settings::{Flags, Table};
use wire::{Message, Reply};

/// A `line` past this is taken for a mistake, since the lines before it are kept as blanks.
const LAST_LINE: usize = 10_000_000;
/// The mistakes of quiet messages that are kept for the next answer.
const MOST_REFUSALS: usize = 100;

type Answer = Result<Reply, Diagnostics>;

/// What a conversation is about.
enum Subject {
    Draft(Box<Draft>),
    File(Box<Workload>),
}

#[derive(Default)]
struct Server {
    subject: Option<Subject>,
    /// The user's own.
    codelets: Vec<Family>,
    /// What summaries and pages call the graph.
    title: String,
    /// The places that have been named, by the text of their `at`.
    places: HashMap<String, Span>,
    /// The arrays for the next message.
    arrays: Vec<RawArray>,
    engines: HashMap<u64, Engine>,
    reports: HashMap<u64, Report>,
    /// The last number that was given to an engine or a report.
    serial: u64,
    is_cancelled: Arc<AtomicBool>,
}

pub fn main() -> Finished {
    let pipe = ipusim_sentry::divert_stdout().map_err(cannot_start)?;
    Console::keep_results_for(pipe.try_clone().map_err(cannot_start)?);
    wire::send_to(pipe);
    let mut server = Server::default();
    #[cfg(unix)]
    signal_hook::flag::register(signal_hook::consts::SIGUSR1, server.is_cancelled.clone())
        .map_err(cannot_start)?;

    let mut place = Span::new(&Source::new("<graph>", ""), 0..0);
    let (mut line, mut refusals) = (String::new(), Diagnostics::default());
    while let Some(message) = Message::receive(&mut line) {
        let unanswered = match message.verb {
            "at" => server.place(&message).map(|new| place = new).map_err(Diagnostics::from),
            "array" => message.array().map(|x| server.arrays.push(x)).map_err(Diagnostics::from),
            _ if message.is_quiet => server.perform(&message, &place).map(drop),
            _ => {
                // The client learns of earlier mistakes before it builds on them.
                let answer = match refusals.is_empty() {
                    true => server.perform(&message, &place),
                    false => Err(std::mem::take(&mut refusals)),
                };
                server.arrays.clear();
                answer.unwrap_or_else(Reply::from).answer(&place);
                Ok(())
            }
        };
        let errors = unanswered.err().into_iter().flatten().map(|error| error.at(place.clone()));
        refusals.extend(errors.take(MOST_REFUSALS.saturating_sub(refusals.len())));
    }
    ipusim_sentry::flush_and_exit(0)
}

impl Server {
    fn perform(&mut self, message: &Message, place: &Span) -> Answer {
        self.is_cancelled.store(false, Ordering::Relaxed);
        let (verb, arrays) = (message.verb, std::mem::take(&mut self.arrays));
        match verb {
            _ if pieces::VERBS.contains(&verb) => match &mut self.subject {
                Some(Subject::Draft(draft)) => pieces::perform(draft, message, place, arrays),
                _ => Err(diagnostic!(BadValue, "`{verb}` needs an `open` with no `path`").into()),
            },
            _ if simulate::VERBS.contains(&verb) => self.simulate(message, arrays),
            _ if engines::VERBS.contains(&verb) => self.use_engine(message, &arrays),
            _ if reports::VERBS.contains(&verb) => self.show_report(message),
            "open" => self.open(message, place),
            "codelets" => self.add_codelets(message),
            "ops" => Ok(Reply::of(json!({"ops": super::ops::described()}))),
            "sync" => Ok(Reply::default()),
            "forget" => {
                let number = message.body()?;
                self.engines.remove(&number);
                self.reports.remove(&number);
                Ok(Reply::default())
            }
            _ => {
                let own = ["at", "array", "open", "codelets", "ops", "sync", "forget"];
                let known = [&own, pieces::VERBS, simulate::VERBS, engines::VERBS, reports::VERBS];
                Err(unknown_name("message", verb, known.concat()).into())
            }
        }
    }

    /// A line of the client's program, as a file that has nothing else.
    fn place(&mut self, message: &Message) -> Result<Span, Diagnostic> {
        #[derive(Deserialize)]
        struct At {
            file: String,
            line: usize,
            #[serde(default)]
            text: String,
        }
        if let Some(known) = self.places.get(message.json) {
            return Ok(known.clone());
        }
        let At { file, line, text } = message.body()?;
        if !(1..=LAST_LINE).contains(&line) {
            return Err(diagnostic!(Limit, "a line is from 1 to {LAST_LINE}, not {line}"));
        }
        let source = Source::new(file, "\n".repeat(line - 1) + &text);
        let end = source.text.len();
        let place = Span::new(&source, end - text.trim_start().len()..end);
        Ok(self.places.entry(message.json.to_owned()).or_insert(place).clone())
    }

    fn open(&mut self, message: &Message, place: &Span) -> Answer {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Open {
            #[serde(default)]
            settings: Table,
            #[serde(default)]
            title: String,
            path: Option<PathBuf>,
            replicas: Option<u32>,
        }
        static IS_BEGUN: AtomicBool = AtomicBool::new(false);
        let Open { settings, title, path, replicas } = message.body()?;
        let flags = Flags::of(&settings)?;
        if IS_BEGUN.swap(true, Ordering::Relaxed) {
            return Err(diagnostic!(BadValue, "a server takes only one `open`").into());
        }
        let settings = &flags.settings;
        let report = |error: Diagnostic| {
            Reply::from(Diagnostics::from(error)).last_words(None);
            1
        };
        ipusim_sentry::post(settings.own.codelet_timeout, report).map_err(cannot_start)?;
        let session = Session::start(settings)?;

        let (subject, reply) = match path {
            Some(path) => {
                let workload = Workload::open(path)?;
                let (machine, known) =
                    (session.configure(workload.clone()).target()?, workload.parameters());
                if let Some((name, _)) = settings.param.iter().find(|(x, _)| !known.contains(x)) {
                    return Err(unknown_name("parameter", name, known.iter().map(|x| &**x)).into());
                }
                session.check_flags(&workload)?;
                let reply = json!({"machine": MachineJson(&machine), "parameters": known});
                (Subject::File(workload.into()), reply)
            }
            None => {
                let mut options = LoadOptions::default();
                options.machine.clone_from(&settings.machine);
                options.set.clone_from(&settings.set);
                options.codelets = ipusim::with_builtin_codelets(session.codelets().to_vec());
                let draft = Draft::new(&options, replicas, place)?;
                session.check_flags(&Workload::from_file(draft.file()?.0))?;
                let (machine, tiles) = (draft.graph().machine(), draft.graph().num_tiles());
                let reply = json!({"machine": MachineJson(machine), "num_tiles": tiles, "max_nesting": ipusim_graph::MAX_NESTING});
                (Subject::Draft(draft.into()), reply)
            }
        };
        (self.subject, self.title, self.codelets) =
            (Some(subject), title, session.codelets().to_vec());
        Ok(Reply::of(reply))
    }

    /// Each takes the place of any earlier one of its name.
    fn add_codelets(&mut self, message: &Message) -> Answer {
        let Some(Subject::Draft(draft)) = &mut self.subject else {
            return Err(diagnostic!(BadValue, "`codelets` needs an `open` with no `path`").into());
        };
        let added = ipusim_sdk::load_codelets(&message.body()?)?;
        self.codelets.retain(|known| added.iter().all(|new| new.name != known.name));
        self.codelets.extend(added);
        draft.set_codelets(&ipusim::with_builtin_codelets(self.codelets.clone()));
        Ok(Reply::default())
    }

    fn next_number(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
