//! The plot of our cycles against the published ones.

use std::collections::BTreeSet;
use std::fs;

use super::rows::Estimated;
use crate::{Result, project};

const SIDE: f64 = 400.0;
const MARGIN: f64 = 64.0;
/// The error that the right panel spans each way, in per cent.
const REACH: f64 = 40.0;
/// Okabe and Ito's colours, which most colour-blind readers can tell apart.
const COLOURS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];

/// Two panels over the published cycles: ours, and the error.
pub(super) fn write(estimated: &[Estimated]) -> Result<()> {
    let logs =
        estimated.iter().flat_map(|one| [one.cycles, one.row.cycles]).map(|x| x.max(1).ilog10());
    let (low, high) = (logs.clone().min().unwrap_or(0), logs.max().unwrap_or(0) + 1);
    let along = |cycles: f64| SIDE * (cycles.log10() - f64::from(low)) / f64::from(high - low);
    let ([left, right], top) = ([MARGIN, 2.0 * MARGIN + SIDE], 40.0);
    let bottom = top + SIDE;
    let height_of = |error: f64| top + SIDE * (0.5 - error.clamp(-REACH, REACH) / (2.0 * REACH));

    let mut parts = Vec::new();
    for power in low..=high {
        let offset = along(10f64.powi(power as i32));
        let label = format!("10<tspan dy='-5' font-size='9'>{power}</tspan>");
        for panel in [left, right] {
            parts.push(line([panel + offset, top, panel + offset, bottom], "#ddd"));
            parts.push(text(panel + offset, bottom + 20.0, "middle", &label));
        }
        parts.push(line([left, bottom - offset, left + SIDE, bottom - offset], "#ddd"));
        parts.push(text(left - 8.0, bottom - offset + 4.0, "end", &label));
    }
    parts.push(line([left, bottom, left + SIDE, top], "#555"));
    for error in (-REACH as i32..=REACH as i32).step_by(10) {
        let y = height_of(error.into());
        parts.push(line([right, y, right + SIDE, y], if error == 0 { "#555" } else { "#ddd" }));
        parts.push(text(right - 8.0, y + 4.0, "end", &format!("{error:+} %")));
    }
    for (panel, title) in [(left, "ipusim, cycles"), (right, "Error")] {
        parts.push(text(panel, top - 14.0, "start", title));
        parts.push(text(panel + SIDE / 2.0, bottom + 42.0, "middle", "Graphcore's model, cycles"));
    }

    let families = BTreeSet::from_iter(estimated.iter().map(|one| &one.row.family));
    for ((place, family), colour) in (1..).zip(families).zip(COLOURS.iter().cycle()) {
        let y = top + 18.0 * f64::from(place);
        parts.push(dot(left + 16.0, y, colour));
        parts.push(text(left + 26.0, y + 4.0, "start", &family.replace(['<', '&'], " ")));
        for one in estimated.iter().filter(|one| one.row.family == *family) {
            let (ours, theirs) = (one.cycles as f64, one.row.cycles as f64);
            parts.push(dot(left + along(theirs), bottom - along(ours), colour));
            parts.push(dot(
                right + along(theirs),
                height_of(100.0 * (ours / theirs - 1.0)),
                colour,
            ));
        }
    }

    let (width, height, body) = (right + SIDE + 24.0, bottom + 56.0, parts.join("\n"));
    let picture = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' \
         font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}\n</svg>\n"
    );
    let path = project::root().join("docs/accuracy.svg");
    fs::write(&path, picture).map_err(|error| format!("{}: {error}", path.display()))
}

fn line([x1, y1, x2, y2]: [f64; 4], colour: &str) -> String {
    format!("<path d='M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}' stroke='{colour}'/>")
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{words}</text>")
}

fn dot(x: f64, y: f64, colour: &str) -> String {
    format!("<circle cx='{x:.1}' cy='{y:.1}' r='3' fill='{colour}' fill-opacity='.75'/>")
}
