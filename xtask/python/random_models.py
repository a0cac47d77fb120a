"""Seeded random chains of ops with random attributes, against onnxruntime.

The node tests try each op alone, on plain inputs. Here an op reads the views, layouts and
overwritten memory that the ops before it left.
"""

import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import numpy as np
import onnx
from onnx import helper, numpy_helper
from peers import Arrays, Verdicts, simulate, with_onnxruntime

MODELS = int(os.environ.get("IPUSIM_RANDOM_MODELS", "400"))
OPSET, IR_VERSION = 21, 10
MOST_ELEMENTS = 20_000
TOLERANCE = 1e-3


class Chain:
    """A model that grows a node at a time. onnxruntime says which nodes are valid."""

    def __init__(self, seed: int, path: Path) -> None:
        self.dice, self.rng, self.path = Random(seed), np.random.default_rng(seed), path
        self.nodes: list[onnx.NodeProto] = []
        self.weights: Arrays = {}
        shape = [self.dice.choice([1, 2, 3, 4, 6, 9, 16]) for _ in range(self.dice.randint(2, 4))]
        self.inputs: Arrays = {"x": self.rng.standard_normal(shape, np.float32)}
        self.values = dict(self.inputs)

    def constant(self, values: np.ndarray) -> str:
        name = f"c{len(self.weights)}"
        self.weights[name] = values
        return name

    def floats(self, shape: Sequence[int], low: float = -1) -> str:
        return self.constant(np.asarray(self.rng.uniform(low, 1, shape), np.float32))

    def ints(self, values: object) -> str:
        return self.constant(np.array(values, np.int64))

    def each(self, count: int, low: int, high: int) -> list[int]:
        return [self.dice.randint(low, high) for _ in range(count)]

    def node(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"v{len(self.nodes)}"
        node = helper.make_node(op, inputs, [name])
        node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        self.nodes.append(node)
        return name

    def reference(self, outputs: list[str]) -> Arrays:
        """Saves the model with these outputs, and gives their values."""
        declared = helper.make_tensor_value_info(
            "x", onnx.TensorProto.FLOAT, self.values["x"].shape
        )
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        weights = [numpy_helper.from_array(values, name) for name, values in self.weights.items()]
        graph = helper.make_graph(self.nodes, "chain", [declared], results, weights)
        opsets = [helper.make_opsetid("", OPSET)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), self.path)
        return with_onnxruntime(self.path, self.inputs)

    def grow(self) -> None:
        before, x = len(self.nodes), self.dice.choice(list(self.values)[-2:])
        try:
            name = self.dice.choice(STEPS)(self, x, list(self.values[x].shape))
            values = self.reference([name])[name]
            is_usable = values.ndim > 0 and 0 < values.size <= MOST_ELEMENTS
            if is_usable and np.abs(values).max() < 1e3:
                self.values[name] = values
                return
        except Exception:  # The step does not suit this shape; onnxruntime has no narrower class.
            pass
        del self.nodes[before:]


def unary(c: Chain, x: str, shape: list[int]) -> str:
    ops = "Abs Elu Erf Gelu HardSigmoid HardSwish LeakyRelu Neg Relu Sigmoid Sin Softplus Tanh"
    return c.node(c.dice.choice(ops.split()), x)


def binary(c: Chain, x: str, shape: list[int]) -> str:
    stretched = [c.dice.choice([1, size]) for size in shape][c.dice.randint(0, len(shape)) :]
    other = c.dice.choice([c.floats(stretched), *c.values])
    return c.node(c.dice.choice(["Add", "Sub", "Mul", "Min", "Max"]), *c.dice.sample([x, other], 2))


def transpose(c: Chain, x: str, shape: list[int]) -> str:
    return c.node("Transpose", x, perm=c.dice.sample(range(len(shape)), len(shape)))


def reshape(c: Chain, x: str, shape: list[int]) -> str:
    sizes = [
        *c.dice.sample(shape, c.dice.randint(0, len(shape) - 1)),
        -1,
        *[1] * c.each(1, 0, 1)[0],
    ]
    return c.node("Reshape", x, c.ints(c.dice.sample(sizes, len(sizes))))


def sliced(c: Chain, x: str, shape: list[int]) -> str:
    axis, step = c.dice.randrange(len(shape)), c.dice.choice([-2, -1, 1, 1, 2, 3])
    start, end = c.each(2, -shape[axis], shape[axis] + 1)
    return c.node("Slice", x, *(c.ints([value]) for value in (start, end, axis, step)))


def concat(c: Chain, x: str, shape: list[int]) -> str:
    axis = c.dice.randrange(len(shape))
    parts = [x, c.dice.choice([x, c.floats(shape), *c.values])]
    return c.node("Concat", *c.dice.sample(parts, 2), axis=axis)


def pad(c: Chain, x: str, shape: list[int]) -> str:
    mode = c.dice.choice(["constant", "reflect", "edge", "wrap"])
    pads = [c.dice.randint(0, min(2, size - 1)) for size in shape * 2]
    return c.node("Pad", x, c.ints(pads), c.floats([]), mode=mode)


def repeat(c: Chain, x: str, shape: list[int]) -> str:
    if c.dice.random() < 0.5:
        return c.node("Tile", x, c.ints(c.each(len(shape), 1, 2)))
    return c.node("Expand", x, c.ints([2, *(size if size > 1 else 3 for size in shape)]))


def gather(c: Chain, x: str, shape: list[int]) -> str:
    axis = c.dice.randrange(len(shape))
    indices = c.rng.integers(-shape[axis], shape[axis], c.each(c.dice.randint(0, 2), 1, 4))
    return c.node("Gather", x, c.ints(indices), axis=axis)


def reduce(c: Chain, x: str, shape: list[int]) -> str:
    op = c.dice.choice("L1 L2 LogSumExp Max Mean Min Sum SumSquare".split())
    axes = c.dice.sample(range(len(shape)), c.dice.randint(1, 2))
    return c.node(f"Reduce{op}", x, c.ints(axes), keepdims=c.dice.randint(0, 1))


def softmax(c: Chain, x: str, shape: list[int]) -> str:
    return c.node(c.dice.choice(["Softmax", "LogSoftmax"]), x, axis=c.dice.randrange(len(shape)))


def matmul(c: Chain, x: str, shape: list[int]) -> str:
    batch = [c.dice.choice([1, size]) for size in shape[:-2]][c.dice.randint(0, 2) :]
    other = c.floats([*batch, shape[-1], c.dice.randint(1, 20)])
    return c.node("MatMul", x, c.dice.choice([other, other, *c.values]))


def conv(c: Chain, x: str, shape: list[int]) -> str:
    axes, group = len(shape) - 2, c.dice.choice([1, 1, 2, shape[1]])
    each, kernel = c.dice.randint(1, 5), c.each(axes, 1, 3)
    keys = {"strides": c.each(axes, 1, 3), "dilations": c.each(axes, 1, 2), "group": group}
    keys["pads"] = c.each(2 * axes, 0, 2)
    bias = c.floats([group * each])
    if c.dice.random() < 0.3:
        return c.node("ConvTranspose", x, c.floats([shape[1], each, *kernel]), bias, **keys)
    return c.node("Conv", x, c.floats([group * each, shape[1] // group, *kernel]), bias, **keys)


def pool(c: Chain, x: str, shape: list[int]) -> str:
    kernel = [c.dice.randint(1, min(3, size)) for size in shape[2:]]
    keys: dict[str, object] = {"kernel_shape": kernel, "strides": c.each(len(kernel), 1, 3)}
    keys |= {"pads": [c.dice.randrange(x) for x in kernel * 2], "ceil_mode": c.dice.randint(0, 1)}
    if c.dice.random() < 0.5:
        return c.node("MaxPool", x, **keys)
    return c.node("AveragePool", x, count_include_pad=c.dice.randint(0, 1), **keys)


def norm(c: Chain, x: str, shape: list[int]) -> str:
    # A large epsilon keeps a nearly constant row from magnifying rounding errors.
    axis, vectors = c.dice.randrange(len(shape)), [c.floats(shape[1:2], 0.1) for _ in range(4)]
    match c.dice.randrange(4):
        case 0:
            return c.node("BatchNormalization", x, *vectors, epsilon=0.1)
        case 1:
            return c.node("InstanceNormalization", x, *vectors[:2], epsilon=0.1)
        case 2:
            groups = c.dice.choice([1, 2, 3])
            return c.node("GroupNormalization", x, *vectors[:2], num_groups=groups, epsilon=0.1)
        case _:
            return c.node("LayerNormalization", x, c.floats(shape[axis:]), axis=axis, epsilon=0.1)


STEPS: list[Callable[[Chain, str, list[int]], str]] = [
    *[unary, binary, binary, conv] * 2,
    *[transpose, reshape, sliced, concat, pad, repeat, gather, reduce, softmax, matmul, pool, norm],
]


def fault_of(seed: int) -> tuple[int, str | None]:
    """The nodes in that seed's model, and what was wrong with its run."""
    with tempfile.TemporaryDirectory() as folder:
        chain = Chain(seed, Path(folder, "model.onnx"))
        while len(chain.values) < 4 + seed % 8:
            chain.grow()
        read = {name for node in chain.nodes for name in node.input}
        names = [name for name in chain.values if name not in read or chain.dice.random() < 0.1]
        theirs = chain.reference(names)
        tiles = f"--set=tiles_per_ipu={chain.dice.choice([2, 7, 16, 64])}"
        try:
            ours = simulate(chain.path, chain.inputs, tiles, "--allow-oom", "--threads=1").outputs
        except SystemExit as error:
            return len(chain.nodes), f"seed {seed}: {error}"
    for name, values in theirs.items():
        slack = TOLERANCE * max(1.0, np.abs(values).max())
        if ours[name].shape != values.shape or not np.allclose(ours[name], values, 0, slack):
            return len(chain.nodes), f"seed {seed}: `{name}` differs"
    return len(chain.nodes), None


def random_models(verdicts: Verdicts) -> None:
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        results = list(threads.map(fault_of, range(MODELS)))
    faults = "".join(f"\n  {fault}" for _, fault in results if fault)
    nodes = sum(nodes for nodes, _ in results)
    verdicts.hold("random models", not faults, f"{MODELS} with {nodes:,} nodes{faults}")
