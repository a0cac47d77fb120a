"""What it costs to load a codelet with `--codelets`, and not to have it built in."""

import itertools
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from driver import ipusim
from measure import Row, typical

GRAPH = """
version = 1
outputs = ["y"]
program = [{{ op = "repeat", times = 20, body = [{{ op = "execute", compute_set = "all" }}] }}]

[tensors.x]
type = "f32"
shape = ["num_tiles", 2048]
map = [{{ view = "x[t]", tile = "t", each = {{ t = "num_tiles" }} }}]
init = {{ uniform = [1, 2] }}

[tensors.y]
type = "{result}"
shape = ["num_tiles", 2048]
map = {{ like = "x" }}
init = 0

[[compute_sets.all]]
codelet = "{codelet}"
each = {{ t = "num_tiles" }}
tile = "t"
fields = {{ {fields} }}
"""

# What `new codelet` writes, which works in place; and two vectorised loops that fill an `Output`.
# The last does almost nothing but move bytes, which is the worst case for poisoning.
KERNELS = [
    ("ScaledAdd1D<add, f32, f32, const, false>", "f32", 'a = "y[t]", b = "x[t]", scale = 2'),
    (
        "InverseStdDeviation<f32, f32, f32, true>",
        "f32",
        'mean = "x[t]", power = "x[t]", inv_std = "y[t]", eps = 1e-5, scale_var = 1',
    ),
    ("Cast<f32, f16>", "f16", 'in = "x[t]", out = "y[t]"'),
]


def replay(graph: Path, *more: str) -> float:
    result = ipusim("run", graph, "--timings", "--threads=1", *more).result
    is_loaded = any("cycle_sources" in step for step in result["steps"])
    assert is_loaded == bool(more), "the wrong codelet was timed"
    return 1e3 * float(result["timings"]["replay"])


def run(folder: Path) -> float:
    return 1e3 * ipusim("run", folder / "graph.toml", "--codelets", folder).seconds


def run_edited(source: Path, edits: Iterator[int]) -> float:
    source.write_text(f"{source.read_text()}// Edit {next(edits)}.\n")
    return run(source.parent)


def codelets() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        graph = Path(name) / "graph.toml"
        for codelet, result, fields in KERNELS:
            graph.write_text(GRAPH.format(codelet=codelet, result=result, fields=fields))
            # The crate of the built-in codelets, loaded as a user's, takes their place.
            loaded, built_in = partial(replay, graph, "--codelets=codelets"), partial(replay, graph)
            row = f"Replay of `{codelet.split('<')[0]}`: loaded / built in"
            yield Row(row, *typical(loaded, built_in), "ms", 1.2)

        for language, title in [("rust", "Rust"), ("cpp", "C++")]:
            folder = Path(name) / language
            made = ipusim("new", "codelet", "Axpy", "--dir", folder, "--lang", language).result
            run(folder)
            edited = partial(run_edited, Path(made["files"][0]), itertools.count())
            row = f"A run of a {title} codelet: unchanged / edited"
            yield Row(row, *typical(partial(run, folder), edited), "ms", 0.1)


BENCHMARKS = [codelets]
