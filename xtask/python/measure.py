"""What the benchmarks share.

The two sides of a ratio take turns, and each keeps its best round, so that a busy machine
slows both or neither.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

ROUNDS = 9
MIB = 2**20


@dataclass
class Row:
    name: str
    ours: float
    peer: float
    unit: str
    goal: float | None

    def __str__(self) -> str:
        ratio = self.ours / self.peer
        goal = "" if self.goal is None else f"{self.goal:g}"
        goal += ", missed" if self.goal is not None and ratio > self.goal else ""
        sides = f"{self.ours:,.1f} {self.unit} | {self.peer:,.1f} {self.unit}"
        return f"| {self.name} | {sides} | {ratio:.2f} | {goal} |"


def best(ours: Callable[[], float], peer: Callable[[], float]) -> tuple[float, float]:
    rounds = [(ours(), peer()) for _ in range(ROUNDS)]
    return min(ours for ours, _ in rounds), min(peer for _, peer in rounds)


def timed(work: Callable[[], object]) -> float:
    """In milliseconds."""
    start = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - start)
