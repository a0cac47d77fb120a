//! A random layer, and its passes by their definition.

use crate::support::Dice;

#[derive(Clone, Debug)]
pub struct Layer {
    pub groups: u64,
    pub batch: u64,
    /// The channels of one group.
    pub inputs: u64,
    pub outputs: u64,
    pub field: Vec<u64>,
    pub kernel: Vec<u64>,
    pub stride: Vec<u64>,
    pub dilation: Vec<u64>,
    pub input_dilation: Vec<u64>,
    pub lower: Vec<u64>,
    pub upper: Vec<u64>,
}

impl Layer {
    pub fn square(
        [groups, batch, inputs, outputs]: [u64; 4],
        [field, kernel, stride, padding]: [u64; 4],
    ) -> Self {
        let [field, kernel, stride, lower, ones] =
            [field, kernel, stride, padding, 1].map(|n| vec![n; 2]);
        let (upper, dilation) = (lower.clone(), ones.clone());
        Self {
            groups,
            batch,
            inputs,
            outputs,
            field,
            kernel,
            stride,
            dilation,
            input_dilation: ones,
            lower,
            upper,
        }
    }

    pub fn random(dice: &mut Dice) -> Self {
        loop {
            let axes = dice.pick(&[1, 2, 2, 2, 3]);
            let is_narrow = dice.one_in(3);
            let groups = dice.pick(if is_narrow { &[3, 4, 8, 9] } else { &[1, 1, 1, 2] });
            let channels: &[u64] = if is_narrow { &[1, 1, 2] } else { &[1, 3, 4, 8, 16, 17, 32] };
            let (batch, inputs, outputs) =
                (dice.pick(&[1, 2, 4, 5]), dice.pick(channels), dice.pick(channels));
            let is_plain = dice.one_in(3);
            let mut list = |choices: &[u64], plain: u64| {
                Vec::from_iter(
                    (0..axes)
                        .map(|_| if is_plain && plain < 2 { plain } else { dice.pick(choices) }),
                )
            };
            let layer = Self {
                groups,
                batch,
                inputs,
                outputs,
                field: list(&[1, 2, 3, 5, 8, 12, 19], 2),
                kernel: list(&[1, 1, 2, 3, 3, 5], 2),
                stride: list(&[1, 1, 2, 3], 1),
                dilation: list(&[1, 1, 2, 3], 1),
                input_dilation: list(&[1, 1, 1, 2, 3], 1),
                lower: list(&[0, 0, 1, 4], 0),
                upper: list(&[0, 0, 1, 2], 0),
            };
            let size = |shape: Vec<u64>| shape.iter().product::<u64>();
            if (0..axes).all(|axis| layer.room(axis).is_some())
                && size(layer.y_shape()) * size(layer.w_shape()) / (groups * outputs) < 200_000
            {
                return layer;
            }
        }
    }

    fn room(&self, axis: usize) -> Option<u64> {
        let padded = self.lower[axis]
            + (self.field[axis] - 1) * self.input_dilation[axis]
            + self.upper[axis];
        padded.checked_sub((self.kernel[axis] - 1) * self.dilation[axis])
    }

    pub fn x_shape(&self) -> Vec<u64> {
        [&[self.batch, self.groups * self.inputs], &self.field[..]].concat()
    }

    pub fn w_shape(&self) -> Vec<u64> {
        [&[self.groups * self.outputs, self.inputs], &self.kernel[..]].concat()
    }

    pub fn y_shape(&self) -> Vec<u64> {
        let field =
            (0..self.field.len()).map(|axis| self.room(axis).unwrap() / self.stride[axis] + 1);
        [self.batch, self.groups * self.outputs].into_iter().chain(field).collect()
    }

    /// The positions in the field of x, the kernel and the field of y of each product.
    pub fn products(&self) -> Vec<[usize; 3]> {
        let (mut products, outputs) = (vec![[0; 3]], &self.y_shape()[2..]);
        for (axis, &outputs) in outputs.iter().enumerate() {
            let (sizes, mut along) = ([self.field[axis], self.kernel[axis], outputs], Vec::new());
            for (o, k) in (0..outputs).flat_map(|o| (0..sizes[1]).map(move |k| (o, k))) {
                let at = o * self.stride[axis] + k * self.dilation[axis];
                let x =
                    (0..sizes[0]).find(|x| self.lower[axis] + x * self.input_dilation[axis] == at);
                along.extend(x.map(|x| [x, k, o]));
            }
            let join = |outer: [usize; 3], own: [u64; 3]| {
                [0, 1, 2].map(|i| outer[i] * sizes[i] as usize + own[i] as usize)
            };
            products = products
                .iter()
                .flat_map(|&outer| along.iter().map(move |&own| join(outer, own)))
                .collect();
        }
        products
    }

    /// y, dx and dw.
    pub fn passes(&self, x: &[f64], w: &[f64], dy: &[f64]) -> [Vec<f64>; 3] {
        let [mut y, mut dx, mut dw] = [dy, x, w].map(|like| vec![0.0; like.len()]);
        let planes = [self.x_shape(), self.w_shape(), self.y_shape()]
            .map(|shape| shape[2..].iter().product::<u64>());
        let products = self.products();
        for image in 0..self.batch * self.groups {
            for (output, input) in
                (0..self.outputs).flat_map(|o| (0..self.inputs).map(move |i| (o, i)))
            {
                let filter = (image % self.groups * self.outputs + output) * self.inputs + input;
                let starts = [image * self.inputs + input, filter, image * self.outputs + output];
                for product in &products {
                    let [i, j, k] =
                        [0, 1, 2].map(|n| (starts[n] * planes[n]) as usize + product[n]);
                    y[k] += x[i] * w[j];
                    dx[i] += dy[k] * w[j];
                    dw[j] += x[i] * dy[k];
                }
            }
        }
        [y, dx, dw]
    }
}
