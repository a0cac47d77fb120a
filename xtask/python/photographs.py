"""The statistics of scikit-learn's two photographs, from ipusim and from NumPy in f64."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from driver import ipusim
from sklearn.datasets import load_sample_images  # type: ignore[import-untyped]

EPS = 1e-5
F16_ROUNDING = 2.0**-11


def main() -> None:
    # Left as NumPy has it: f64, and a transposed view of the pixels.
    pixels = np.stack(load_sample_images().images).transpose(0, 3, 1, 2) / 255.0
    held = pixels.astype(np.float16).astype(np.float64)
    mean, variance = held.mean(axis=(0, 2, 3)), held.var(axis=(0, 2, 3))
    # The fast form squares the mean after rounding it to f16, and the variance inherits that error.
    inherited = mean**2 / variance
    expected = {"mean": (mean, 1.0), "inv_std": (1 / np.sqrt(variance + EPS), 1.0 + inherited)}

    with tempfile.TemporaryDirectory() as folder:
        given, saved = Path(folder, "photographs.npy"), Path(folder, "statistics.npz")
        np.save(given, pixels)
        sizes = zip(["batch", "channels", "height", "width"], pixels.shape, strict=True)
        params = [f"--param={name}={size}" for name, size in sizes]
        ipusim(
            "run", "examples/norm_statistics.toml", *params, f"--input=x={given}", "--out", saved
        )
        ours = dict(np.load(saved))

    failed = False
    for name, (values, roundings) in expected.items():
        errors = np.abs(ours[name] / values - 1) / F16_ROUNDING
        print(f"{name}: {ours[name]}, NumPy {values}, off by {errors.round(2)} f16 roundings")
        failed |= ours[name].dtype != np.float16 or not np.all(errors <= roundings)
    if failed:
        sys.exit("the statistics differ from NumPy's by more than f16 rounding")


if __name__ == "__main__":
    main()
