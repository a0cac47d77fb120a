"""Seeded random nodes against onnxruntime: on the device, folded, and with their gradients."""

import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from nodes import KINDS, Draw, Fixed, Node
from onnx import helper, numpy_helper
from peers import Arrays, Verdicts, simulate, with_onnxruntime

DRAWS = int(os.environ.get("IPUSIM_RANDOM_NODES", "24"))
IR_VERSION = 10
TOLERANCE = 1e-4
# A gradient is held to central differences in f32, along one random direction.
STEP, GRADIENT_TOLERANCE = 1e-3, 2e-2


def save(node: Node, constants: Arrays, inputs: Arrays, path: Path) -> None:
    """If there is a constant `probe`, the output `loss` is the first result times that."""
    names = ["" if x is None else f"x{place}" for place, x in enumerate(node.inputs)]
    outputs = [f"y{place}" for place in range(node.outputs)]
    nodes = [helper.make_node(node.op, names, outputs, **node.attributes)]
    if "probe" in constants:
        nodes.append(helper.make_node("Mul", ["y0", "probe"], ["loss"]))
        outputs.append("loss")
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    weights = [numpy_helper.from_array(x, name) for name, x in constants.items()]
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    graph = helper.make_graph(nodes, node.op, declared, results, weights)
    opsets = [helper.make_opsetid("", node.opset)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), path)


def differs(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return True
    slack = TOLERANCE * np.abs(theirs).max(initial=1) if theirs.dtype.kind == "f" else 0
    return not np.allclose(ours, theirs, 0, slack)


def gradient_fault(d: Draw, path: Path, inputs: Arrays, ours: Arrays) -> str | None:
    for name, x in inputs.items():
        if x.dtype.kind == "f":
            way = d.floats(x.shape)
            moved = [inputs | {name: np.asarray(x + step * way)} for step in (STEP, -STEP)]
            above, below = (with_onnxruntime(path, x)["loss"].astype(float) for x in moved)
            terms, slope = ours[f"grad_{name}"] * way, (above - below).sum() / (2 * STEP)
            if not abs(terms.sum() - slope) <= GRADIENT_TOLERANCE * (np.linalg.norm(terms) + 0.2):
                return f"the slope along `{name}` is {terms.sum()}, not {slope}"
    return None


def fault_of(kind: Callable[[Draw], Node], seed: int, folder: Path) -> str | None:
    """What was wrong, which is nothing; or None if onnxruntime refuses the node."""
    d, path = Draw(f"{kind.__name__} {seed}"), folder / f"{kind.__name__}_{seed}.onnx"
    node, share_constant = kind(d), [0, 0, 0.5, 1][seed % 4]
    constants: Arrays = {}
    inputs: Arrays = {}
    for place, x in enumerate(node.inputs):
        if isinstance(x, Fixed):
            constants[f"x{place}"] = x.values
        elif x is not None:
            (constants if d.random() < share_constant else inputs)[f"x{place}"] = np.asarray(x)
    save(node, constants, inputs, path)
    try:
        theirs = with_onnxruntime(path, inputs)
    except Exception:  # noqa: BLE001 (onnxruntime's errors have no base of their own)
        return None
    flags = [f"--set=tiles_per_ipu={d.choice([2, 7, 64])}", "--threads=1"]
    if has_gradient := seed % 4 == 0 and node.is_smooth and theirs["y0"].dtype.kind == "f":
        save(node, constants | {"probe": d.floats(theirs["y0"].shape)}, inputs, path)
        flags += ["--grad", "--loss=loss"]
    try:
        run = simulate(path, inputs, *flags)
    except SystemExit as error:
        return f"{node.op}: {error}"
    faults = [f"`{name}` differs" for name, x in theirs.items() if differs(run.outputs[name], x)]
    if not inputs and run.result["cycles"]["compute"] > 0:
        faults.append("it is not folded")
    if has_gradient and (fault := gradient_fault(d, path, inputs, run.outputs)):
        faults.append(fault)
    return f"{node.op}: {', '.join(faults)}" if faults else ""


def random_nodes(verdicts: Verdicts) -> None:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as threads:
        for kind in KINDS:
            found = list(
                threads.map(fault_of, [kind] * DRAWS, range(DRAWS), [Path(folder)] * DRAWS)
            )
            faults = "".join(f"\n  seed {seed}: {x}" for seed, x in enumerate(found) if x)
            compared = sum(fault is not None for fault in found)
            is_met = not faults and 2 * compared >= DRAWS
            verdicts.hold(f"random nodes, {kind.__name__}", is_met, f"{compared} compared{faults}")
