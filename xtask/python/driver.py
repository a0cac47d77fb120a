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


def peak_bytes(*arguments: str | Path) -> int:
    """The most memory that the process held, in the median of a few runs.

    A child's peak starts at its parent's size, so a bare interpreter starts it and not this one.
    """
    launcher = (
        "import os, sys;"
        "quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)];"
        "child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet);"
        "_, status, usage = os.wait4(child, 0);"
        "print(usage.ru_maxrss);"
        "sys.exit(status != 0)"
    )
    launch = [sys.executable, "-S", "-c", launcher, *command(*arguments)]
    peak = statistics.median_low(int(subprocess.check_output(launch)) for _ in range(5))
    return peak if sys.platform == "darwin" else peak * 1024
