"""Single nodes with random shapes and attributes, for `random_nodes`. Not all of them are valid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np
from onnx import TensorProto, helper


@dataclass
class Fixed:
    """An input that is always constant, and has no gradient."""

    values: np.ndarray


Inputs = Sequence[np.ndarray | Fixed | None]


@dataclass
class Node:
    op: str
    inputs: Inputs
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    opset: int = 22
    is_smooth: bool = True
    """Whether differences of its results tell its gradient."""


class Draw(Random):
    def __init__(self, seed: str) -> None:
        super().__init__(seed)
        self.rng = np.random.default_rng(self.getrandbits(64))

    def shape(self, least: int, most: int) -> list[int]:
        return [self.choice([1, 2, 3, 5, 8]) for _ in range(self.randint(least, most))]

    def floats(self, shape: Sequence[int], low: float = -1, high: float = 1) -> np.ndarray:
        return np.asarray(self.rng.uniform(low, high, shape), np.float32)

    def ints(self, shape: Sequence[int], low: int, end: int, kind: type = np.int64) -> np.ndarray:
        return np.asarray(self.rng.integers(low, end, shape), kind)

    def table(self, shape: Sequence[int]) -> np.ndarray:
        kind = self.choice([None, None, None, np.int64, np.int32, np.uint8])
        return self.floats(shape) if kind is None else self.ints(shape, 0, 3, kind)

    def bytes(self, shape: Sequence[int], kind: type) -> np.ndarray:
        return self.ints(shape, np.iinfo(kind).min, np.iinfo(kind).max + 1, kind)

    def axis(self, rank: int) -> int:
        return self.randrange(-rank, rank)

    def flag(self) -> int:
        return self.randint(0, 1)

    def maybe(self, values: np.ndarray) -> np.ndarray | None:
        return values if self.flag() else None


def ints(values: object) -> Fixed:
    return Fixed(np.array(values, np.int64))


def activation(d: Draw) -> Node:
    wide = "Asinh Atan Celu Cosh Mish Selu Shrink Sinh Softsign ThresholdedRelu".split()
    ranges = {"Acos": (-0.9, 0.9), "Asin": (-0.9, 0.9), "Atanh": (-0.9, 0.9), "Tan": (-1.2, 1.2)}
    ranges |= {"Acosh": (1.1, 30.0)} | dict.fromkeys(wide, (-4.0, 4.0))
    op = d.choice(sorted(ranges))
    keys = {"alpha": d.uniform(0.3, 2)} if op in ("Celu", "Selu", "ThresholdedRelu") else {}
    is_smooth = op not in ("Shrink", "ThresholdedRelu")
    return Node(op, [d.floats(d.shape(1, 3), *ranges[op])], keys, is_smooth=is_smooth)


def bitwise(d: Draw) -> Node:
    op = d.choice(["BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift"])
    shape, kind = d.shape(1, 3), d.choice([np.uint8, np.int8, np.int16, np.int32, np.uint32])
    if op == "BitShift":
        keys = {"direction": d.choice(["LEFT", "RIGHT"])}
        return Node(op, [d.bytes(shape, np.uint8), d.ints(shape[1:], 0, 8, np.uint8)], keys)
    return Node(op, [d.bytes(shape, kind), d.bytes(shape[1:], kind)][: 1 + (op != "BitwiseNot")])


def along(d: Draw) -> tuple[np.ndarray, np.ndarray, int]:
    """A table, indices that are often the same along some axes, and the axis that they index."""
    shape = d.shape(1, 4)
    axis, own = d.axis(len(shape)), [d.choice([size, d.randint(1, size)]) for size in shape]
    own[axis] = d.randint(1, 7)
    indices = d.ints([d.choice([1, size]) for size in own], -shape[axis], shape[axis])
    return d.table(shape), np.broadcast_to(indices, own).copy(), axis


def gather_elements(d: Draw) -> Node:
    table, indices, axis = along(d)
    return Node("GatherElements", [table, indices], {"axis": axis})


def scatter(d: Draw, op: str, table: np.ndarray, indices: np.ndarray, shape: list[int]) -> Node:
    reduction = d.choice(["none", "add", "mul", "min", "max"])
    updates = (d.floats(shape) * 2).astype(table.dtype) if table.dtype != np.uint8 else None
    inputs = [table, indices, d.ints(shape, 0, 9, np.uint8) if updates is None else updates]
    # As in PyTorch, an update that a later one replaces has a gradient all the same.
    return Node(op, inputs, {"reduction": reduction}, is_smooth=reduction != "none")


def scatter_elements(d: Draw) -> Node:
    table, indices, axis = along(d)
    node = scatter(d, "ScatterElements", table, indices, list(indices.shape))
    node.attributes["axis"] = axis
    return node


def tuples(d: Draw, each: list[int], sizes: list[int]) -> np.ndarray:
    return np.stack([d.ints(each, -size, size) for size in sizes], -1)


def gather_nd(d: Draw) -> Node:
    batch, indexed = d.shape(0, 2), d.shape(1, 3)
    inputs = [d.table(batch + indexed + d.shape(0, 1)), tuples(d, batch + d.shape(0, 2), indexed)]
    return Node("GatherND", inputs, {"batch_dims": len(batch)})


def scatter_nd(d: Draw) -> Node:
    indexed, each, rest = d.shape(1, 3), d.shape(1, 2), d.shape(0, 2)
    return scatter(d, "ScatterND", d.table(indexed + rest), tuples(d, each, indexed), each + rest)


def resize(d: Draw) -> Node:
    mode, shape = d.choice(["nearest", "linear", "cubic"]), [*d.shape(2, 2), 0, 0]
    shape[2:] = d.randint(2, 13), d.randint(2, 13)
    ways = ["half_pixel", "pytorch_half_pixel", "asymmetric", "half_pixel_symmetric"]
    keys: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": d.choice(ways)}
    if mode == "nearest":
        keys["nearest_mode"] = d.choice(
            ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        )
    elif mode == "cubic":
        keys |= {"cubic_coeff_a": d.choice([-0.5, -0.75]), "exclude_outside": d.flag()}
    # onnxruntime leaves an axis alone if its size stays, whatever the scale.
    if d.flag():
        scales = np.array([1, 1, *d.choices([0.5, 0.625, 1.5, 2, 3], k=2)], np.float32)
        return Node("Resize", [d.floats(shape), None, Fixed(scales)], keys)
    if d.flag():
        keys["coordinate_transformation_mode"] = "align_corners"
    sizes = ints([*shape[:2], d.randint(2, 30), d.randint(2, 30)])
    return Node("Resize", [d.floats(shape), None, None, sizes], keys)


def old_resize(d: Draw) -> Node:
    op, opset = d.choice([("Upsample", 9), ("Resize", 10)])
    scales = np.array([1, 1, *d.choices([0.6, 1, 1.5, 2, 3][op == "Upsample" :], k=2)], np.float32)
    keys = {"mode": d.choice(["nearest", "linear"])}
    return Node(op, [d.floats([*d.shape(2, 2), 5, 8]), Fixed(scales)], keys, opset=opset)


def cumsum(d: Draw) -> Node:
    shape = [*d.shape(0, 2), d.randint(1, 70)]
    x = d.floats(shape) if d.flag() else d.ints(shape, -9, 9)
    keys = {"exclusive": d.flag(), "reverse": d.flag()}
    return Node("CumSum", [x, ints(d.axis(len(shape)))], keys)


def top_k(d: Draw) -> Node:
    shape = [*d.shape(0, 2), d.randint(1, 70)]
    axis, x = d.axis(len(shape)), d.table(shape)
    keys = {"axis": axis, "largest": d.flag()}
    if x.dtype.kind == "f":
        # Far enough apart that a small step changes no order.
        x = (x.argsort(axis) / 50).astype(x.dtype)
    return Node("TopK", [x, ints([d.randint(1, shape[axis])])], keys, 2)


def one_hot(d: Draw) -> Node:
    shape = d.shape(1, 3)
    inputs: Inputs = [d.ints(shape, -7, 7), ints(5), d.floats([2])]
    return Node("OneHot", inputs, {"axis": d.axis(len(shape) + 1)})


def einsum(d: Draw) -> Node:
    sizes, batch = {letter: d.choice([1, 2, 3, 5]) for letter in "abcDe"}, d.shape(0, 2)
    terms = ["".join(d.choices(sorted(sizes), k=d.randint(1, 3))) for _ in range(d.randint(1, 3))]
    inputs = [d.floats(batch + [sizes[letter] for letter in term]) for term in terms]
    dots, used = "..." * bool(batch), sorted(set("".join(terms)))
    result = "->" + dots + "".join(d.sample(used, d.randint(0, len(used))))
    equation = ", ".join(dots + term for term in terms) + d.choice([result, result, ""])
    return Node("Einsum", inputs, {"equation": equation})


def blocks(d: Draw) -> Node:
    side, (batch, channels, rows, columns) = d.randint(1, 3), d.shape(4, 4)
    if d.flag():
        x = d.floats([batch, channels, rows * side, columns * side])
        return Node("SpaceToDepth", [x], {"blocksize": side})
    x = d.floats([batch, channels * side * side, rows, columns])
    return Node("DepthToSpace", [x], {"blocksize": side, "mode": d.choice(["DCR", "CRD"])})


def attention(d: Draw) -> Node:
    (batch, shared, width, other), heads, tokens = d.shape(4, 4), d.randint(1, 2), d.randint(1, 5)
    past = d.choice([0, 3])
    shapes = [(shared * heads, width), (shared, width), (shared, other)]
    keys: dict[str, Any] = {"is_causal": d.flag(), "softcap": d.choice([0.0, 0.7])}
    if d.flag():
        inputs: list[Any] = [d.floats([batch, count, tokens, size]) for count, size in shapes]
    else:
        inputs = [d.floats([batch, tokens, count * size]) for count, size in shapes]
        keys |= {"q_num_heads": shared * heads, "kv_num_heads": shared}
    mask = d.floats([d.choice([1, batch]), 1, tokens, past + tokens])
    inputs.append(d.choice([None, mask, mask > 0]))
    inputs += [d.floats([batch, shared, past, size]) for size in (width, other) if past]
    return Node("Attention", inputs, keys, 3 if past else 1, opset=23)


def rotary(d: Draw) -> Node:
    (batch, heads, tokens), pairs = d.shape(3, 3), d.randint(1, 4)
    keys = {"interleaved": d.flag(), "rotary_embedding_dim": 2 * pairs, "num_heads": heads}
    x = d.floats(d.choice([[batch, heads, tokens, 8], [batch, tokens, heads * 8]]))
    ids = d.maybe(d.ints([batch, tokens], 0, 9))
    tables = [d.floats([batch, tokens, pairs] if ids is None else [9, pairs]) for _ in range(2)]
    return Node("RotaryEmbedding", [x, *tables, ids], keys, opset=23)


def loss(d: Draw) -> Node:
    op = d.choice(["SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"])
    rest, ignored = d.shape(0, 2), d.choice([None, -100, 2])
    labels = d.ints([6, *rest], 0, 5)
    labels[0], labels[1] = ignored or 0, 0
    keys: dict[str, Any] = {"reduction": d.choice(["mean", "sum", "none"]), "ignore_index": ignored}
    inputs = [d.floats([6, 5, *rest], -3, 3), labels, d.maybe(d.floats([5], 0.5, 2))]
    return Node(op, inputs, keys, opset=13)


def norm(d: Draw) -> Node:
    x = d.floats([*d.shape(2, 2), 5, 6], 0.1, 2) * d.choice([-1, 1])
    window = {"kernel_shape": [2, 3], "strides": [d.randint(1, 2)] * 2, "p": d.randint(1, 3)}
    choices: list[tuple[str, dict[str, Any]]] = [
        ("LpNormalization", {"p": d.randint(1, 2), "axis": d.axis(4)}),
        ("LpPool", window),
        ("GlobalLpPool", {"p": d.randint(1, 3)}),
        ("MeanVarianceNormalization", {"axes": d.choice([[0, 2, 3], [2, 3]])}),
        ("Hardmax", {"axis": d.axis(4)}),
    ]
    op, keys = d.choice(choices)
    return Node(op, [x], keys, opset=d.choice([12, 18]), is_smooth=op != "Hardmax")


def layer(d: Draw) -> Node:
    """What earlier checks run on the device, for the sake of folding it."""
    x, groups = d.floats([2, 4, 6, 7]), d.choice([1, 2])
    window = {"strides": [d.randint(1, 2), 1], "pads": [d.flag() for _ in range(4)]}
    return d.choice(
        [
            Node("Conv", [x, d.floats([6, 4 // groups, 2, 3])], window | {"group": groups}),
            Node("ConvTranspose", [x, d.floats([4, 3, 2, 3])], window | {"group": groups}),
            Node("MaxPool", [x], window | {"kernel_shape": [2, 3]}, is_smooth=False),
            Node("AveragePool", [x], window | {"kernel_shape": [2, 3], "count_include_pad": 1}),
            Node("AveragePool", [x], window | {"kernel_shape": [3, 2]}),
            Node("MatMul", [x, d.floats([4, 7, 3])]),
            Node(d.choice(["Softmax", "LogSoftmax"]), [x], {"axis": d.axis(4)}),
            Node("ArgMin", [x.round()], {"axis": d.axis(4), "select_last_index": d.flag()}),
            Node("LayerNormalization", [x, d.floats([7])]),
            Node(d.choice(["Gelu", "Softplus"]), [x]),
        ]
    )


def quantise(d: Draw) -> Node:
    shape, kind = d.shape(2, 3), d.choice([np.uint8, np.int8, np.int16])
    axis = d.axis(len(shape))
    blocked = list(shape)
    blocked[axis] = -(-shape[axis] // 2)
    own, block = d.choice([([], 0), ([shape[axis]], 0), (blocked, 2)])
    parameters = [d.floats(own, 0.002, 0.02), d.ints(own, 0, 50, kind)]
    keys = {"axis": axis, "block_size": block}
    return d.choice(
        [
            Node("QuantizeLinear", [d.floats(shape, -2, 2), *parameters], keys, opset=21),
            Node("DequantizeLinear", [d.bytes(shape, kind), *parameters], keys, opset=21),
            Node("DynamicQuantizeLinear", [d.floats(shape, -d.random(), 3)], {}, 3, 21, False),
        ]
    )


def integer_product(d: Draw) -> Node:
    """Of unsigned bytes, since onnxruntime's sums of mixed ones saturate on some processors."""
    terms, zeros = d.choice([3, 40, 700]), [d.bytes([], np.uint8) for _ in range(3)]
    if is_conv := d.flag():
        a = d.ints([2, 2 * (terms // 9 + 1), 5, 6], 200, 256, np.uint8)
        b = d.ints([4, terms // 9 + 1, 3, 3], 200, 256, np.uint8)
        keys = {"group": 2, "pads": [1, 0, 1, 1]}
    else:
        a = d.ints([*d.shape(1, 2), terms], 200, 256, np.uint8)
        b, keys = d.ints([terms, 5], 200, 256, np.uint8), {}
    if d.flag():
        return Node(
            ["MatMulInteger", "ConvInteger"][is_conv], [a, b, *zeros[: d.randrange(3)]], keys
        )
    scales = [Fixed(d.floats([], 0.5, 1) * np.float32(x)) for x in (1, 1, 200 * terms)]
    inputs: Inputs = [a, scales[0], zeros[0], b, scales[1], zeros[1], scales[2], zeros[2]]
    return Node(["QLinearMatMul", "QLinearConv"][is_conv], inputs, keys, opset=13)


def recurrent(d: Draw) -> Node:
    op, gates, count = d.choice([("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)])
    direction = d.choice(["forward", "reverse", "bidirectional"])
    (steps, batch, size, width), ways = d.shape(4, 4), 1 + (direction == "bidirectional")
    keys: dict[str, Any] = {"direction": direction, "hidden_size": width}
    keys |= {"RNN": {}, "GRU": {"linear_before_reset": d.flag()}}.get(
        op, {"input_forget": d.flag()}
    )
    if is_unusual := d.flag():
        names = d.choices(["Tanh", "Sigmoid", "Softsign", "Relu"], k=count * ways)
        if d.flag():
            names = d.choices(["LeakyRelu", "HardSigmoid", "ScaledTanh", "Elu"], k=count * ways)
            keys |= {f"activation_{x}": d.floats([6], 0.1).tolist() for x in ("alpha", "beta")}
        keys |= {"activations": names, "clip": d.choice([None, 0.8])}
    weights = [d.floats([ways, gates * width, own]) for own in (size, width)]
    inputs = [
        d.floats([steps, batch, size]),
        *weights,
        d.maybe(d.floats([ways, 2 * gates * width])),
    ]
    optional = [d.ints([batch], 1, steps + 1, np.int32), d.floats([ways, batch, width])]
    if op == "LSTM":
        optional += [d.floats([ways, batch, width]), d.floats([ways, 3 * width])]
    inputs += map(d.maybe, optional)
    return Node(op, inputs, keys, 2 + (op == "LSTM"), 14, not is_unusual)


def grid_sample(d: Draw) -> Node:
    keys = {
        "mode": d.choice(["linear", "nearest", "cubic"]),
        "padding_mode": d.choice(["zeros", "border", "reflection"]),
        "align_corners": d.flag(),
    }
    # onnxruntime brings a far place in before it takes a cubic's neighbours, and PyTorch after.
    reach = 0.8 if keys["mode"] == "cubic" else 2.5
    grid = Fixed(d.floats([2, *d.shape(2, 2), 2], -reach, reach))
    inputs: Inputs = [d.floats([2, 3, 5, 6]), grid if d.flag() else grid.values]
    return Node("GridSample", inputs, keys, opset=20, is_smooth=keys["mode"] != "nearest")


def rearrange(d: Draw) -> Node:
    x, strides = d.floats([3, 4, 6]), [d.randint(1, 2), 1]
    columns = d.floats([2, 12, (4 // strides[0] + 1) * 3])
    window = {"strides": strides, "pads": [1, 0, 0, 0]}
    return d.choice(
        [
            Node("ReverseSequence", [x, d.ints([4], 1, 4)]),
            Node("CenterCropPad", [x, ints(d.shape(2, 2))], {"axes": [-1, 0]}),
            Node("Col2Im", [columns, ints([5, 5]), ints([2, 3])], window),
            Node("DFT", [x[..., :2], ints(d.randint(2, 7))], {"inverse": d.flag()}),
            Node("STFT", [d.floats([2, 30, 1]), ints(3), d.floats([8])], {"onesided": d.flag()}),
        ]
    )


def body(nodes: str, inputs: dict[str, Any], outputs: dict[str, Any]) -> object:
    """Each of `nodes`, which are parted by `;`, is its output, its op and its inputs."""
    made = [helper.make_node(op, rest, [y]) for y, op, *rest in map(str.split, nodes.split(";"))]
    shapes: dict[int, list[int]] = {TensorProto.BOOL: [], TensorProto.INT64: []}
    ends = [
        [helper.make_tensor_value_info(name, kind, shapes.get(kind)) for name, kind in end.items()]
        for end in (inputs, outputs)
    ]
    return helper.make_graph(made, "body", ends[0], ends[1])


def control(d: Draw) -> Node:
    """The bodies reach the node's own inputs as x0, x1 and so on."""
    real, truth, whole = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT64
    a, b, steps = d.floats([3, 3]), d.floats([3, 3]), d.randint(1, 5)
    states, results = {"a": real, "b": real}, {"b2": real, "a2": real, "y": real}
    step = "p MatMul a x2; a2 Tanh p; b2 Add b {}; y Mul a2 b"
    keys = {f"scan_{side}_directions": [d.flag()] for side in ("input", "output")}
    keys |= {"scan_input_axes": [1], "scan_output_axes": [d.randrange(3)]}
    scan = body(step.replace("x2", "x1").format("e"), states | {"e": real}, results)
    loop = body(
        step.format("x3") + "; on Identity go",
        {"i": whole, "go": truth} | states,
        {"on": truth} | results,
    )
    rounds = [ints(steps), d.choice([None, Fixed(np.array(True))]), a, b]
    scanned = [a, b, d.floats([3, steps, 3])]
    if d.flag():
        return Node("Loop", rounds, {"body": loop}, 3)
    return Node("Scan", scanned, keys | {"body": scan, "num_scan_inputs": 1}, 3)


KINDS: list[Callable[[Draw], Node]] = [
    *[activation, bitwise, gather_elements, scatter_elements, gather_nd, scatter_nd, resize],
    *[old_resize, cumsum, one_hot, einsum, blocks, attention, rotary, loss, norm, layer, quantise],
    *[integer_product, recurrent, grid_sample, rearrange, control, top_k],
]
