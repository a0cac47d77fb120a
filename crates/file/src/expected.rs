//! A test's `expect`: the values that outputs should have, and how a run is held to them.

use std::path::{Path, PathBuf};

use ipusim_diagnostic::{Diagnostic, Diagnostics, Result, Span, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Array, Graph};
use ipusim_vertex::{DType, Element, with_element};

use crate::arrays::at_index;
use crate::errors::{Read, all, join, unknown_among};
use crate::language::{Number, Scope};
use crate::tree::{Data, Entry, Node};
use crate::{TensorFile, TestCase};

/// The outputs' elements that are widened at a time.
const CHUNK: usize = 1 << 14;

/// What a test expects of a run. It is empty for a graph that is built for no test.
#[derive(Debug, Default)]
pub struct Expected {
    outputs: Vec<ExpectedOutput>,
    tolerance: Tolerance,
    is_replicated: bool,
}

#[derive(Debug)]
struct ExpectedOutput {
    name: String,
    values: Values,
    span: Option<Span>,
}

#[derive(Debug)]
enum Values {
    Everywhere(f64),
    Listed(Vec<u64>, Vec<f64>),
    /// An array of a tensor file, which is read only once there is something to compare it with.
    Stored(PathBuf, usize),
}

#[derive(Clone, Copy, Debug, Default)]
struct Tolerance {
    relative: f64,
    absolute: f64,
}

impl Expected {
    pub(crate) fn read(test: TestCase, graph: &Graph, scope: &Scope, folder: &Path) -> Read<Self> {
        let streams = graph.streams().iter().filter(|stream| !stream.incoming);
        let known = (graph.outputs().iter().map(|output| output.name.clone()))
            .chain(streams.map(|stream| format!("stream_{}", stream.name)));
        let reader = Reader { known: known.collect(), scope, folder };
        let outputs = test.expect.map_or(Ok(Vec::new()), |node| match &node.data {
            Data::Table(entries) => all(entries.iter().map(|entry| reader.entry(entry))),
            _ => reader.whole_file(node),
        });
        let [relative, absolute] = [test.rtol, test.atol]
            .map(|node| node.map_or(Ok(0.0), |node| scope.read(node, tolerance)));
        let (outputs, relative, absolute) = join!(outputs, relative, absolute)?;
        let is_replicated = graph.replica_dim().is_some();
        Ok(Self { outputs, tolerance: Tolerance { relative, absolute }, is_replicated })
    }

    /// An error for each output that misses. `output` gives a run's values by name.
    pub fn check<'a>(&self, output: impl Fn(&str) -> Option<&'a Array>) -> Diagnostics {
        let check = |expected: &ExpectedOutput| {
            let name = &expected.name;
            let missing = || diagnostic!(ValuesDiffer, "the run gave no `{name}`");
            let result = output(name).ok_or_else(missing).and_then(|x| self.compare(expected, x));
            result.err().map(|error| error.at(expected.span.clone()))
        };
        self.outputs.iter().filter_map(check).collect()
    }

    fn compare(&self, expected: &ExpectedOutput, actual: &Array) -> Result<()> {
        let (name, whole) = (&expected.name, actual.shape());
        let of_replica = &whole[usize::from(self.is_replicated)..];
        let fits = |shape: &[u64]| shape == whole || shape == of_replica;
        let misfit = |subject: &dyn std::fmt::Display, shape: &[u64]| {
            diagnostic!(
                BadShape,
                "{subject} has the shape {shape:?}, but the output `{name}` has {whole:?}"
            )
        };
        let compare = |values: &[f64]| self.tolerance.compare(name, actual, values);
        match &expected.values {
            Values::Everywhere(value) => compare(&[*value]),
            Values::Listed(shape, values) => {
                let is_flat = |of: &[u64]| *shape == [of.iter().product::<u64>()];
                if !(fits(shape) || is_flat(whole) || is_flat(of_replica)) {
                    return Err(misfit(&"the list", shape));
                }
                compare(values)
            }
            Values::Stored(path, place) => {
                let mut file = TensorFile::open(path)?;
                let array = file.array(*place)?;
                if !fits(array.shape()) {
                    return Err(misfit(&array, array.shape()));
                }
                compare(&array.read_f64()?)
            }
        }
    }
}

fn tolerance(number: Number) -> Result<f64> {
    Some(number.float()).filter(|x| x.is_finite() && *x >= 0.0).ok_or_else(|| {
        diagnostic!(BadValue, "a tolerance is a finite number of 0 or more, not {number}")
    })
}

struct Reader<'a> {
    /// The names under which a run gives values.
    known: Vec<String>,
    scope: &'a Scope<'a>,
    folder: &'a Path,
}

impl Reader<'_> {
    fn entry(&self, entry: &Entry) -> Read<ExpectedOutput> {
        let (name, node) = (entry.key.trim(), &entry.value);
        let is_known = self.check_name(name).map_err(|error| entry.blame_key(error));
        let values = match self.scope.file_named_by(node, self.folder) {
            Some(path) => path.and_then(|path| {
                let place = node.check(TensorFile::open(&path).and_then(|file| file.pick(name)))?;
                Ok(Values::Stored(path, place))
            }),
            None if matches!(node.data, Data::Table(_)) => {
                node.table("an expected value", &["values", "file"], |table| {
                    self.numbers(table.need("values")?)
                })
            }
            None => self.numbers(node),
        };
        let (_, values) = join!(is_known, values)?;
        Ok(ExpectedOutput { name: name.to_owned(), values, span: node.span.clone() })
    }

    fn numbers(&self, node: &Node) -> Read<Values> {
        if !matches!(node.data, Data::List(_))
            && let Ok(number) = self.scope.read(node, Ok)
        {
            return Ok(Values::Everywhere(number.float()));
        }
        let (shape, values) = self.scope.read_nested(node, &|number| Ok(number.float()))?;
        Ok(Values::Listed(shape, values))
    }

    /// Every array of a file, by its own name.
    fn whole_file(&self, node: &Node) -> Read<Vec<ExpectedOutput>> {
        let path = self.folder.join(node.text("outputs and their values as a table, or a path")?);
        let file = node.check(TensorFile::open(&path))?;
        let Some(names @ [_, ..]) = file.names() else {
            let error = diagnostic!(BadValue, "`{}` holds no array with a name", path.display());
            let help = "name the output, as in `expect = { y = \"y.npy\" }`";
            return Err(node.blame(error.with_help(help)));
        };
        all(names.iter().enumerate().map(|(place, name)| {
            let in_file = |error: Diagnostic| error.with_note(format!("in `{}`", path.display()));
            node.check(self.check_name(name).map_err(in_file))?;
            let values = Values::Stored(path.clone(), place);
            Ok(ExpectedOutput { name: name.clone(), values, span: node.span.clone() })
        }))
    }

    fn check_name(&self, name: &str) -> Result<()> {
        if self.known.iter().any(|known| known == name) {
            return Ok(());
        }
        Err(match self.scope.names.tensors.contains_key(name) {
            true => diagnostic!(UnknownName, "`{name}` is a tensor, but not an output")
                .with_help("add it to `outputs`, so that its values are kept to the end"),
            false => unknown_among("output", name, &self.known),
        })
    }
}

/// An element that is further from its expected value than is allowed.
#[derive(Clone, Copy)]
struct Miss {
    position: usize,
    actual: f64,
    expected: f64,
    /// Infinite if either value is not finite.
    distance: f64,
    allowed: f64,
}

impl Tolerance {
    /// One tolerance serves all of a test's outputs, and what suits its floats would let a large
    /// index or count be off by one. So only `absolute` loosens integers.
    fn allowed(self, dtype: DType, expected: f64) -> f64 {
        match dtype {
            _ if !expected.is_finite() => 0.0,
            DType::Bool => 0.0,
            _ if dtype.is_float() => self.absolute + self.relative * expected.abs(),
            _ => self.absolute,
        }
    }

    fn miss(self, dtype: DType, position: usize, actual: f64, expected: f64) -> Option<Miss> {
        let allowed = self.allowed(dtype, expected);
        let distance = if actual == expected || actual.is_nan() && expected.is_nan() {
            return None;
        } else if actual.is_finite() && expected.is_finite() {
            let nearest = || with_element!(dtype, T => T::from_f64(expected).to_f64());
            let distance = (actual - expected).abs();
            if distance <= allowed || dtype.is_float() && actual == nearest() {
                return None;
            }
            distance
        } else {
            f64::INFINITY
        };
        Some(Miss { position, actual, expected, distance, allowed })
    }

    /// `expected` is repeated to the length of `actual`: for every element, or for every replica.
    fn compare(self, name: &str, actual: &Array, expected: &[f64]) -> Result<()> {
        let (values, dtype, len) = (actual.values(), actual.dtype(), actual.values().len());
        let chunks = (0..len).step_by(CHUNK).map(|at| values.part(at..len.min(at + CHUNK)));
        let pairs = chunks.flat_map(|chunk| chunk.to_f64()).zip(expected.iter().cycle());
        let misses = pairs.enumerate().filter_map(|(at, (x, &y))| self.miss(dtype, at, x, y));
        let (mut count, mut worst) = (0, None::<Miss>);
        for miss in misses {
            count += 1;
            let badness = |miss: Miss| (miss.distance / miss.allowed, miss.distance);
            worst = worst.filter(|&worst| badness(worst) >= badness(miss)).or(Some(miss));
        }
        let Some(worst) = worst else { return Ok(()) };

        let shown = |value: f64| match dtype {
            DType::Bool if [0.0, 1.0].contains(&value) => (value == 1.0).to_string(),
            _ if !dtype.is_float() => value.to_string(),
            _ if f64::from(value as f32) == value => format!("{:?}", value as f32),
            _ => format!("{value:?}"),
        };
        let (is, not) = (shown(worst.actual), shown(worst.expected));
        let place = at_index(worst.position, actual.shape(), false);
        let mut error = diagnostic!(ValuesDiffer, "`{name}`{place} is {is}, but {not} is expected");
        if len > 1 {
            error.notes.push(format!("elements that miss: {count} of {len}; this is the worst"));
        }
        if worst.distance.is_finite() && dtype != DType::Bool {
            let Miss { distance, allowed, .. } = worst;
            error.notes.push(format!("it is off by {distance:.2e}, and {allowed:.2e} is allowed"));
        }
        if !dtype.is_float() && self.relative > 0.0 {
            error.notes.push(format!("`rtol` does not apply to {dtype}"));
        }
        Err(error)
    }
}
