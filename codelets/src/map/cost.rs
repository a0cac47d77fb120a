//! Which of the device's vertices an expression amounts to, and what that costs.

use ipusim_vertex::{Basis, DType};

use super::inner::InnerLoop;
use super::rates::{self, Rate, per, pro_rata};
use super::{Broadcast, Map};
use crate::cast;
use crate::expression::{Action, Operator, Step};

/// The cycles around a loop. All the figures are PopLibs'.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Overheads {
    /// In a 1D vertex: the supervisor's tile cycles, and each worker's cycles.
    supervisor: u64,
    worker: u64,
    /// In a 2D vertex: once, and for each region.
    entry: u64,
    region: u64,
}

const UNARY: Overheads = Overheads { supervisor: 20, worker: 28, entry: 20, region: 0 };
const UNARY_IN_PLACE: Overheads = Overheads { worker: 55, ..UNARY };
const BINARY: Overheads = Overheads { supervisor: 11, worker: 32, entry: 5, region: 0 };
const BINARY_F32: Overheads = Overheads { worker: 41, ..BINARY };
const BINARY_IN_PLACE: Overheads = Overheads { worker: 58, entry: 20, ..BINARY };
const WITH_SCALAR: Overheads = Overheads { supervisor: 11, worker: 20, entry: 20, region: 28 };
const BY_ROWS: Overheads = Overheads { worker: 15, ..WITH_SCALAR };
const GELU_F32: Overheads = Overheads { supervisor: 9, worker: 24, entry: 14, region: 14 };
const GELU_F16: Overheads = Overheads { worker: 25, region: 18, ..GELU_F32 };
const GRADIENT_F32: Overheads = Overheads { supervisor: 9, worker: 26, entry: 17, region: 14 };
const GRADIENT_F16: Overheads = Overheads { worker: 28, region: 16, ..GRADIENT_F32 };
/// Those of `clamp` and `select`. The 1D figures, and their use for fused loops, are derived.
const GENERAL: Overheads = Overheads { region: 6, ..BINARY };

/// Worker cycles to start a row that is whole vectors, and any other.
const PER_ROW: u64 = 7;
const PER_RAGGED_ROW: u64 = 25;

#[derive(Clone, Copy)]
enum Kernel {
    /// One operator, on whole operands and scalars.
    Simple(Overheads, Rate),
    Cast(cast::Spec),
    /// One binary operator on a whole operand and an inner or an outer one.
    Broadcast(Operator, DType, Broadcast),
    Fused,
}

impl Map {
    /// The cost, in the unit of the vertex. Each region is its length, and a function that gives
    /// the length there of each inner or outer operand.
    pub fn cost<F: Fn(usize) -> u64>(
        &self,
        regions: impl IntoIterator<Item = (u64, F)>,
        workers: u64,
    ) -> u64 {
        let (kernel, regions) = (self.kernel(), regions.into_iter());
        let entry = match kernel {
            Kernel::Cast(cast) => return cast.cost(regions.map(|region| region.0), workers),
            _ if !self.list => 0,
            Kernel::Simple(overheads, _) => overheads.entry,
            Kernel::Broadcast(..) => {
                self.inner_loop(kernel).map_or(BY_ROWS.entry, InnerLoop::list_entry)
            }
            Kernel::Fused => GENERAL.entry,
        };
        let region =
            |(len, operand_len)| self.region(kernel, len, self.row_len(len, operand_len), workers);
        entry + regions.map(region).sum::<u64>()
    }

    /// What [`Map::cost`] rests on.
    pub(super) fn cost_basis(&self) -> Basis {
        let Some((operator, ..)) = self.single_operator() else { return Basis::Derived };
        match self.kernel() {
            Kernel::Cast(_) => Basis::Model,
            Kernel::Fused => Basis::Derived,
            Kernel::Broadcast(..) if self.by_rows => Basis::Derived,
            Kernel::Simple(BINARY_F32, _) if operator == Operator::Add => Basis::Silicon,
            Kernel::Simple(GENERAL, _) if !self.list => Basis::Derived,
            Kernel::Simple(WITH_SCALAR, _) => Basis::Model,
            _ if rates::is_derived(operator) => Basis::Derived,
            _ => Basis::Model,
        }
    }

    /// The most regions of a tile that PopLibs would give a 1D vertex each, in place of 2D ones.
    pub fn most_1d_regions(&self) -> usize {
        match (self.single_operator(), self.kernel()) {
            (Some((Operator::Clamp | Operator::Select, ..)), _) => 0,
            (_, Kernel::Broadcast(..) | Kernel::Simple(WITH_SCALAR, _)) => 5,
            _ => 1,
        }
    }

    /// The operator, its arguments' type and its arguments, if there is just one.
    fn single_operator(&self) -> Option<(Operator, DType, &[Step])> {
        let (last, arguments) = self.expression.steps().split_last()?;
        let Action::Apply(operator, dtype) = last.action else { return None };
        (arguments.len() == operator.arity()).then_some((operator, dtype, arguments))
    }

    fn kernel(&self) -> Kernel {
        use Broadcast::{Full, Inner, Outer, Scalar};
        let Some((mut operator, dtype, mut arguments)) = self.single_operator() else {
            return Kernel::Fused;
        };
        if operator == Operator::Div
            && dtype.is_float()
            && arguments[0].action == Action::Constant(1.0)
        {
            (operator, arguments) = (Operator::Inverse, &arguments[1..]);
        }
        let broadcasts = [0, 1, 2].map(|index| {
            arguments.get(index).map(|argument| match argument.action {
                Action::Operand(operand) => self.broadcasts[operand],
                _ => Scalar,
            })
        });
        let full =
            |overheads| Kernel::Simple(overheads, rates::full(operator, dtype, self.in_place));
        match broadcasts {
            [Some(Full), None, None] => match operator {
                Operator::Cast(to) => {
                    Kernel::Cast(cast::Spec { from: dtype, to, variant: self.variant() })
                }
                Operator::Gelu => full(if dtype == DType::F32 { GELU_F32 } else { GELU_F16 }),
                _ => full(if self.in_place { UNARY_IN_PLACE } else { UNARY }),
            },
            [Some(Full), Some(Full), None] if is_gradient(operator) => {
                full(if dtype == DType::F32 { GRADIENT_F32 } else { GRADIENT_F16 })
            }
            [Some(Full), Some(Full), None] if self.in_place => full(BINARY_IN_PLACE),
            [Some(Full), Some(Full), None] => {
                full(if dtype == DType::F32 { BINARY_F32 } else { BINARY })
            }
            [Some(Full), Some(other), None] | [Some(other), Some(Full), None] => match other {
                Inner | Outer => Kernel::Broadcast(operator, dtype, other),
                _ => Kernel::Simple(WITH_SCALAR, rates::with_scalar(operator, dtype)),
            },
            [Some(Full | Scalar), Some(Full | Scalar), Some(Full | Scalar)] => full(GENERAL),
            _ => Kernel::Fused,
        }
    }

    fn inner_loop(&self, kernel: Kernel) -> Option<InnerLoop> {
        match kernel {
            Kernel::Broadcast(operator, dtype, Broadcast::Inner)
                if is_hand_written(operator, dtype) && !self.by_rows =>
            {
                Some(InnerLoop { operator, dtype, in_place: self.in_place })
            }
            _ => None,
        }
    }

    /// How many elements a loop does before an operand starts again or moves on; `None` if each
    /// has just one element.
    fn row_len(&self, len: u64, operand_len: impl Fn(usize) -> u64) -> Option<Row> {
        let rows = self.used().filter_map(|(index, broadcast)| {
            let own = matches!(broadcast, Broadcast::Inner | Broadcast::Outer)
                .then(|| operand_len(index))?;
            let steps = broadcast == Broadcast::Inner || own == len;
            (own > 1 && len > 0).then(|| Row { len: if steps { own } else { len / own }, steps })
        });
        rows.min_by_key(|row| row.len)
    }

    fn region(&self, kernel: Kernel, len: u64, row: Option<Row>, workers: u64) -> u64 {
        let columns = row.map_or(len, |row| row.len);
        let rows = len.checked_div(columns).unwrap_or(1);
        let simple = |overheads: Overheads, inner_loop: &dyn Fn(u64) -> u64| match self.list {
            true => overheads.region + inner_loop(len),
            false => {
                overheads.supervisor
                    + workers * (overheads.worker + inner_loop(len.div_ceil(workers)))
            }
        };
        let by_rows = |overheads: Overheads, vector: u64, inner_loop: &dyn Fn(u64) -> u64| {
            let start = if columns.is_multiple_of(vector) { PER_ROW } else { PER_RAGGED_ROW };
            if self.list {
                return overheads.region + (rows - 1) * start + rows * inner_loop(columns);
            }
            let taking_rows = rows.div_ceil(workers) * (start + inner_loop(columns));
            let sharing_rows = rows * (start + inner_loop(columns.div_ceil(workers)));
            let per_worker = match self.by_rows {
                true => taking_rows.min(sharing_rows),
                false if columns < workers * vector => taking_rows,
                false => sharing_rows,
            };
            overheads.supervisor + workers * (overheads.worker + per_worker)
        };
        match kernel {
            Kernel::Simple(overheads, rate) => simple(overheads, &|len| rate.of(len)),
            Kernel::Broadcast(operator, dtype, _) => {
                let steps = row.is_some_and(|row| row.steps);
                let share = if self.list { rows } else { rows.div_ceil(workers) };
                match self.inner_loop(kernel).filter(|_| InnerLoop::suits(share, columns)) {
                    Some(inner) if self.list => return inner.listed(rows, columns),
                    Some(inner) => return inner.shared(rows, columns, workers),
                    None => {}
                }
                let vector = dtype.vector_width();
                let rate =
                    match (steps, is_hand_written(operator, dtype), self.list && !self.by_rows) {
                        (true, ..) => rates::full(operator, dtype, self.in_place),
                        (false, false, _) => rates::with_scalar(operator, dtype),
                        (false, true, false) => pro_rata(2, vector),
                        (false, true, true) => per(5, vector),
                    };
                by_rows(BY_ROWS, vector, &|len| rate.of(len))
            }
            _ if rows == 1 => simple(GENERAL, &|len| self.fused_loop(len)),
            _ => by_rows(GENERAL, self.expression.dtype().vector_width(), &|len| {
                self.fused_loop(len)
            }),
        }
    }

    /// Compiled code issues its loads, its arithmetic and its stores one after another (derived).
    fn fused_loop(&self, len: u64) -> u64 {
        let loaded =
            self.used().filter(|used| matches!(used.1, Broadcast::Full | Broadcast::Inner));
        let moved = loaded
            .map(|(index, _)| self.expression.operands()[index])
            .chain([self.expression.dtype()]);
        let arithmetic = self.expression.steps().iter().map(|step| match step.action {
            Action::Apply(operator, dtype) => rates::in_registers(operator, dtype).of(len),
            _ => 0,
        });
        moved.map(|dtype| len.div_ceil(dtype.vector_width())).chain(arithmetic).sum()
    }
}

/// A stretch of a region over which a broadcast operand is read in one way.
#[derive(Clone, Copy)]
struct Row {
    len: u64,
    /// Whether the operand moves on with each element, as against staying put.
    steps: bool,
}

/// Whether it is one of PopLibs' gradients of a non-linearity, which have vertices of their own.
fn is_gradient(operator: Operator) -> bool {
    matches!(operator, Operator::ReluGrad | Operator::SigmoidGrad | Operator::TanhGrad)
}

/// Whether PopLibs has broadcast loops in assembly for it.
fn is_hand_written(operator: Operator, dtype: DType) -> bool {
    dtype.is_float() && matches!(operator, Operator::Add | Operator::Sub | Operator::Mul)
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Argument;

    use super::super::{Arguments, Map};

    fn member(given: &[&str], list: bool) -> Result<Map, String> {
        Ok(Map { list, ..Arguments::<false, false>::parse(given)?.value().clone() })
    }

    /// `regions` gives each region's length and that of the second operand.
    fn cost(given: [&str; 4], list: bool, regions: &[(u64, u64)]) -> u64 {
        let regions = regions.iter().map(|&(len, operand_len)| (len, move |_| operand_len));
        member(&given, list).unwrap().cost(regions, 6)
    }

    #[test]
    fn single_operators_cost_what_poplibs_says() {
        assert_eq!(cost(["abs(_1)", "f32", "f32", "false"], false, &[(1000, 0)]), 5198);
        assert_eq!(cost(["1 / _1", "f16", "f16", "false"], false, &[(1000, 0)]), 4976);
        assert_eq!(cost(["_1 + _2", "[f16, f16]", "f16", "false"], true, &[(64, 0), (7, 0)]), 59);
        assert_eq!(cost(["2 * _1", "f16", "f16", "true"], false, &[(173, 0)]), 227);
        assert_eq!(cost(["clamp(_1, 0, 6)", "f16", "f16", "false"], true, &[(100, 0)]), 62);
        assert_eq!(cost(["f16(_1)", "f32", "f16", "false"], false, &[(100, 0)]), 343);
    }

    #[test]
    fn broadcasts_cost_what_poplibs_says() {
        assert_eq!(cost(["_1 + _2", "[f16, inner f16]", "f16", "false"], false, &[(960, 16)]), 619);
        assert_eq!(cost(["_1 * _2", "[f32, inner f32]", "f32", "false"], true, &[(54, 6)]), 182);
        assert_eq!(cost(["_1 - _2", "[f16, outer f16]", "f16", "false"], false, &[(343, 7)]), 1403);
    }

    #[test]
    fn non_linearities_and_their_gradients_cost_what_poplibs_says() {
        let unary = |text, dtype| cost([text, dtype, dtype, "true"], false, &[(240, 0)]);
        assert_eq!(unary("gelu(_1)", "f16"), 9 + 6 * (25 + 10 * 10));
        assert_eq!(unary("erf(_1)", "f32"), 20 + 6 * (55 + 41 * 40));
        assert_eq!(unary("gelu_erf(_1)", "f16"), 20 + 6 * (55 + 16 * 40));
        let gradient =
            |list| cost(["tanh_grad(_1, _2)", "[f32, f32]", "f32", "false"], list, &[(240, 0)]);
        assert_eq!([false, true].map(gradient), [9 + 6 * (26 + 3 * 20), 17 + 14 + 3 * 120]);
    }

    #[test]
    fn going_by_rows_spares_ragged_rows_the_loop_by_elements() {
        let plain = member(&["_1 + _2", "[f16, inner f16]", "f16", "false"], false).unwrap();
        let by_rows = super::Map { by_rows: true, ..plain.clone() };
        let [plain, by_rows] = [plain, by_rows].map(|map| map.cost([(12 * 197, |_| 197)], 6));
        assert_eq!(plain, 37 + 6 * (19 + 7 + 15 + 197 * (5 + 9 * 2)));
        assert_eq!(by_rows, 11 + 6 * (15 + 2 * (25 + 3 * 50)));
    }

    #[test]
    fn a_fused_loop_pays_for_its_vectors_and_its_arithmetic() {
        let fused = |operands| cost(["exp(_1 - _2)", operands, "f16", "false"], true, &[(400, 10)]);
        assert_eq!(fused("[f16, f16]"), 5 + 6 + 100 * (3 + 1 + 4));
        assert_eq!(fused("[f16, outer f16]"), 5 + 6 + 9 * 7 + 100 * (2 + 1 + 4));
    }
}
