"""The Python package against the command."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from bench_networks import resnet_model
from driver import ipusim
from measure import Row, best, timed

from ipusim import load

PROGRAM = """
import sys
import ipusim

count = 100_000
g = ipusim.Graph()
x = g.tensor("x", "f32", (2 * count,), init=1)
y = g.tensor("y", "i32", (count, 2))
work = g.compute_set("all")
for v in range(count):
    work.vertex("Cast<f32, i32>", tile=v % 1472, in_=x[2 * v : 2 * v + 2], out=y[v])
g.execute(work)
if sys.argv[1:]:
    g.save(sys.argv[1])
else:
    print(g.run().cycles["total"])
"""


def python_vertices() -> Iterator[Row]:
    """Both sides are whole processes, so ours includes starting Python and importing NumPy."""
    with tempfile.TemporaryDirectory() as folder:
        graph, program = Path(folder, "graph.json"), [sys.executable, "-c", PROGRAM]
        # An installed package has its bytecode ready.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        run = functools.partial(subprocess.check_output, env=env)
        run([*program, graph])
        if int(run(program)) != ipusim("run", graph).result["cycles"]["total"]:
            sys.exit("the two graphs differ in cycles")
        times = best(
            lambda: timed(lambda: run(program)),
            lambda: 1e3 * ipusim("run", graph).seconds,
        )
        yield Row("100,000 vertices one by one from Python / from JSON", *times, "ms", 2)


def second_run() -> Iterator[Row]:
    """Ours includes writing the image and reading the scores, through the pipes."""
    model, inputs = resnet_model()
    ((name, image),) = inputs.items()
    with tempfile.TemporaryDirectory() as folder, load(model).compile() as engine:
        given, saved = Path(folder, "in.npz"), Path(folder, "out.npz")
        np.savez(given, allow_pickle=False, **inputs)
        run = ["run", str(model), f"--input={given}", "--timings"]
        ipusim(*run, f"--out={saved}")
        output, scores = next(iter(np.load(saved).items()))

        def again() -> None:
            engine.write(name, image)
            engine.run(progress=False)
            if not np.array_equal(engine.read(output), scores):
                sys.exit("the engine and the command differ in values")

        again()
        times = best(lambda: timed(again), lambda: 1e3 * ipusim(*run).result["timings"]["replay"])
        yield Row("A further run of ResNet-50 on an engine / a replay", *times, "ms", 1.2)


BENCHMARKS = [python_vertices, second_run]
