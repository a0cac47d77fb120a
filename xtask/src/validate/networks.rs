//! The networks whose throughput is published, as ONNX models whose weights are all zero.
//!
//! Each has the nodes that PyTorch's exporter gives it, apart from the arithmetic on shapes, which
//! takes no steps. An estimate reads no weights, so it has the cycles of the real export.

mod builder;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::{Result, project};
use builder::{BOOL, FLOAT, INT64, Net, Value, WEIGHTS_FILE};

pub const RESNET: &str = "resnet50";
pub const BERT: &str = "bert_base";
const VIT: &str = "vit_base";

// Both transformers have these sizes.
const LAYERS: usize = 12;
const WIDTH: i64 = 768;
const HEADS: i64 = 12;
const HEAD_WIDTH: i64 = WIDTH / HEADS;
const CLASSES: i64 = 1000;

/// Gives the folder, which has `NAME.onnx` for each.
pub fn write_all() -> Result<PathBuf> {
    let dir = project::target().join("networks");
    write_into(&dir).map_err(|error| format!("{}: {error}", dir.display()))?;
    Ok(dir)
}

fn write_into(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let mut largest = 0;
    for (name, net) in [(RESNET, resnet50()), (BERT, bert_base()), (VIT, vit_base())] {
        largest = net.largest_weight_bytes().max(largest);
        fs::write(dir.join(format!("{name}.onnx")), net.encode())?;
    }
    File::create(dir.join(WEIGHTS_FILE))?.set_len(largest)
}

/// torchvision's `resnet50`, with its batch norms folded as the exporter folds them.
fn resnet50() -> Net {
    let net = Net::default();
    let conv = |x, [from, to]: [i64; 2], side: i64, stride: i64| {
        let inputs = [x, net.weight(&[to, from, side, side]), net.weight(&[to])];
        net.with_lists("Conv", &inputs, &[("strides", &[stride; 2]), ("pads", &[side / 2; 4])])
    };
    let relu = |x| net.op("Relu", &[x]);

    let stem = relu(conv(image(&net), [3, 64], 7, 2));
    let window = [("kernel_shape", &[3, 3][..]), ("strides", &[2, 2]), ("pads", &[1; 4])];
    let (mut x, mut channels) = (net.with_lists("MaxPool", &[stem], &window), 64);
    for (narrow, blocks, first_stride) in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)] {
        for block in 0..blocks {
            let (wide, stride) = (4 * narrow, if block == 0 { first_stride } else { 1 });
            let y = relu(conv(x, [channels, narrow], 1, 1));
            let y = relu(conv(y, [narrow, narrow], 3, stride));
            let y = conv(y, [narrow, wide], 1, 1);
            let shortcut = if block == 0 { conv(x, [channels, wide], 1, stride) } else { x };
            (x, channels) = (relu(net.op("Add", &[y, shortcut])), wide);
        }
    }
    let mean = net.op("ReduceMean", &[x, net.ints(&[-1, -2])]);
    net.output(gemm(&net, net.reshape(mean, &[-1, channels]), [channels, CLASSES]));
    net
}

/// `BertModel` of Hugging Face's transformers, with `token_type_ids` as an input.
fn bert_base() -> Net {
    const WORDS: i64 = 30_522;
    const MOST_TOKENS: i64 = 512;
    let net = Net::default();
    let [ids, mask, types] = ["input_ids", "attention_mask", "token_type_ids"]
        .map(|name| net.input(name, INT64, &["batch", "tokens"]));
    let [batch, tokens] = [0, 1].map(|dim| net.select(net.op("Shape", &[ids]), 0, dim));
    let range =
        |len, shape: &[i64]| net.reshape(net.op("Range", &[net.int(0), len, net.int(1)]), shape);
    let look_up = |rows, at| net.op("Gather", &[net.weight(&[rows, WIDTH]), at]);

    let x = net.op("Add", &[look_up(WORDS, ids), look_up(2, types)]);
    let x = net.op("Add", &[x, look_up(MOST_TOKENS, range(tokens, &[1, -1]))]);
    let mut x = layer_norm(&net, x);

    // The exporter picks each key's flag out of the flattened mask, and repeats it for each query.
    let mask = net.reshape(net.with_int("Cast", &[mask], "to", BOOL.into()), &[-1, 1]);
    let starts = net.op("Mul", &[range(batch, &[-1, 1, 1, 1]), tokens]);
    let places = net.op("Add", &[range(tokens, &[1, 1, 1, -1]), starts]);
    let keys = net.op("Reshape", &[net.op("Gather", &[mask, places]), net.op("Shape", &[places])]);
    let queries = net.op("GreaterOrEqual", &[range(tokens, &[1, 1, -1, 1]), net.int(0)]);
    let attends = net.op("And", &[queries, keys]);

    for _ in 0..LAYERS {
        let [q, k, v] = [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]].map(|order| {
            let heads = net.reshape(linear(&net, x, [WIDTH, WIDTH]), &[0, 0, HEADS, HEAD_WIDTH]);
            net.transpose(heads, &order)
        });
        let scores = scores(&net, q, k);
        let bias = net.op("Where", &[attends, net.float(0.0), net.float(f32::NEG_INFINITY)]);
        let shares = net.op("Softmax", &[net.op("Add", &[scores, bias])]);
        let shares = net.op("Where", &[net.op("IsNaN", &[shares]), net.float(0.0), shares]);
        let y = net.transpose(net.op("MatMul", &[shares, v]), &[0, 2, 1, 3]);
        let y = linear(&net, net.reshape(y, &[0, 0, WIDTH]), [WIDTH, WIDTH]);
        x = layer_norm(&net, net.op("Add", &[y, x]));
        x = layer_norm(&net, net.op("Add", &[feed_forward(&net, x), x]));
    }
    net.output(x);
    net.output(net.op("Tanh", &[gemm(&net, net.select(x, 1, 0), [WIDTH, WIDTH])]));
    net
}

/// torchvision's `vit_b_16`, whose attention has the tokens before the batch.
fn vit_base() -> Net {
    const PATCH: i64 = 16;
    const TOKENS: i64 = 197;
    let net = Net::default();
    let image = image(&net);
    let inputs = [image, net.weight(&[WIDTH, 3, PATCH, PATCH]), net.weight(&[WIDTH])];
    let patches = net.with_lists("Conv", &inputs, &[("strides", &[PATCH; 2])]);
    let patches = net.transpose(net.reshape(patches, &[0, WIDTH, -1]), &[0, 2, 1]);
    let batch = net.with_int("Shape", &[image], "end", 1);
    let each_image = net.with_int("Concat", &[batch, net.ints(&[1, 1])], "axis", 0);
    let class = net.op("Expand", &[net.weight(&[1, 1, WIDTH]), each_image]);
    let x = net.with_int("Concat", &[class, patches], "axis", 1);
    let mut x = net.op("Add", &[x, net.weight(&[1, TOKENS, WIDTH])]);

    for _ in 0..LAYERS {
        let y = linear(&net, net.transpose(layer_norm(&net, x), &[1, 0, 2]), [WIDTH, 3 * WIDTH]);
        let packed = net.transpose(net.reshape(y, &[TOKENS, -1, 3, WIDTH]), &[2, 0, 1, 3]);
        let [q, k, v] = [0, 1, 2].map(|part| net.select(packed, 0, part)).map(|part| {
            let heads = net.transpose(net.reshape(part, &[TOKENS, -1, HEAD_WIDTH]), &[1, 0, 2]);
            net.reshape(heads, &[-1, HEADS, TOKENS, HEAD_WIDTH])
        });
        let shares = net.op("Softmax", &[scores(&net, q, net.transpose(k, &[0, 1, 3, 2]))]);
        let y = net.transpose(net.op("MatMul", &[shares, v]), &[2, 0, 1, 3]);
        let y = gemm(&net, net.reshape(y, &[-1, WIDTH]), [WIDTH, WIDTH]);
        x = net.op("Add", &[net.transpose(net.reshape(y, &[TOKENS, -1, WIDTH]), &[1, 0, 2]), x]);
        x = net.op("Add", &[x, feed_forward(&net, layer_norm(&net, x))]);
    }
    net.output(gemm(&net, net.select(layer_norm(&net, x), 1, 0), [WIDTH, CLASSES]));
    net
}

fn image(net: &Net) -> Value {
    net.input("image", FLOAT, &["batch", "3", "224", "224"])
}

/// `nn.Linear` of a matrix.
fn gemm(net: &Net, x: Value, [from, to]: [i64; 2]) -> Value {
    net.with_int("Gemm", &[x, net.weight(&[to, from]), net.weight(&[to])], "transB", 1)
}

/// `nn.Linear` of a tensor with more dimensions.
fn linear(net: &Net, x: Value, [from, to]: [i64; 2]) -> Value {
    net.op("Add", &[net.op("MatMul", &[x, net.weight(&[from, to])]), net.weight(&[to])])
}

fn layer_norm(net: &Net, x: Value) -> Value {
    net.op("LayerNormalization", &[x, net.weight(&[WIDTH]), net.weight(&[WIDTH])])
}

fn feed_forward(net: &Net, x: Value) -> Value {
    linear(net, net.op("Gelu", &[linear(net, x, [WIDTH, 4 * WIDTH])]), [4 * WIDTH, WIDTH])
}

/// The exporter scales the queries and the keys alike.
fn scores(net: &Net, queries: Value, keys: Value) -> Value {
    let scale = net.float((HEAD_WIDTH as f32).powf(-0.25));
    net.op("MatMul", &[queries, keys].map(|x| net.op("Mul", &[x, scale])))
}
