//! Numbers, names and columns for a terminal.

use std::fmt::{Display, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

/// Whether a terminal would act on `symbol`, or reorder the text round it, rather than show it.
pub(crate) fn is_unsafe(symbol: char) -> bool {
    symbol.is_control() || matches!(symbol, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A user's text on one line, with control characters escaped.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for symbol in text.chars() {
        if is_unsafe(symbol) { shown.extend(symbol.escape_default()) } else { shown.push(symbol) }
    }
    shown
}

/// `text` in bold.
pub fn bold(text: impl Display) -> String {
    let style = Style::new().bold();
    format!("{style}{text}{style:#}")
}

/// Lines of at most 100 columns where the words allow, each after `indent` spaces.
pub fn paragraph(text: &str, indent: usize) -> String {
    const WIDTH: usize = 100;
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace().map(printable) {
        match lines.last_mut() {
            Some(line) if line.width() + 1 + word.width() <= WIDTH => line.extend([" ", &word]),
            _ => lines.push(" ".repeat(indent) + &word),
        }
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

/// Up to the first full stop that ends a sentence.
pub fn first_sentence(text: &str) -> &str {
    text.find(". ").map_or(text, |stop| &text[..=stop])
}

/// A number with commas between its thousands.
pub fn grouped(number: impl Into<u64>) -> String {
    let digits = number.into().to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// As in "12.5%".
pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// As in "1 tile" and "1,472 tiles".
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// `value` to three figures, in the largest of `units` that it reaches. Each is `step` times the last.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= step && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = match value {
        _ if value.fract() == 0.0 => 0,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit])
}

/// As in "9.28 µs".
pub fn duration(seconds: f64) -> String {
    scaled(seconds * 1e9, 1e3, &["ns", "µs", "ms", "s"])
}

/// As in "1.33 GHz".
pub fn frequency(hertz: f64) -> String {
    scaled(hertz, 1e3, &["Hz", "kHz", "MHz", "GHz"])
}

/// As in "624 KiB".
pub fn size(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

/// Lines of aligned cells, each line indented by two spaces. `alignment` has `<` or `>` for each
/// column. Cells are escaped.
pub fn columns(alignment: &[u8], rows: impl IntoIterator<Item = impl AsRef<[String]>>) -> String {
    /// A longer cell pushes the rest of its own row aside, and no other.
    const WIDEST: usize = 60;
    let escaped = |row: &[String]| Vec::from_iter(row.iter().map(|cell| printable(cell)));
    let rows = Vec::from_iter(rows.into_iter().map(|row| escaped(row.as_ref())));
    let widths =
        Vec::from_iter((0..alignment.len()).map(|column| {
            rows.iter().map(|row| row[column].width().min(WIDEST)).max().unwrap_or(0)
        }));
    let mut table = String::new();
    for row in &rows {
        let mut line = String::new();
        for ((cell, width), side) in row.iter().zip(&widths).zip(alignment) {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            let (first, second) = if *side == b'>' { (&padding, cell) } else { (cell, &padding) };
            write!(line, "  {first}{second}").expect("a string takes any text");
        }
        table += line.trim_end();
        table.push('\n');
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_easily() {
        assert_eq!([0u32, 999, 1000, 1_234_567].map(grouped), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([9.276e-6, 0.0123, 4000.0].map(duration), ["9.28 µs", "12.3 ms", "4000 s"]);
        assert_eq!([12, 638_976].map(size), ["12 B", "624 KiB"]);
    }

    #[test]
    fn names_cannot_drive_a_terminal() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}"), r"é\u{1b}[2J\n\u{202e}");
    }
}
