//! A few of an array's values, as text.

use ipusim_graph::Array;
use ipusim_vertex::{DType, Element, f16};

/// The values in row-major order; if there are more than `most`, those at each end.
pub fn show_values(array: &Array, most: usize) -> String {
    let (values, len) = (array.values(), array.values().len());
    let part = |range| {
        let shown = values.part(range).to_f64().into_iter().map(|x| show(array.dtype(), x));
        shown.collect::<Vec<_>>().join(", ")
    };
    if len <= most {
        return format!("[{}]", part(0..len));
    }
    format!("[{}, …, {}]", part(0..most.div_ceil(2)), part(len - most / 2..len))
}

/// The fewest digits that tell `value` from its neighbours in `dtype`.
fn show(dtype: DType, value: f64) -> String {
    match dtype {
        DType::Bool => (value != 0.0).to_string(),
        DType::F16 if value.fract() != 0.0 => {
            let rounded = (0..5).filter_map(|digits| format!("{value:.digits$e}").parse().ok());
            let mut same = rounded.filter(|&x| <f16 as Element>::from_f64(x).to_f64() == value);
            format!("{:?}", same.next().unwrap_or(value))
        }
        DType::F16 | DType::F32 => format!("{:?}", value as f32),
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_short_and_exact() {
        let halves = [0.1, 65504.0, f32::NAN, 0.33325].map(f16::from_f32);
        assert_eq!(
            show_values(&Array::new(&[4], &halves).unwrap(), 4),
            "[0.1, 65504.0, NaN, 0.3333]"
        );
        let ints = Array::new(&[5], &[1, 2, 3, 4, -5]).unwrap();
        assert_eq!(show_values(&ints, 3), "[1, 2, …, -5]");
    }
}
