//! Why a step costs what it does. The terminal and the profile page show the same sections.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ipusim_diagnostic::Diagnostic;
use ipusim_machine::Cycles;
use ipusim_schedule::{Explanation, StepKind, StepTiming, Timing, VertexGroup};
use ipusim_vertex::Family;
use serde::Serialize;

use crate::json::{self, StepJson};
use crate::text::{bold, columns, counted, grouped, paragraph, percent, printable};
use crate::{Profile, basis, explain_counted};

const MOST_STEPS: usize = 12;
const MOST_ROWS: usize = 18;
const MOST_TILE_RANGES: usize = 8;

/// A paragraph or a table, or both.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Section {
    title: String,
    text: String,
    /// `<` or `>` for each column.
    alignment: &'static str,
    /// The first is the header.
    rows: Vec<Vec<String>>,
}

/// The steps that a profile has explanations of. It shows as `explain`'s JSON result.
#[derive(Clone, Copy, Debug)]
pub struct Explained<'a> {
    /// The cycles.
    pub timing: &'a Timing,
    /// The explanations.
    pub profile: &'a Profile,
    /// The codelets, whose descriptions say where their cycles come from.
    pub codelets: &'a [Family],
    /// The errors and warnings.
    pub diagnostics: &'a [Diagnostic],
}

impl<'a> Explained<'a> {
    /// Each step that is explained.
    pub fn steps(&self) -> impl Iterator<Item = (&'a StepTiming, &'a Explanation)> + use<'a> {
        let all = self.timing.steps.iter().zip(&self.profile.explanations);
        all.filter_map(|(step, explanation)| Some((step, explanation.as_ref()?)))
    }

    /// The costliest few, in program order.
    pub fn text(&self) -> String {
        let mut steps = Vec::from_iter(self.steps().enumerate());
        let count = steps.len();
        steps.sort_by_key(|(_, (step, _))| Reverse(step.cycles));
        steps.truncate(MOST_STEPS);
        steps.sort_by_key(|&(place, _)| place);
        let mut parts = Vec::from_iter(steps.into_iter().map(|(_, (step, explanation))| {
            let sections = self.sections(step, explanation);
            let body = Vec::from_iter(sections.iter().map(Section::text)).join("\n");
            format!("{} ({})\n{body}", bold(printable(&step.name)), step.kind.name())
        }));
        if count > MOST_STEPS {
            parts.push(format!(
                "These are the {MOST_STEPS} costliest of {count} steps that match. A longer name picks fewer; --json lists all.\n"
            ));
        }
        parts.join("\n")
    }

    pub(crate) fn sections(&self, step: &StepTiming, explanation: &Explanation) -> Vec<Section> {
        let Explanation { costs, receives, copies, workers, moves, plans, .. } = explanation;
        let tile = explanation.tile.map_or("each tile".to_owned(), |tile| format!("tile {tile}"));
        let costs = costs.iter().map(|cost| {
            let beside = if cost.counts { "" } else { "meanwhile: " };
            [grouped(cost.cycles.0), format!("{beside}{}", cost.what)]
        });
        let receives = receives.iter().map(|one| {
            [
                grouped(one.bytes.0),
                grouped(one.messages),
                one.tensor.clone(),
                tile_ranges(&one.from),
            ]
        });
        let copies = copies.iter().map(|copy| {
            [grouped(copy.bytes.0), grouped(copy.runs), copy.tensor.clone(), copy.reason.to_owned()]
        });
        let vertices = workers.iter().flat_map(|load| {
            load.vertices.iter().enumerate().map(|(place, group)| {
                let worker = load.worker.map_or("all".to_owned(), |worker| worker.to_string());
                let [worker, cycles] = [worker, grouped(load.cycles.0)]
                    .map(|x| if place == 0 { x } else { String::new() });
                [worker, cycles, vertex_text(group, load.worker.is_some())]
            })
        });
        let moves = moves.iter().map(|one| {
            let field = format!("{} of {}", one.field, one.codelet);
            [
                grouped(one.bytes.0),
                grouped(one.vectors),
                one.tensor.clone(),
                field,
                one.reason.to_owned(),
            ]
        });
        let plans = plans.iter().map(|one| {
            let mark = if one.chosen { "chosen" } else { "" };
            [mark.to_owned(), grouped(one.cycles.0), grouped(one.bytes.0), one.plan.clone()]
        });

        let (name, meaning) = (step.basis.name(), basis::meaning(step.basis));
        let text = format!("{} Basis: {name} ({meaning}).", self.overview(step, explanation));
        let overview = Section { text, ..Section::default() };
        if step.kind == StepKind::Sync {
            return vec![overview];
        }
        let tables = [
            Section::table(format!("Where the cycles of {tile} go"), "><", ["cycles", "on"], costs),
            Section::table(
                format!("What {tile} receives"),
                ">><<",
                ["bytes", "pieces", "tensor", "from"],
                receives,
            ),
            Section::table(
                format!("What {tile} copies"),
                ">><<",
                ["bytes", "runs", "tensor", "why"],
                copies,
            ),
            Section::table(
                format!("What the workers of {tile} run"),
                ">><",
                ["worker", "cycles", "vertices"],
                vertices,
            ),
            Section::table(
                "Fields that the scheduler moves, on all the tiles".to_owned(),
                ">><<<",
                ["bytes", "vectors", "tensor", "field", "why"],
                moves,
            ),
            Section::table(
                "The plan and its runners-up, with the planner's guesses for the whole op"
                    .to_owned(),
                "<>><",
                ["", "cycles", "bytes", "plan"],
                plans,
            ),
        ];
        [overview]
            .into_iter()
            .chain(tables.into_iter().flatten())
            .chain(explain_counted::sections(explanation, &tile))
            .chain(self.sources(explanation))
            .collect()
    }

    fn overview(&self, step: &StepTiming, explanation: &Explanation) -> String {
        let (cycles, share) =
            (counted(step.cycles.0, "cycle"), percent(step.cycles.0, self.timing.total.0));
        let runs = if step.runs == 1 {
            String::new()
        } else {
            format!(" in {}", counted(step.runs, "run"))
        };
        let mut text = format!("{cycles}{runs}, {share} of the total");
        let Some(tile) = explanation.tile else {
            let what = explanation.costs.first().filter(|_| step.kind == StepKind::Sync);
            return text + &what.map_or(".".to_owned(), |cost| format!(": {}.", cost.what));
        };
        let loads = step.cycles_by_tile.as_deref().unwrap_or_default();
        let mean = loads.iter().copied().sum::<Cycles>().0 / u64::from(step.tiles.max(1));
        let (own, each) = (explanation.tile_cycles, if step.runs == 1 { "" } else { " a run" });
        text +=
            &format!(", on {} of {}. ", grouped(step.tiles), counted(loads.len() as u64, "tile"));
        text += &format!(
            "Tile {tile} ends last, after {}{each}; the mean is {}.",
            counted(own.0, "cycle"),
            grouped(mean)
        );
        if step.cycles < own * step.runs {
            text += " It starts before the slowest tile has ended the steps before, so not all of that adds to the total.";
        }
        text
    }

    /// Where the cycles of each codelet on the tile come from.
    fn sources(&self, explanation: &Explanation) -> Vec<Section> {
        let groups = explanation.workers.iter().flat_map(|load| &load.vertices);
        let mut used = BTreeSet::from_iter(groups.map(|group| (&*group.codelet, group.given)));
        used.extend((!explanation.copies.is_empty()).then_some(("Copy", false)));
        let sources = used.into_iter().map(|(name, given)| {
            let family =
                self.codelets.iter().find(|family| Some(&*family.name) == name.split('<').next());
            let text = match family {
                _ if given => "The graph gives its `cycles`.",
                Some(family) if !family.cost.is_empty() => &family.cost,
                _ => "The codelet's own estimate.",
            };
            Section {
                title: format!("The cost of {name}"),
                text: text.to_owned(),
                ..Section::default()
            }
        });
        sources.collect()
    }
}

impl Serialize for Explained<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Step<'a> {
            #[serde(flatten)]
            step: StepJson<'a>,
            #[serde(flatten)]
            explanation: &'a Explanation,
        }
        let steps = self
            .steps()
            .map(|(step, explanation)| Step { step: StepJson::new(step, false), explanation });
        json::result(json::keyed("steps", Vec::from_iter(steps)), self.diagnostics)
            .serialize(serializer)
    }
}

impl Section {
    /// `None` if there are no rows.
    pub(crate) fn table<const N: usize>(
        title: String,
        alignment: &'static str,
        header: [&str; N],
        mut rows: impl Iterator<Item = [String; N]>,
    ) -> Option<Self> {
        let mut shown = vec![header.map(str::to_owned).into()];
        shown.extend(rows.by_ref().take(MOST_ROWS).map(Vec::from));
        let text = match rows.count() {
            0 => String::new(),
            more => format!("and {more} more; `explain --json` lists all"),
        };
        (shown.len() > 1).then_some(Self { title, text, alignment, rows: shown })
    }

    fn text(&self) -> String {
        if self.title.is_empty() {
            return paragraph(&self.text, 2);
        }
        let table = columns(self.alignment.as_bytes(), &self.rows);
        let table: String = table.lines().map(|line| format!("  {line}\n")).collect();
        format!("  {}\n{table}{}", printable(&self.title), paragraph(&self.text, 4))
    }
}

fn vertex_text(group: &VertexGroup, is_alone: bool) -> String {
    let fields = group.fields.iter().map(|(name, len)| format!("{name}[{len}]"));
    let fields = Vec::from_iter(fields).join(", ");
    let cycles = counted(group.cycles, if is_alone { "worker cycle" } else { "cycle" });
    let turns =
        if group.takes_turns { ", in turn with others that write the same store unit" } else { "" };
    let beside = group
        .counted
        .map_or(String::new(), |own| format!(" as declared, {} as counted", grouped(own)));
    format!("{} × {}({fields}) of {cycles}{beside}{turns}", grouped(group.count), group.codelet)
}

/// As in "5 tiles: 0-3, 8".
fn tile_ranges(tiles: &[u32]) -> String {
    let runs = tiles.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let mut runs = Vec::from_iter(runs.take(MOST_TILE_RANGES + 1));
    runs.iter_mut().skip(MOST_TILE_RANGES).for_each(|run| *run = "…".to_owned());
    format!("{}: {}", counted(tiles.len() as u64, "tile"), runs.join(", "))
}
