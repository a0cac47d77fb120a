"""The gradient of each op at ties, on bounds and at NaN, against PyTorch's."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch  # type: ignore[import-not-found]
from onnx import helper
from peers import Arrays, Verdicts, simulate

# An op, its attributes, the shapes of its inputs, and PyTorch's function.
Case = tuple[str, dict[str, object], list[list[int]], Callable[..., Any]]

functional = torch.nn.functional

FEW = [-3.0, -1.0, 0.0, 1.0, 3.0]


def elementwise() -> Iterator[Case]:
    for op, function in {
        "Abs": torch.abs,
        "Relu": torch.relu,
        "LeakyRelu": functional.leaky_relu,
        "Elu": functional.elu,
        "HardSwish": functional.hardswish,
        "Softplus": functional.softplus,
        "Sign": torch.sign,
        "Floor": torch.floor,
        "Ceil": torch.ceil,
        "Round": torch.round,
        "Sqrt": torch.sqrt,
        "Log": torch.log,
        "Reciprocal": torch.reciprocal,
    }.items():
        yield op, {}, [[60]], function
    yield "HardSigmoid", {"alpha": 1 / 6}, [[60]], functional.hardsigmoid
    yield "PRelu", {}, [[20, 5], [5]], functional.prelu
    yield "Max", {}, [[200], [200]], torch.maximum
    yield "Min", {}, [[200], [200]], torch.minimum
    yield "Max", {}, [[200]] * 3, lambda a, b, c: a.maximum(b).maximum(c)
    yield "Pow", {}, [[200], [200]], torch.pow
    yield "Mod", {"fmod": 1}, [[200], [200]], torch.fmod
    yield "Clip", {"min": -1.0, "max": 1.0}, [[60]], lambda x: x.clamp(-1.0, 1.0)
    yield "Clip", {"min": 0.0, "max": 6.0}, [[60]], functional.relu6


def reductions() -> Iterator[Case]:
    for op, function in {
        "ReduceMax": lambda x: x.amax(1, keepdim=True),
        "ReduceMin": lambda x: x.amin(1, keepdim=True),
        "ReduceProd": lambda x: x.prod(1, keepdim=True),
        "ReduceL1": lambda x: x.norm(1, 1, keepdim=True),
        "ReduceL2": lambda x: x.norm(2, 1, keepdim=True),
        "ReduceLogSumExp": lambda x: x.logsumexp(1, keepdim=True),
    }.items():
        yield op, {"axes": [1]}, [[200, 2]], function


def pooling() -> Iterator[Case]:
    yield "GlobalMaxPool", {}, [[2, 5, 3, 4]], lambda x: functional.adaptive_max_pool2d(x, 1)
    for rank, kernel, stride, pad, dilation, ceil in [
        (1, 4, 1, 2, 1, 0),
        (2, 2, 2, 0, 1, 0),
        (2, 3, 2, 1, 1, 1),
        (2, 3, 1, 1, 2, 0),
        (3, 2, 1, 1, 1, 0),
    ]:
        sizes = {"kernel_shape": kernel, "strides": stride, "dilations": dilation}
        keys: dict[str, object] = {key: [size] * rank for key, size in sizes.items()}
        pool = getattr(torch.nn, f"MaxPool{rank}d")(
            kernel, stride, pad, dilation, False, bool(ceil)
        )
        keys |= {"pads": [pad] * 2 * rank, "ceil_mode": ceil}
        yield "MaxPool", keys, [[2, 5, *[8, 7, 5][:rank]]], pool


def ours(op: str, keys: dict[str, Any], inputs: Arrays, factors: np.ndarray) -> Arrays:
    given = inputs | {"factors": factors}
    graph = helper.make_graph(
        [
            helper.make_node(op, list(inputs), ["y"], **keys),
            helper.make_node("Mul", ["y", "factors"], ["loss"]),
        ],
        op,
        [
            helper.make_tensor_value_info(k, onnx.TensorProto.FLOAT, x.shape)
            for k, x in given.items()
        ],
        [helper.make_empty_tensor_value_info("loss")],
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        # Until opset 11, the bounds of `Clip` are attributes.
        opset = helper.make_opsetid("", 10 if op == "Clip" else 17)
        onnx.save(helper.make_model(graph, opset_imports=[opset]), path)
        return simulate(path, given, "--grad", "--set=tiles_per_ipu=8").outputs


def misses(case: Case, values: list[float], seed: int) -> Iterator[str]:
    op, keys, shapes, function = case
    dice = np.random.default_rng(seed)
    inputs = {f"x{i}": np.array(dice.choice(values, x), np.float32) for i, x in enumerate(shapes)}
    if op == "Pow":
        # The manual lists the one difference: a negative base passes nothing to its exponent.
        inputs["x0"] = np.abs(inputs["x0"])
    if op == "Mod":
        inputs["x1"][inputs["x1"] == 0] = 2
    variables = [torch.tensor(x, requires_grad=True) for x in inputs.values()]
    y = function(*variables)
    factors = dice.uniform(1, 2, y.shape).astype(np.float32)
    y.backward(torch.from_numpy(factors))
    outputs = ours(op, keys, inputs, factors)
    for name, variable in zip(inputs, variables, strict=True):
        got, wanted = outputs[f"grad_{name}"].ravel(), variable.grad.numpy().ravel()
        for at in np.flatnonzero(~np.isclose(got, wanted, 1e-4, 1e-5, equal_nan=True))[:1]:
            there = [x.ravel()[at % x.size].item() for x in inputs.values()]
            yield f"grad_{name} at {there} is {got[at]}, not {wanted[at]}"


def ties(verdicts: Verdicts) -> None:
    for case in [*elementwise(), *reductions(), *pooling()]:
        op, keys = case[:2]
        draws = [FEW]
        if op in ["Max", "Min", "MaxPool"]:
            draws.append([*FEW, np.nan, -np.inf])
        found = [miss for seed, values in enumerate(draws) for miss in misses(case, values, seed)]
        verdicts.hold(
            f"ties of {op} {keys or ''}".strip(), not found, "; ".join(found) or "the same"
        )
