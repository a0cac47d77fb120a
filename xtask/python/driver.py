"""Runs the ipusim binary that $IPUSIM names."""

import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Outcome:
    result: dict[str, Any]
    seconds: float


def command(*arguments: str | Path) -> list[str]:
    return [os.environ["IPUSIM"], *map(str, arguments), "--json"]


def ipusim(*arguments: str | Path) -> Outcome:
    start = time.perf_counter()
    done = subprocess.run(command(*arguments), stdout=subprocess.PIPE, check=False)
    seconds = time.perf_counter() - start
    if done.returncode != 0:
        diagnostics = done.stdout.decode().split('"diagnostics":')[-1]
        sys.exit(f"ipusim ended with {done.returncode}: {' '.join(diagnostics.split())}")
    return Outcome(json.loads(done.stdout), seconds)


@dataclass
class Usage:
    seconds: float
    peak_bytes: int


def usage(*arguments: str | Path, statuses: tuple[int, ...] = (0,)) -> Usage:
    """The time that a process took and the most memory that it held. It must end with `statuses`.

    A child's peak starts at its parent's size, so a bare interpreter starts it and not this one.
    """
    launcher = (
        "import os, sys, time;"
        "quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)];"
        "start = time.perf_counter();"
        "child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet);"
        "_, status, usage = os.wait4(child, 0);"
        "print(os.waitstatus_to_exitcode(status), time.perf_counter() - start, usage.ru_maxrss)"
    )
    launch = [sys.executable, "-S", "-c", launcher, *command(*arguments)]
    status, seconds, peak = subprocess.check_output(launch).split()
    if int(status) not in statuses:
        sys.exit(f"ipusim ended with {int(status)}: {' '.join(map(str, arguments))}")
    return Usage(float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024))


def peak_bytes(*arguments: str | Path) -> int:
    """In the median of a few runs."""
    return statistics.median_low(usage(*arguments).peak_bytes for _ in range(5))
