"""The graphs that are slowest to estimate, and a seeded search for more.

`IPUSIM_FUZZ_SEED` and `IPUSIM_FUZZ_SCALE` draw other graphs and more of them.
"""

import math
import os
import random
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench_networks import inference, resnet_model
from bench_pods import NETWORKS
from driver import Usage, usage
from measure import MIB, Row

MOST_UNITS = 100
MOST_MIB = 2048
# The exit status of a graph that is estimated, that does not fit, and that is refused.
ENDINGS = (0, 1, 2)

CASES = Path("tests/cliffs/cases.txt")
DRAWS = 150
LONGEST_SIDE = 32_768
# In all the tensors of a graph, about what fits in four chips.
MOST_ELEMENTS = 2**27
MACHINES = ["gc2", "gc200", "gc200", "c600", "pod4", "pod4", "pod16"]


def graph(tensors: list[str], step: str, **params: int) -> str:
    outputs = [name for name in ("y", "r1", "r2", "r3") if f"'{name}'" in step]
    sizes = ", ".join(f"{name} = {size}" for name, size in params.items())
    head = f"version = 1\noutputs = {outputs}\nprogram = [{{ {step} }}]\nparams = {{ {sizes} }}\n"
    return head + "\n".join(["[tensors]", *tensors])


def halves(name: str, *shape: int, is_linear: bool = False) -> str:
    mapping = ", map = 'linear'" if is_linear else ""
    return f"{name} = {{ type = 'f16', shape = {list(shape)}{mapping} }}"


def column_sum(side: int) -> str:
    step = "op = 'reduce', in = 'x', out = 'y', dims = [0]"
    return graph([halves("x", side, side, is_linear=True)], step)


def transposition(side: int) -> str:
    tensors = [halves(name, side, side, is_linear=True) for name in "xy"]
    return graph(tensors, "op = 'copy', in = 'x.transpose(1, 0)', out = 'y'")


def matmul(side: int) -> str:
    tensors = [halves(name, side, side) for name in "ab"]
    return graph(tensors, "op = 'matmul', in = ['a', 'b'], out = 'y'")


def tight_convolution(batch: int) -> str:
    step = "op = 'conv', in = ['x', 'w'], out = 'y', padding = [1, 1], available_memory = 0.3"
    return graph([halves("x", batch, 256, 56, 56), halves("w", 256, 256, 3, 3)], step)


def estimate(text: str, machine: str, statuses: tuple[int, ...] = (0,)) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "g.toml")
        path.write_text(text)
        return usage("estimate", path, f"--machine={machine}", "--allow-oom", statuses=statuses)


def rows(name: str, found: Usage, unit: float) -> Iterator[Row]:
    yield Row(f"{name} / a ResNet-50 inference", 1e3 * found.seconds, unit, "ms", MOST_UNITS)
    yield Row(f"{name}: memory / its budget", found.peak_bytes / MIB, MOST_MIB, "MiB", 1)


def corners() -> Iterator[Row]:
    peer = inference(*resnet_model())
    for name, text, machine in [
        ("A convolution of batch 128 in little memory", tight_convolution(128), "gc200"),
        ("Column sums of 4,095 × 4,095 on a pod16", column_sum(4095), "pod16"),
        ("A matmul of 16,384 cubed on a pod16", matmul(16_384), "pod16"),
        ("A transposed copy of 4,096 × 4,096 on a pod4", transposition(4096), "pod4"),
    ]:
        found = min((estimate(text, machine) for _ in range(2)), key=lambda x: x.seconds)
        yield from rows(name, found, peer())
    flags = ["--grad", "--param=batch=1", "--param=tokens=128", "--allow-oom"]
    bert = [usage("estimate", NETWORKS / "bert_base.onnx", *flags) for _ in range(2)]
    yield from rows("`estimate --grad` of BERT-base", min(bert, key=lambda x: x.seconds), peer())
    # It is built several times over before it fits, and each of those takes most of the budget.
    rebuilt = usage("estimate", NETWORKS / "resnet50.onnx", "--grad", "--param=batch=8")
    name = "`estimate --grad` of ResNet-50 at batch 8 / a ResNet-50 inference"
    yield Row(name, 1e3 * rebuilt.seconds, peer(), "ms", None)


def drawn(dice: random.Random) -> tuple[str, str, str]:
    """A step at random sizes: its description, its graph and its machine."""
    lines = [x for x in CASES.read_text().splitlines() if x and not x.startswith("#")]
    step = dice.choice([line for line in lines if line.startswith("op =")])
    tensors = [line for line in lines if re.search(f"'{line.split()[0]}['.]", step)]
    while True:
        m, n = (round(math.exp(dice.uniform(math.log(64), math.log(LONGEST_SIDE)))) for _ in "mn")
        shapes = [re.findall(r"\w+", line.split("shape =")[1]) for line in tensors]
        size = {"m": m, "n": n}
        elements = sum(math.prod(size.get(x) or int(x) for x in shape) for shape in shapes)
        if elements <= MOST_ELEMENTS:
            break
    dtype, machine = dice.choice(["f16", "f32"]), dice.choice(MACHINES)
    mapping = dice.choice(["", ", map = 'linear'"])
    tensors = [line.replace("'T'", f"'{dtype}'").replace(" }", f"{mapping} }}") for line in tensors]
    text = f"remote_buffers.far = {{ type = '{dtype}', shape = ['m', 'n'] }}\n"
    if re.search("'all_|reduce_scatter", step) and machine.startswith("pod"):
        text += "replicas = 4\n"
    name = f"{step}; {dtype}{mapping}, m = {m}, n = {n}, on a {machine}"
    return name, text + graph(tensors, step, m=m, n=n), machine


def search() -> Iterator[Row]:
    dice = random.Random(int(os.environ.get("IPUSIM_FUZZ_SEED", "0")))
    graphs = [drawn(dice) for _ in range(DRAWS * int(os.environ.get("IPUSIM_FUZZ_SCALE", "1")))]
    found = [(estimate(text, machine, ENDINGS), name) for name, text, machine in graphs]
    unit = inference(*resnet_model())()
    slowest = max(found, key=lambda x: x[0].seconds)
    largest = max(found, key=lambda x: x[0].peak_bytes)
    for own, name in found:
        is_over = 1e3 * own.seconds > MOST_UNITS * unit or own.peak_bytes > MOST_MIB * MIB
        if is_over or (own, name) in (slowest, largest):
            yield from rows(f"Of {len(found)} drawn: {name}", own, unit)


BENCHMARKS = [corners, search]
