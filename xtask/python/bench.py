"""Speed and memory, each as a ratio to a peer that is measured in the same run.

The two sides of a ratio take turns, and each keeps its best round, so that a busy machine
slows both or neither.
"""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import bench_codelets
import numpy as np
from driver import ipusim, peak_bytes

ROUNDS = 9
STATISTICS = "examples/norm_statistics.toml"
ACTIVATIONS = (32, 64, 112, 112)


@dataclass
class Row:
    name: str
    ours: float
    peer: float
    unit: str
    goal: float


def best(ours: Callable[[], float], peer: Callable[[], float]) -> tuple[float, float]:
    rounds = [(ours(), peer()) for _ in range(ROUNDS)]
    return min(ours for ours, _ in rounds), min(peer for _, peer in rounds)


def sized(shape: tuple[int, ...]) -> list[str]:
    names = ["batch", "channels", "height", "width"]
    return [f"--param={name}={size}" for name, size in zip(names, shape, strict=True)]


def replay() -> Iterator[Row]:
    x = np.random.default_rng(0).standard_normal(ACTIVATIONS, dtype=np.float32)

    def with_ipusim() -> float:
        result = ipusim("run", STATISTICS, *sized(ACTIVATIONS), "--timings").result
        return 1e3 * float(result["timings"]["replay"])

    def with_numpy() -> float:
        start = time.perf_counter()
        x.mean(axis=(0, 2, 3))
        x.var(axis=(0, 2, 3))
        return 1e3 * (time.perf_counter() - start)

    ours, peer = best(with_ipusim, with_numpy)
    yield Row("Replay of the statistics / NumPy's `mean` and `var`", ours, peer, "ms", 0.5)


def growth() -> Iterator[Row]:
    def estimate(shape: tuple[int, ...]) -> float:
        return 1e3 * ipusim("estimate", STATISTICS, *sized(shape), "--allow-oom").seconds

    batch, channels, height, width = ACTIVATIONS
    larger = (batch, channels, 10 * height, width)
    ours, peer = best(lambda: estimate(larger), lambda: estimate(ACTIVATIONS))
    yield Row("`estimate` with ten times the field / the same without", ours, peer, "ms", 1.5)


def replicas() -> Iterator[Row]:
    def arguments(count: int) -> list[str]:
        graph = "examples/batch_norm_replicas.toml"
        return ["estimate", graph, f"--param=copies={count}", f"--set=ipus={count}"]

    many, one = arguments(64), arguments(1)
    ours, peer = best(lambda: 1e3 * ipusim(*many).seconds, lambda: 1e3 * ipusim(*one).seconds)
    yield Row("`estimate` of 64 replicas / of one: time", ours, peer, "ms", 1.5)
    ours, peer = peak_bytes(*many) / 2**20, peak_bytes(*one) / 2**20
    yield Row("`estimate` of 64 replicas / of one: memory", ours, peer, "MiB", 1.5)


def codelets() -> Iterator[Row]:
    for name, ours, peer, goal in bench_codelets.measures():
        yield Row(name, *best(ours, peer), "ms", goal)


BENCHMARKS: list[Callable[[], Iterator[Row]]] = [replay, growth, replicas, codelets]


def main() -> None:
    wanted = sys.argv[1:] or [""]
    print("| Measure | Ours | Peer | Ratio | Goal |\n| --- | ---: | ---: | ---: | ---: |")
    for benchmark in BENCHMARKS:
        if any(part in benchmark.__name__ for part in wanted):
            for row in benchmark():
                ratio = row.ours / row.peer
                goal = f"{row.goal:g}" + ("" if ratio <= row.goal else ", missed")
                sides = f"{row.ours:.1f} {row.unit} | {row.peer:.1f} {row.unit}"
                print(f"| {row.name} | {sides} | {ratio:.2f} | {goal} |", flush=True)


if __name__ == "__main__":
    main()
