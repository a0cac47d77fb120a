//! Prices each row of PopLibs' single-vertex tables with the real codelets.
//!
//! A row may differ only by a quirk of PopLibs' model that charges for less than the real work, and
//! then only by exactly the cycles that the quirk leaves out.

mod convolution;

use std::collections::BTreeMap;
use std::path::Path;

use ipusim_vertex::{DType, Harness};

type Result<T> = std::result::Result<T, String>;

/// Gives our cycles for a row.
type Pricer = fn(&Row) -> Result<Priced>;

const TABLES: [(&str, Pricer); 10] = [
    ("inverse_std_deviation.csv", inverse_std_deviation),
    ("reduce.csv", reduce),
    ("cast.csv", cast),
    ("elementwise.csv", elementwise),
    ("scaled_add.csv", scaled_add),
    ("conv_amp_1x1.csv", convolution::amp_1x1),
    ("conv_amp_nx1.csv", convolution::amp_nx1),
    ("conv_slic.csv", convolution::slic),
    ("conv_hmac.csv", convolution::horizontal_mac),
    ("conv_vmac.csv", convolution::vertical_mac),
];

/// The tables were made for this many workers.
const WORKERS: usize = 6;

/// Prints how the tables in `dir` compare, and fails if any row differs without a reason.
pub fn check(dir: &Path) -> Result<()> {
    let mut wrong = 0;
    for (name, price) in TABLES {
        let path = dir.join(name);
        let tally = tally(&path, price).map_err(|error| format!("{}: {error}", path.display()))?;
        println!("{name}: {} rows match, {} are wrong", tally.matching, tally.wrong.len());
        tally
            .quirks
            .iter()
            .for_each(|(quirk, rows)| println!("  {rows} differ because PopLibs {quirk}"));
        tally.wrong.iter().for_each(|row| println!("  {row}"));
        wrong += tally.wrong.len();
    }
    if wrong > 0 {
        return Err(format!("{wrong} single-vertex figures are not met"));
    }
    Ok(())
}

#[derive(Debug, Default, PartialEq)]
struct Tally {
    matching: usize,
    quirks: BTreeMap<&'static str, usize>,
    wrong: Vec<String>,
}

fn tally(path: &Path, price: Pricer) -> Result<Tally> {
    let mut reader = csv::Reader::from_path(path).map_err(|error| error.to_string())?;
    let (mut tally, mut rows) = (Tally::default(), 0);
    for (line, row) in (2..).zip(reader.deserialize()) {
        let row = Row(row.map_err(|error| error.to_string())?);
        let compared = price(&row).and_then(|priced| Ok((priced, row.number("cycles")? as u64)));
        match compared {
            Ok((priced, theirs)) if priced.cycles == theirs => tally.matching += 1,
            Ok((Priced { quirk: Some((name, cycles)), .. }, theirs)) if cycles == theirs => {
                *tally.quirks.entry(name).or_default() += 1;
            }
            Ok((Priced { cycles, .. }, theirs)) => {
                tally.wrong.push(format!("line {line}: {cycles} cycles, not {theirs}"));
            }
            Err(reason) => tally.wrong.push(format!("line {line}: {reason}")),
        }
        rows += 1;
    }
    if rows == 0 { Err("it has no rows".into()) } else { Ok(tally) }
}

struct Priced {
    cycles: u64,
    /// What PopLibs does differently here, and the cycles that ours would then be.
    quirk: Option<(&'static str, u64)>,
}

fn plain(cycles: u64) -> Priced {
    Priced { cycles, quirk: None }
}

struct Row(BTreeMap<String, String>);

impl Row {
    fn text(&self, column: &str) -> Result<&str> {
        self.0
            .get(column)
            .map(|text| text.trim())
            .ok_or_else(|| format!("there is no column `{column}`"))
    }

    fn numbers(&self, column: &str) -> Result<Vec<usize>> {
        let parse = |word: &str| word.parse().map_err(|_| format!("`{word}` is not a count"));
        self.text(column)?.split_whitespace().map(parse).collect()
    }

    fn array<const N: usize>(&self, column: &str) -> Result<[usize; N]> {
        self.numbers(column)?.try_into().map_err(|_| format!("`{column}` must hold {N} counts"))
    }

    fn number(&self, column: &str) -> Result<usize> {
        self.array(column).map(|[number]| number)
    }

    fn flag(&self, column: &str) -> Result<&'static str> {
        Ok(if self.number(column)? == 0 { "false" } else { "true" })
    }

    /// The name of the row's form of a kernel.
    fn codelet(&self, kernel: &str) -> Result<String> {
        let form = self.text("form")?;
        Ok(format!(
            "{kernel}{}",
            if form == "worker" { String::new() } else { form.to_uppercase() }
        ))
    }
}

/// The vertex is run too, so that a shape which the codelet refuses cannot pass.
fn price(mut vertex: Harness) -> Result<u64> {
    vertex.run().map_err(|fault| fault.to_string())?;
    vertex.cycles().ok_or_else(|| "the codelet has no cycles".into())
}

/// The cycles of a vertex that has runs of these lengths, and this state.
fn cycles(
    family: &str,
    arguments: &[&str],
    runs: &[(&str, &[usize])],
    state: &[(&str, &[usize])],
) -> Result<u64> {
    let found = ipusim_codelets::families().into_iter().find(|known| known.name == family);
    let codelet =
        found.ok_or_else(|| format!("there is no codelet `{family}`"))?.member(arguments)?;
    let mut harness = Harness::new(&*codelet);
    for (field, lens) in runs {
        harness = lens.iter().fold(harness, |harness, &len| harness.zeros(field, len));
    }
    for (field, numbers) in state {
        harness = harness.state(field, &numbers.iter().map(|&n| n as u32).collect::<Vec<_>>());
    }
    price(harness)
}

fn inverse_std_deviation(row: &Row) -> Result<Priced> {
    let arguments = [
        row.text("mean_type")?,
        row.text("power_type")?,
        row.text("out_type")?,
        row.flag("stable")?,
    ];
    let lens = row.numbers("regions")?;
    let runs = ["mean", "power", "inv_std"].map(|field| (field, &lens[..]));
    cycles("InverseStdDeviation", &arguments, &runs, &[("eps", &[0])]).map(plain)
}

fn cast(row: &Row) -> Result<Priced> {
    let (types, lens) = ([row.text("from_type")?, row.text("to_type")?], row.numbers("regions")?);
    cycles(&row.codelet("Cast")?, &types, &[("in", &lens), ("out", &lens)], &[]).map(plain)
}

fn reduce(row: &Row) -> Result<Priced> {
    let arguments =
        [row.text("op")?, row.text("in_type")?, row.text("out_type")?, row.flag("update")?];
    let (columns, rows) = (row.number("columns")?, row.number("rows")?);
    let vertex = |family, partials: &[usize], out: &[usize], state: &[(&str, &[usize])]| {
        cycles(family, &arguments, &[("partials", partials), ("out", out)], state)
    };
    let listed = |family| {
        let (jobs, pieces) = (row.number("reductions")?, row.number("pieces")?);
        let partials = vec![rows / pieces.max(1) * columns; jobs * pieces];
        vertex(family, &partials, &vec![columns; jobs], &[("pieces", &vec![pieces; jobs])])
    };
    let sum = |family, first: &[usize], partials: &[usize]| {
        cycles(
            family,
            &arguments[1..3],
            &[("first", first), ("partials", partials), ("out", &[columns])],
            &[],
        )
    };
    let later_rows = rows.saturating_sub(1);
    Ok(plain(match row.text("vertex")? {
        "general" => listed("Reduce")?,
        "scalar_regions" => listed("ReduceScalarRegions")?,
        "scalar_single" => vertex("ReduceScalarSingle", &[rows], &[1], &[])?,
        "strided" => {
            let stride = row.number("stride")?;
            let state = [("rows", &[rows][..]), ("stride", &[stride])];
            vertex("ReduceStrided", &[later_rows * stride + columns], &[columns], &state)?
        }
        "continuous" => {
            let of = |outputs| vertex("ReduceContinuous", &[outputs * rows], &[outputs], &[]);
            let (cycles, with_one_more) = (of(columns)?, of(columns + 1)?);
            let quirk = (
                "leaves one output of the continuous vertex uncharged",
                2 * cycles - with_one_more,
            );
            return Ok(Priced { cycles, quirk: Some(quirk) });
        }
        "conv_add" => sum("ReduceAdd", &[], &vec![columns; rows])?,
        "conv_add_single" => sum("ReduceAddSingle", &[columns], &[later_rows * columns])?,
        "conv_add_fast" => sum("ReduceAddFast", &[columns], &[later_rows * columns])?,
        other => return Err(format!("there is no vertex `{other}`")),
    }))
}

fn elementwise(row: &Row) -> Result<Priced> {
    let (kind, op, dtype, lens) =
        (row.text("kind")?, row.text("op")?, row.text("type")?, row.numbers("sizes")?);
    let symbols = [("add", "+"), ("sub", "-"), ("mul", "*"), ("div", "/"), ("rem", "%")];
    let tests = [("eq", "=="), ("ne", "!="), ("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">=")];
    let binary = match symbols.iter().chain(&tests).find(|known| known.0 == op) {
        Some((_, symbol)) => format!("_1 {symbol} _2"),
        None => format!("{op}(_1, _2)"),
    };
    // The first operand is as long as the output; each other has its prefix and its lengths.
    let map = |expression: &str, out: &[usize], others: &[(&str, &[usize])]| {
        let types = others.iter().map(|(prefix, _)| format!(", {prefix} {dtype}"));
        let operands = format!("[{dtype}{}]", types.collect::<String>());
        let result = if tests.iter().any(|test| test.0 == op) { "bool" } else { dtype };
        let mut runs = vec![("out", out), ("_1", out)];
        runs.extend(["_2", "_3"].into_iter().zip(others.iter().map(|other| other.1)));
        cycles(
            &row.codelet("Map")?,
            &[expression, &operands, result, row.flag("in_place")?],
            &runs,
            &[],
        )
    };
    Ok(plain(match kind {
        "unary" => map(&format!("{}(_1)", if op == "neg" { "-" } else { op }), &lens, &[])?,
        "binary" => map(&binary, &lens, &[("", &lens)])?,
        "scalar" => map(&binary, &lens, &[("scalar", &[1])])?,
        "clamp" => map("clamp(_1, _2, _3)", &lens, &[("", &lens), ("", &lens)])?,
        "select" => {
            let arguments =
                ["select(_1, _2, _3)", &format!("[bool, {dtype}, {dtype}]"), dtype, "false"];
            cycles(
                &row.codelet("Map")?,
                &arguments,
                &["out", "_1", "_2", "_3"].map(|field| (field, &lens[..])),
                &[],
            )?
        }
        "outer" => {
            let [rows, columns] = row.array("sizes")?;
            map(&binary, &[rows * columns], &[("outer", &[rows])])?
        }
        "inner" => {
            let [rows, columns] = row.array("sizes")?;
            let of = |rows| map(&binary, &[rows * columns], &[("inner", &[columns])]);
            let drops_rows = row.text("form")? == "1d" && rows % WORKERS == 4;
            let quirk = drops_rows.then(|| of(rows - 4)).transpose()?;
            let quirk =
                quirk.map(|cycles| ("drops the last four rows of an inner broadcast", cycles));
            return Ok(Priced { cycles: of(rows)?, quirk });
        }
        "fill" => cycles(&row.codelet("Fill")?, &[dtype], &[("out", &lens)], &[("value", &[0])])?,
        "transpose" => {
            let [matrices, rows, columns] = row.array("sizes")?;
            let len = [matrices * rows * columns];
            let state = [("rows", &[rows][..]), ("columns", &[columns])];
            cycles(&row.codelet("Transpose")?, &[dtype], &[("in", &len), ("out", &len)], &state)?
        }
        other => return Err(format!("there is no kind `{other}`")),
    }))
}

fn scaled_add(row: &Row) -> Result<Priced> {
    let (a, scale, apart) = (row.text("a_type")?, row.text("scale")?, row.flag("constrained")?);
    let arguments = [row.text("op")?, a, row.text("b_type")?, scale, apart];
    let of = |lens: &[usize]| {
        cycles(&row.codelet("ScaledAdd")?, &arguments, &[("a", lens), ("b", lens)], &[])
    };
    let lens = row.numbers("regions")?;
    let cycles = of(&lens)?;
    let Some(dtype) = DType::from_name(a).filter(|dtype| dtype.is_float()) else {
        return Ok(plain(cycles));
    };
    let width = dtype.vector_width() as usize;
    let quirk = match (row.text("form")?, &lens[..]) {
        ("1d", &[len]) => {
            let charged = len - len / width % WORKERS * width;
            Some(("rounds a worker's share of the vectors down", of(&[charged])?))
        }
        _ if (scale, apart) == ("const", "false") => {
            let vectors: usize = lens.iter().map(|len| len / width).sum();
            Some(("grants the faster loop to any constant scale", cycles - vectors as u64))
        }
        _ => None,
    };
    Ok(Priced { cycles, quirk })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quirk_excuses_only_its_own_cycles() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let table = "\u{feff}op,a_type,b_type,scale,constrained,form,regions,cycles\r\n\
                     add,f16,f16,const,0,1d,48,219\r\n\
                     add,f16,f16,const,0,1d,250,441\r\n\
                     add,f16,f16,const,0,1d,250,442\r\n\
                     add,u8,u8,const,0,1d,250,441\r\n";
        std::fs::write(&file, table).unwrap();
        let tally = tally(file.path(), scaled_add).unwrap();
        assert_eq!((tally.matching, Vec::from_iter(tally.quirks.into_values())), (1, vec![1]));
        assert_eq!(tally.wrong[0], "line 4: 459 cycles, not 442");
        assert!(tally.wrong[1].starts_with("line 5: a and b must"));
    }

    #[test]
    fn missing_tables_fail() {
        assert!(check(tempfile::tempdir().unwrap().path()).is_err());
    }
}
