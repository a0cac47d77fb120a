"""How time and memory grow: each graph against a smaller one of its kind."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from driver import ipusim, peak_bytes
from measure import MIB, Row, best

Graph = dict[str, object]
Command = tuple[str, Graph, list[str]]


def compared(name: str, ours: Command, peer: Command, goal: float, memory: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:

        def saved(command: Command, file: str) -> list[str]:
            verb, graph, flags = command
            Path(folder, file).write_text(json.dumps({"version": 1, **graph}))
            return [verb, str(Path(folder, file)), *flags]

        one, other = saved(ours, "ours.json"), saved(peer, "peer.json")
        times = best(lambda: 1e3 * ipusim(*one).seconds, lambda: 1e3 * ipusim(*other).seconds)
        yield Row(name, *times, "ms", goal)
        if memory:
            yield Row(
                f"{name}: memory", peak_bytes(*one) / MIB, peak_bytes(*other) / MIB, "MiB", goal
            )


def vector(length: int, **keys: object) -> Graph:
    return {"type": "f32", "shape": [length], "init": 1, **keys}


def increment(amount: int = 1) -> Graph:
    return {"op": "map", "in": "x", "out": "x", "expr": f"_1 + {amount}"}


def more_steps() -> Iterator[Row]:
    def chain(steps: int) -> Command:
        # No two are alike, so none is built from another.
        program = [increment(step) for step in range(steps)]
        return "estimate", {"tensors": {"x": vector(1 << 20)}, "program": program}, []

    yield from compared("1,000 steps on every tile / 100", chain(1000), chain(100), 12, True)


def more_rounds() -> Iterator[Row]:
    def loop(times: int) -> Command:
        body = [increment(), {"op": "reduce", "in": "x", "out": "total", "dims": [0]}]
        program = [{"op": "repeat", "times": times, "body": body}]
        return "estimate", {"tensors": {"x": vector(1 << 20)}, "program": program}, []

    yield from compared("`estimate` of a billion rounds / of two", loop(10**9), loop(2), 1.1, False)


def more_vertices() -> Iterator[Row]:
    def by_hand(count: int) -> Command:
        vertices = [
            {
                "codelet": "Cast<f32, i32>",
                "tile": vertex % 1472,
                "fields": {"in": f"x[{2 * vertex}:{2 * vertex + 2}]", "out": f"y[{vertex}]"},
            }
            for vertex in range(count)
        ]
        graph: Graph = {
            "tensors": {"x": vector(2 * count), "y": {"type": "i32", "shape": [count, 2]}},
            "compute_sets": {"all": vertices},
            "program": [{"op": "execute", "compute_set": "all"}],
        }
        return "run", graph, []

    name = "100,000 vertices written out / 10,000"
    yield from compared(name, by_hand(100_000), by_hand(10_000), 12, True)


def more_map_entries() -> Iterator[Row]:
    def scattered(count: int) -> Command:
        claims = [{"view": "x[i]", "tile": "i * 7 % num_tiles", "each": {"i": count}}]
        program = [increment(), {"op": "reduce", "in": "x", "out": "total", "dims": [0]}]
        return "run", {"tensors": {"x": vector(count, map=claims)}, "program": program}, []

    name = "100,000 elements mapped one by one / 10,000"
    yield from compared(name, scattered(100_000), scattered(10_000), 12, True)


def small_graphs() -> Iterator[Row]:
    graph: Graph = {"tensors": {"x": vector(10)}, "program": [increment()]}
    one_tile: Command = ("run", graph, ["--set=tiles_per_ipu=1"])
    for machine in ("gc200", "pod64"):
        whole: Command = ("run", graph, [f"--machine={machine}"])
        yield from compared(
            f"Ten elements on a {machine} / on one tile", whole, one_tile, 1.2, False
        )

    body = [{"op": "copy", "in": "x", "out": "y"}, increment()]
    tensors = {"x": vector(10), "y": vector(10, map={"tile": 5})}
    loop: Graph = {"tensors": tensors, "program": [{"op": "repeat", "times": 10**5, "body": body}]}
    name = "100,000 tiny supersteps on two threads / on one"
    yield from compared(
        name, ("run", loop, ["--threads=2"]), ("run", loop, ["--threads=1"]), 1.1, False
    )


BENCHMARKS = [more_steps, more_rounds, more_vertices, more_map_entries, small_graphs]
