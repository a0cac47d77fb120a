//! PopLibs' cost of adding, subtracting or multiplying by a vector that is applied to each row.
//!
//! These loops keep a few elements of the vector in registers, and go down all the rows with them.
//! PopLibs' model drops a worker's last row when 4 rows are left over after sharing; here it counts.

use ipusim_vertex::DType;

use crate::expression::Operator;

/// The loops take at least this many rows, and fewer columns than this.
const LEAST_ROWS: u64 = 2;
const COLUMN_LIMIT: u64 = 2048;

/// One of the three operators, on floats.
#[derive(Clone, Copy)]
pub(super) struct InnerLoop {
    pub operator: Operator,
    pub dtype: DType,
    pub in_place: bool,
}

impl InnerLoop {
    /// Whether a worker's share is one that the loops are written for.
    pub fn suits(rows: u64, columns: u64) -> bool {
        rows >= LEAST_ROWS && columns < COLUMN_LIMIT
    }

    /// The worker cycles of a 2D vertex before its first region.
    pub fn list_entry(self) -> u64 {
        match self.operator {
            Operator::Mul => 8,
            Operator::Sub => 10,
            _ => 9,
        }
    }

    /// The worker cycles of one region of a 2D vertex.
    pub fn listed(self, rows: u64, columns: u64) -> u64 {
        let per_region = match (self.dtype, self.operator) {
            (DType::F32, _) => 11,
            (_, Operator::Mul) => 15,
            _ => 17,
        };
        per_region + self.kernel(rows, columns, false)
    }

    /// The tile cycles of a 1D vertex, whose workers share the rows.
    pub fn shared(self, rows: u64, columns: u64, workers: u64) -> u64 {
        let supervisor = match (self.operator, self.in_place) {
            (Operator::Add, true) | (Operator::Mul, false) => 25,
            _ => 37,
        };
        let finding_a_share = match (self.operator, self.dtype) {
            (Operator::Mul, DType::F32) => 34,
            (Operator::Mul, _) => 43,
            (_, DType::F32) => 17,
            _ => 19,
        };
        // Rows of an odd length are shared in pairs, so that no two workers store to one word.
        let pairing = if self.dtype == DType::F16 { 7 * (columns % 2) } else { 0 };
        let kernel = self.kernel(rows.div_ceil(workers), columns, self.in_place);
        supervisor + workers * (finding_a_share + pairing + kernel)
    }

    /// Set-up, then for each group of columns its own set-up and a cost for each row.
    fn kernel(self, rows: u64, columns: u64, shared_in_place: bool) -> u64 {
        let multiplies = self.operator == Operator::Mul;
        let (set_up, group, per_group, per_row) = match (self.dtype, columns % 8, multiplies) {
            (DType::F32, ..) => (7, 1, 8, 2),
            (_, 0, false) => (12, 8, 13, 2),
            (_, 4, false) => (15, 4, 11, 1),
            (_, 0 | 4, true) if shared_in_place => (9, 4, 7, 2),
            (_, 0 | 4, true) => (13, 4, 9, 1),
            (_, _, false) => (15, 1, 5, 9),
            (_, _, true) => (8, 1, 5, 9),
        };
        set_up + columns / group * (per_group + per_row * rows)
    }
}
