//! A client's settings are the command's flags, so that a new flag reaches every client at once.

use clap::{CommandFactory, Parser};
use ipusim::Diagnostic;
use ipusim_diagnostic::{Knob, diagnostic, unknown_name};
use serde_json::{Map, Value};

use crate::cli::args::Settings;

pub type Table = Map<String, Value>;

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub struct Flags {
    #[command(flatten)]
    pub settings: Settings,
    #[arg(long)]
    pub per_tile: bool,
    #[arg(long)]
    pub timings: bool,
    #[arg(long)]
    pub largest: Option<String>,
    #[arg(long)]
    pub count_declared: bool,
}

impl Flags {
    /// `true` is a switch, a list repeats its flag, and a table repeats it as `KEY=VALUE`.
    pub fn of(table: &Table) -> Result<Self, Diagnostic> {
        let command = Self::command();
        let flags = Vec::from_iter(command.get_arguments().filter_map(|flag| {
            let long = flag.get_long()?;
            let key = if long == "param" { "params".to_owned() } else { long.replace('-', "_") };
            Some((key, long, flag.get_action().takes_values()))
        }));
        let mut words = Vec::new();
        for (key, value) in table.iter().filter(|(_, value)| !value.is_null()) {
            let unknown = || unknown_name("setting", key, flags.iter().map(|flag| &*flag.0));
            let (_, long, takes_value) = flags.iter().find(|x| x.0 == *key).ok_or_else(unknown)?;
            match value {
                Value::Bool(is_on) if !takes_value => {
                    words.extend(is_on.then(|| format!("--{long}")))
                }
                _ if !takes_value => {
                    return Err(diagnostic!(BadValue, "`{key}` is true or false, not {value}"));
                }
                Value::Array(items) => {
                    words.extend(items.iter().map(|item| format!("--{long}={}", text(item))));
                }
                Value::Object(entries) => words
                    .extend(entries.iter().map(|(name, x)| format!("--{long}={name}={}", text(x)))),
                _ => words.push(format!("--{long}={}", text(value))),
            }
        }
        Self::try_parse_from(words).map_err(|error| {
            let text = error.render().to_string();
            let first_paragraph = text.split("\n\n").next().unwrap_or_default();
            let words = first_paragraph.trim_start_matches("error:").split_whitespace();
            // As in `'--seed <N>'`.
            let words = words.filter(|word| !word.starts_with('<')).map(|word| {
                match word.trim_start_matches('\'').strip_prefix("--") {
                    Some(flag) => format!("`--{}`,", flag.trim_end_matches('\'')),
                    None => word.to_owned(),
                }
            });
            diagnostic!(BadValue, "{}", Vec::from_iter(words).join(" ").trim_end_matches(','))
        })
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Calls a flag by the name of its setting: `--codelet-timeout` is `codelet_timeout`.
pub fn without_flags(diagnostic: &mut Diagnostic) {
    diagnostic.reword(|knob| match knob {
        Knob::Codelets => "the setting `codelets`".to_owned(),
        _ => knob.to_string(),
    });
    let details = &mut **diagnostic;
    for text in details.notes.iter_mut().chain(&mut details.help).chain([&mut details.message]) {
        let mut parts = text.split("`--");
        let first = parts.next().unwrap_or_default().to_owned();
        *text = parts.fold(first, |done, part| {
            let end = part.find([' ', '`']).unwrap_or(part.len());
            format!("{done}`{}{}", part[..end].replace('-', "_"), &part[end..])
        });
    }
}
