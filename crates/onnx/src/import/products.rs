//! `MatMul` and `Gemm`.

use ipusim_diagnostic::{Result, diagnostic};

use super::call::Call;
use crate::net::{Value, broadcast_shape};

/// NumPy's `matmul`.
pub fn product<'n>(left: Value<'n>, right: Value<'n>) -> Result<Value<'n>> {
    let misfit = || diagnostic!(BadShape, "cannot multiply {left} by {right}");
    let a = if left.rank() == 1 { left.unsqueeze(0)? } else { left };
    let b = if right.rank() == 1 { right.unsqueeze(1)? } else { right };
    let (a_batch, &[m, k]) = a.shape.split_last_chunk().ok_or_else(misfit)?;
    let (b_batch, &[rows, n]) = b.shape.split_last_chunk().ok_or_else(misfit)?;
    let mut shape = broadcast_shape(a_batch, b_batch).filter(|_| k == rows).ok_or_else(misfit)?;

    let product = if b_batch.iter().all(|&size| size == 1) {
        // One matrix serves the whole batch, which is then just more rows.
        let all_rows = a_batch.iter().product::<u64>() * m;
        a.reshape(&[all_rows, k])?.matmul(b.reshape(&[k, n])?)?
    } else {
        let grouped = |x: Value<'n>, sides: [u64; 2]| {
            let stretched = x.broadcast(&[&shape[..], &sides].concat())?;
            stretched.reshape(&[shape.iter().product(), sides[0], sides[1]])
        };
        grouped(a, [m, k])?.matmul(grouped(b, [k, n])?)?
    };
    shape.extend((left.rank() > 1).then_some(m));
    shape.extend((right.rank() > 1).then_some(n));
    product.reshape(&shape)
}

pub fn gemm<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let matrix = |index, turn| match c.input(index)? {
        x if x.rank() != 2 => Err(diagnostic!(BadShape, "{x} must be a matrix")),
        x if c.flag(turn, false)? => x.transpose_matrices(),
        x => Ok(x),
    };
    let product = matrix(0, "transA")?.matmul(matrix(1, "transB")?)?;
    let (alpha, beta) = (c.float_or("alpha", 1.0)?, c.float_or("beta", 1.0)?);
    let product = product.scaled(alpha)?;
    match c.optional(2).filter(|_| beta != 0.0) {
        Some(bias) => product.plus(bias.scaled(beta)?.broadcast(&product.shape)?),
        None => Ok(product),
    }
}
