"""Runs the networks of `architectures` as each of PyTorch's exporters writes them."""

import tempfile
import zipfile
from pathlib import Path

import numpy as np
from peers import Verdicts, simulate, with_onnxruntime

# NAME.EXPORTER.onnx, any external data, and the inputs as NAME.npz.
SMALL = Path("tests/onnx/small_exports.zip")
SMALL_COUNT = 16
FULL_TOLERANCE = 2e-3
SMALL_TOLERANCES = {"f32": 2e-5, "f16": 2e-2}


def compare(verdicts: Verdicts, model: Path, tolerance: float, *flags: str) -> None:
    with np.load(model.with_suffix("").with_suffix(".npz")) as saved:
        inputs = dict(saved)
    run, theirs = simulate(model, inputs, *flags), with_onnxruntime(model, inputs)
    verdicts.agree(" ".join([model.stem, *flags]), run, theirs, tolerance)


def small_exports(verdicts: Verdicts) -> None:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(SMALL) as archive:
        archive.extractall(folder)
        models = sorted(Path(folder).glob("*.onnx"))
        verdicts.hold("the small exports", len(models) == SMALL_COUNT, f"{len(models)} found")
        for model in models:
            for precision, tolerance in SMALL_TOLERANCES.items():
                flags = [f"--precision={precision}", "--set=tiles_per_ipu=32"]
                compare(verdicts, model, tolerance, *flags)
