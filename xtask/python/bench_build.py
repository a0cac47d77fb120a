"""How long a new user waits for a first result."""

import os
import subprocess
import tempfile
from collections.abc import Iterator

from measure import Row, timed


def from_cold(*flags: str) -> float:
    """The seconds that the README's first command takes with nothing built."""
    cargo = [os.environ.get("CARGO", "cargo"), "run", "--quiet", *flags]
    command = [*cargo, "--", "run", "examples/norm_statistics.toml"]
    with tempfile.TemporaryDirectory() as folder:
        variables = {**os.environ, "CARGO_TARGET_DIR": folder}
        quiet = subprocess.DEVNULL
        return timed(lambda: subprocess.run(command, env=variables, stdout=quiet, check=True)) / 1e3


def first_result() -> Iterator[Row]:
    name = "The README's first command, from cold / the same with `--release`"
    yield Row(name, from_cold(), from_cold("--release"), "s", 0.5)


BENCHMARKS = [first_result]
