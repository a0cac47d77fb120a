"""Norm statistics, on one chip and on many."""

from collections.abc import Iterator

import numpy as np
from driver import ipusim, peak_bytes
from measure import MIB, Row, best, timed

STATISTICS = "examples/norm_statistics.toml"
ACTIVATIONS = (32, 64, 112, 112)


def sized(shape: tuple[int, ...]) -> list[str]:
    names = ["batch", "channels", "height", "width"]
    return [f"--param={name}={size}" for name, size in zip(names, shape, strict=True)]


def replay() -> Iterator[Row]:
    x = np.random.default_rng(0).standard_normal(ACTIVATIONS, dtype=np.float32)

    def with_ipusim() -> float:
        result = ipusim("run", STATISTICS, *sized(ACTIVATIONS), "--timings").result
        return 1e3 * float(result["timings"]["replay"])

    def with_numpy() -> float:
        return timed(lambda: (x.mean(axis=(0, 2, 3)), x.var(axis=(0, 2, 3))))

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
    ours, peer = peak_bytes(*many) / MIB, peak_bytes(*one) / MIB
    yield Row("`estimate` of 64 replicas / of one: memory", ours, peer, "MiB", 1.5)


BENCHMARKS = [replay, growth, replicas]
