"""What the benchmarks share.

The two sides of a ratio take turns, and each keeps its best round, so that a busy machine
slows both or neither.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

ROUNDS = 9
CLOSE_ROUNDS = 41
MIB = 2**20


@dataclass
class Row:
    name: str
    ours: float
    peer: float
    unit: str
    goal: float | None

    @property
    def is_missed(self) -> bool:
        return self.goal is not None and self.ours / self.peer > self.goal

    def __str__(self) -> str:
        ratio = self.ours / self.peer
        goal = "" if self.goal is None else f"{self.goal:g}"
        goal += ", missed" if self.is_missed else ""
        sides = f"{self.ours:,.1f} {self.unit} | {self.peer:,.1f} {self.unit}"
        return f"| {self.name} | {sides} | {ratio:.2f} | {goal} |"


def best(ours: Callable[[], float], peer: Callable[[], float]) -> tuple[float, float]:
    rounds = [(ours(), peer()) for _ in range(ROUNDS)]
    return min(ours for ours, _ in rounds), min(peer for _, peer in rounds)


def typical(ours: Callable[[], float], peer: Callable[[], float]) -> tuple[float, float]:
    """The round whose ratio is the median, for sides that differ by less than the noise.

    One lucky round of either side would decide the ratio of their best ones.
    """
    rounds = [(ours(), peer()) for _ in range(CLOSE_ROUNDS)]
    return sorted(rounds, key=lambda sides: sides[0] / sides[1])[CLOSE_ROUNDS // 2]


def timed(work: Callable[[], object]) -> float:
    """In milliseconds."""
    start = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - start)
