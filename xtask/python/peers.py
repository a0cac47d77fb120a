"""What the checks of ONNX models share: running one both ways, and judging the difference."""

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from driver import ipusim

Arrays = dict[str, np.ndarray]


@dataclass
class Run:
    outputs: Arrays
    result: dict[str, Any]

    def error(self, theirs: Arrays) -> float:
        return float(np.max([error_in_range(self.outputs[key], x) for key, x in theirs.items()]))

    def against(self, theirs: Arrays) -> str:
        cycles, fullest = self.result["cycles"]["total"], self.result["memory"]["max_tile_bytes"]
        warnings = "".join(f"; warns `{x['code']}`" for x in self.result["diagnostics"])
        return (
            f"off by {self.error(theirs):.1e} of the range;"
            f" {cycles:,} cycles, {fullest:,} bytes on the fullest tile{warnings}"
        )


def cache() -> Path:
    """Where models that take long to make are kept."""
    folder = Path(os.environ.get("CARGO_TARGET_DIR", "target"), "models")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def simulate(model: Path, inputs: Arrays, *flags: str) -> Run:
    """Runs it on one GC200, which it must fit."""
    with tempfile.TemporaryDirectory() as folder:
        given, saved = Path(folder, "in.npz"), Path(folder, "out.npz")
        np.savez(given, allow_pickle=False, **inputs)
        result = ipusim("run", model, "--input", given, "--out", saved, *flags).result
        with np.load(saved) as outputs:
            return Run(dict(outputs), result)


def with_onnxruntime(model: Path, inputs: Arrays) -> Arrays:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Its rewrites have faults of their own, and the model as written is the reference.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def error_in_range(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest difference, as a share of the range of `theirs`. NaN if it cannot be told."""
    if ours.shape != theirs.shape or np.ptp(theirs) == 0:
        return np.nan
    return float(np.abs(ours.astype(float) - theirs).max() / np.ptp(theirs))


class Verdicts:
    """Prints each check, and remembers those that failed."""

    def __init__(self) -> None:
        self.failed: list[str] = []

    def hold(self, name: str, is_met: bool, figures: object) -> None:
        print(f"{'ok    ' if is_met else 'FAILED'}  {name}: {figures}", flush=True)
        if not is_met:
            self.failed.append(name)

    def agree(self, name: str, run: Run, theirs: Arrays, tolerance: float) -> None:
        self.hold(name, run.error(theirs) <= tolerance, run.against(theirs))


def run_checks(checks: list[Callable[[Verdicts], None]]) -> None:
    """Runs those that the command line names, or else all, and fails if any did."""
    known = {check.__name__: check for check in checks}
    if unknown := set(sys.argv[1:]) - known.keys():
        sys.exit(f"no check is called {', '.join(unknown)}; there are {', '.join(known)}")
    verdicts = Verdicts()
    for name in sys.argv[1:] or known:
        known[name](verdicts)
    if verdicts.failed:
        sys.exit(f"failed: {', '.join(verdicts.failed)}")
