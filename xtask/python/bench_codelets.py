"""What it costs to load a codelet with `--codelets`, and not to have it built in."""

import itertools
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from driver import ipusim
from measure import Row, best, typical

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

CLASS = """
struct KNUMBER : poplar::Vertex {
  poplar::InOut<poplar::Vector<float>> y;
  void compute() { for (unsigned i = 0; i < y.size(); ++i) y[i] = y[i] * NUMBER + 1; }
};
"""
CLASSES = """
version = 1
tensors.y = {{ type = "f32", shape = [{count}, 8], init = 1 }}
compute_sets.all = [{vertices}]
program = [{{ op = "execute", compute_set = "all" }}]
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


def run_seconds(folder: Path, source: str) -> float:
    """A whole run, which must have been timed as `source` says."""
    ran = ipusim("run", folder / f"{source}.toml", "--codelets", folder)
    sources = {one["source"] for x in ran.result["steps"] for one in x.get("cycle_sources", [])}
    assert sources == {source}, sources
    return 1e3 * ran.seconds


def counting(folder: Path, language: str, title: str) -> Row:
    ipusim("new", "codelet", "Axpy", "--dir", folder, "--lang", language)
    fields = 'x = "x[t]", y = "y[t]", scale = 2'
    graph = GRAPH.format(codelet="Axpy<f32>", result="f32", fields=fields)
    (folder / "counted.toml").write_text(graph)
    (folder / "graph.toml").write_text(graph + "cycles = 1\n")
    counted, declared = (partial(run_seconds, folder, source) for source in ["counted", "graph"])
    counted(), declared()
    return Row(f"A run of a {title} codelet: counted / declared", *best(counted, declared), "ms", 3)


def run_classes(folder: Path, count: int, edits: Iterator[int]) -> float:
    """A run of a file that has just been edited, and whose every class the graph names."""
    numbers = range(count)
    classes = "".join(CLASS.replace("NUMBER", str(number)) for number in numbers)
    folder.mkdir(exist_ok=True)
    (folder / "k.cpp").write_text(
        f"#include <poplar/Vertex.hpp>\n{classes}// Edit {next(edits)}.\n"
    )
    vertices = (f'{{ codelet = "K{n}", tile = {n}, fields.y = "y[{n}]" }}' for n in numbers)
    (folder / "graph.toml").write_text(CLASSES.format(count=count, vertices=", ".join(vertices)))
    return run(folder)


def codelets_loaded() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        graph = Path(name) / "graph.toml"
        for codelet, result, fields in KERNELS:
            graph.write_text(GRAPH.format(codelet=codelet, result=result, fields=fields))
            # The crate of the built-in codelets, loaded as a user's, takes their place.
            loaded, built_in = partial(replay, graph, "--codelets=codelets"), partial(replay, graph)
            row = f"Replay of `{codelet.split('<')[0]}`: loaded / built in"
            yield Row(row, *typical(loaded, built_in), "ms", 1.2)


def codelets_compiled() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        for language, title in [("rust", "Rust"), ("cpp", "C++")]:
            folder = Path(name) / language
            made = ipusim("new", "codelet", "Axpy", "--dir", folder, "--lang", language).result
            run(folder)
            edited = partial(run_edited, Path(made["files"][0]), itertools.count())
            row = f"A run of a {title} codelet: unchanged / edited"
            yield Row(row, *best(partial(run, folder), edited), "ms", 0.1)
            yield counting(Path(name) / f"counted_{language}", language, title)

        many, one = (
            partial(run_classes, Path(name) / str(n), n, itertools.count()) for n in [30, 1]
        )
        yield Row("An edited C++ file: 30 classes / one", *best(many, one), "ms", 3)


BENCHMARKS = [codelets_loaded, codelets_compiled]
