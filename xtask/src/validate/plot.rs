//! The plot of each row's error.

use super::Table;
use super::estimate::{Compared, Estimated};
use super::tables::{by_family, is_firm};

const WIDTH: f64 = 280.0;
const HEIGHT: f64 = 300.0;
const MARGIN: f64 = 60.0;
const TOP: f64 = 36.0;
const BOTTOM: f64 = TOP + HEIGHT;
/// The error that a panel spans each way, in per cent. A row past it is drawn on the edge.
const REACH: i32 = 50;
/// Okabe and Ito's colours, which most colour-blind readers can tell apart.
const COLOURS: [&str; 8] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#f0e442"];

/// A row's published figure, and our error in it.
type Point = fn(&Estimated) -> Option<(u64, f64)>;

/// Three panels of SVG: cycles against silicon, and cycles and memory against Graphcore's model.
pub fn draw(all: &[Compared]) -> String {
    let rows = |is_model: bool| {
        let tables = all.iter().filter(|one| (one.table == Table::Model) == is_model);
        Vec::from_iter(tables.flat_map(|one| &one.rows).filter(|one| is_firm(one)))
    };
    let cycles: Point = |one| Some((one.row.cycles, one.error()));
    let fullest: Point = |one| one.row.max_tile_bytes.zip(one.fullest_error());
    let panels = [
        panel(0, ["Silicon: one chip, grades A and B", "their cycles"], &rows(false), cycles),
        panel(1, ["Graphcore's model: cycles", "their cycles"], &rows(true), cycles),
        panel(2, ["Graphcore's model: the fullest tile", "their bytes"], &rows(true), fullest),
    ];
    let (width, height) = (3.0 * (MARGIN + WIDTH) + 20.0, BOTTOM + 130.0);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' \
         font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{}\n</svg>\n",
        panels.concat().join("\n")
    )
}

fn panel(place: u32, [title, axis]: [&str; 2], rows: &[&Estimated], point: Point) -> Vec<String> {
    let powers = rows.iter().filter_map(|one| point(one)).map(|(theirs, _)| theirs.ilog10());
    let (low, high) = (powers.clone().min().unwrap_or(0), powers.max().unwrap_or(0) + 1);
    let left = MARGIN + f64::from(place) * (MARGIN + WIDTH);
    let x_of = |power: f64| left + WIDTH * (power - f64::from(low)) / f64::from(high - low);
    let y_of =
        |error: f64| TOP + HEIGHT * (1.0 - (error / f64::from(REACH)).clamp(-1.0, 1.0)) / 2.0;

    let mut parts = vec![
        text(left, TOP - 14.0, "start", title),
        text(left + WIDTH / 2.0, BOTTOM + 40.0, "middle", axis),
    ];
    for power in low..=high {
        let (x, label) =
            (x_of(power.into()), format!("10<tspan dy='-5' font-size='9'>{power}</tspan>"));
        parts.extend([line([x, TOP, x, BOTTOM], "#ddd"), text(x, BOTTOM + 20.0, "middle", &label)]);
    }
    for error in (-REACH..=REACH).step_by(10) {
        let y = y_of(error.into());
        parts.push(line([left, y, left + WIDTH, y], if error == 0 { "#555" } else { "#ddd" }));
        parts.push(text(left - 6.0, y + 4.0, "end", &format!("{error:+} %")));
    }
    for (place, (family, rows)) in by_family(rows.iter().copied()).into_iter().enumerate() {
        let colour = COLOURS[place % COLOURS.len()];
        let (x, y) =
            (left + (place % 2) as f64 * WIDTH / 2.0, BOTTOM + 60.0 + (place / 2 * 18) as f64);
        parts.extend([
            dot(x, y, colour),
            text(x + 10.0, y + 4.0, "start", &family.replace(['<', '&'], " ")),
        ]);
        let points = rows.into_iter().filter_map(point);
        parts.extend(
            points.map(|(theirs, error)| dot(x_of((theirs as f64).log10()), y_of(error), colour)),
        );
    }
    parts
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
