//! A guess at what each of the model's nodes will take, before any is planned. It only steers the cut.

use ipusim_codelets::expression::Operator::{Add, Exp, Relu, Sigmoid, Sub, Tanh};
use ipusim_machine::Machine;
use ipusim_ops::ConvKind;
use ipusim_vertex::DType;

use super::passes::viewed;
use crate::emit::is_folded;
use crate::net::{Net, Op, Value};
use crate::{Optimiser, OptimiserState, Options};

/// The code and the vertex state of one op that is not element-wise, on each tile.
const CODE_PER_OP: f64 = 400.0;
/// Weights and their state that would fill more of the chips than this leave no room for the rest.
const MOST_FILLED: f64 = 0.8;

#[derive(Clone, Copy, Default)]
pub struct Load {
    pub cycles: f64,
    /// The bytes that it holds throughout.
    pub resident: f64,
    /// The bytes that the backward pass wants of each micro-batch.
    pub activations: f64,
    /// The bytes that a cut just before it would send for each micro-batch.
    pub crossing: f64,
}

pub struct Loads {
    /// For each of the model's nodes.
    pub each: Vec<Load>,
    /// For each primitive, the model's node that it goes with: its own if it varies, else its first reader's.
    pub owners: Vec<usize>,
    pub has_remote_state: bool,
}

impl Loads {
    /// `starts` has the first primitive of each of the model's nodes.
    pub fn guess<'n>(
        net: &'n Net<'n>,
        roots: &[Value<'n>],
        starts: &[usize],
        options: &Options,
    ) -> Self {
        let (nodes, machine, last) =
            (net.nodes(), &options.machine, starts.len().saturating_sub(1));
        let (mut owners, mut is_live) = (vec![last; nodes.len()], vec![false; nodes.len()]);
        // The last node that reads each value, and whether a gradient will.
        let mut readers = vec![(0, false); nodes.len()];
        roots.iter().for_each(|root| is_live[root.id] = true);
        let (mut each, mut states) = (vec![Load::default(); last + 2], vec![0.0; last + 1]);
        for &node in nodes.iter().rev() {
            if !is_live[node.id] {
                continue;
            }
            if !matches!(node.op, Op::Input(_)) && (node.varies || matches!(node.op, Op::Total(_)))
            {
                owners[node.id] =
                    starts.partition_point(|&start| start <= node.id).saturating_sub(1);
            }
            let (owner, own) = (owners[node.id], bytes(node));
            let is_linear =
                matches!(node.op, Op::Map(Add | Sub) | Op::Cast | Op::Slice { .. } | Op::Concat(_));
            let keeps_result =
                matches!(node.op, Op::Map(Relu | Tanh | Sigmoid | Exp) | Op::Softmax { .. });
            let keeps_args = node.needs_grad && !is_linear && !keeps_result;
            readers[node.id].1 |= node.needs_grad && keeps_result;
            for &arg in node.args.iter().filter(|_| !is_folded(node)) {
                (is_live[arg.id], owners[arg.id]) = (true, owners[arg.id].min(owner));
                if !node.op.is_view() {
                    let (until, is_kept) = &mut readers[viewed(arg).id];
                    (*until, *is_kept) = (owner.max(*until), *is_kept || keeps_args);
                }
            }
            let passes =
                if node.needs_grad { 3.0 + f64::from(options.training.recomputes) } else { 1.0 };
            let (load, (until, is_kept)) = (&mut each[owner], readers[node.id]);
            if is_folded(node) || matches!(node.op, Op::Weight(_)) {
                load.resident += own * (1.0 + f64::from(node.needs_grad));
                states[owner] += state_bytes(node, options);
            } else if node.varies && !node.op.is_view() {
                let is_light = matches!(node.op, Op::Map(_) | Op::Input(_)) || is_linear;
                load.cycles += passes * cycles(node, machine);
                load.resident += f64::from(!is_light)
                    * passes
                    * CODE_PER_OP
                    * f64::from(machine.tiles_per_ipu());
                load.activations += f64::from(is_kept) * own;
                // For now these are the differences from one cut to the next.
                each[owner + 1].crossing += own;
                each[until.max(owner) + 1].crossing -= own;
            }
        }
        each.pop();
        (1..each.len()).for_each(|place| each[place].crossing += each[place - 1].crossing);

        let held = each.iter().map(|load| load.resident).sum::<f64>() + states.iter().sum::<f64>();
        let room = MOST_FILLED * chip_bytes(machine) * f64::from(options.spread.stages());
        let has_remote_state = match options.training.state {
            OptimiserState::Auto => options.fit.remote_state || held > room,
            state => state == OptimiserState::Remote,
        };
        for (load, state) in each.iter_mut().zip(states).filter(|_| !has_remote_state) {
            load.resident += state;
        }
        Self { each, owners, has_remote_state }
    }
}

pub fn chip_bytes(machine: &Machine) -> f64 {
    machine.bytes_per_tile().0 as f64 * f64::from(machine.tiles_per_ipu())
}

fn bytes(value: Value) -> f64 {
    value.len() as f64 * value.dtype().map_or(4, DType::size) as f64
}

pub fn state_bytes(weight: Value, options: &Options) -> f64 {
    let Some(optimiser) = options.training.optimiser.filter(|_| weight.needs_grad) else {
        return 0.0;
    };
    let remainder = 2.0 * f64::from(weight.dtype() == Ok(DType::F16));
    (remainder + 8.0 * f64::from(optimiser == Optimiser::Adam)) * weight.len() as f64
}

/// Products reach about half the peak. The rest goes by its bytes, and each step has a fixed cost.
fn cycles(node: Value, machine: &Machine) -> f64 {
    let per_output = |weights: Value| weights.len() as f64 / weights.shape[0] as f64;
    let (tiles, len) = (f64::from(machine.tiles_per_ipu()), node.len() as f64);
    let operands = node.args.iter().filter(|arg| arg.varies).map(|&arg| bytes(arg)).sum::<f64>();
    let moved = (operands + bytes(node)) / tiles;
    let macs = match (&node.op, &node.args[..]) {
        (Op::Matmul(_), &[a, _]) => len * a.shape[a.rank() - 1] as f64,
        (Op::Conv(ConvKind::Forward, _), &[_, kernel]) => len * per_output(kernel),
        (Op::Conv(..), &[x, kernel]) => x.len() as f64 * per_output(kernel),
        (Op::Recurrent(_), &[x, w, r, ..]) => {
            (x.shape[0] * x.shape[1]) as f64 * (w.len() + r.len()) as f64
        }
        (Op::Input(_) | Op::Slice { .. } | Op::Concat(_) | Op::Further(_), _) => return 0.0,
        (Op::Map(_) | Op::Cast, _) => return 0.2 * moved + 300.0,
        _ => return 0.5 * moved + 1500.0,
    };
    let peak = match node.dtype() {
        Ok(DType::F16) => 4 * machine.amp_units_f16_f32(),
        _ => machine.amp_units_f32_f32(),
    };
    let weights = node.args.iter().filter(|arg| !arg.varies).map(|&arg| bytes(arg)).sum::<f64>();
    2.0 * (macs / (tiles * f64::from(peak.max(1))) + moved + weights / tiles) + 1000.0
}
