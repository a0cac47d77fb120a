"""Whole networks, in units of one onnxruntime inference of the same model on the same cores."""

import csv
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from driver import ipusim, peak_bytes
from measure import MIB, Row, timed
from models import LIGHT, SENTENCES, minilm_inputs, minilm_model, with_random_weights
from peers import Arrays, cache

ROUNDS = 9
INFERENCES_A_ROUND = 10
INFERENCES_FOR_THE_TABLE = 2000
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def inference(model: Path, inputs: Arrays) -> Callable[[], float]:
    """Gives the milliseconds of the quickest of a few inferences."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = CORES
    # Its threads would otherwise go on spinning while ipusim is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda: min(timed(lambda: session.run(None, inputs)) for _ in range(INFERENCES_A_ROUND))


def serial(on_two: float, on_one: float) -> float:
    """The time that a second thread does nothing for, by Amdahl's law."""
    return max(2 * on_two - on_one, 0)


def table(name: str, graph: list[str], peer: Callable[[], float], goals: bool) -> Iterator[Row]:
    def one_round() -> list[float]:
        run, alone, pair = (
            ipusim("run", *graph, "--timings", f"--threads={count}") for count in (CORES, 1, 2)
        )
        whole = [ipusim("estimate", *graph).seconds, run.result["timings"]["replay"], run.seconds]
        stages = [x.result["timings"][key] for key in ("build", "replay") for x in (pair, alone)]
        return [peer(), *(1e3 * seconds for seconds in whole + stages)]

    unit, estimate, replay, run, *stages = np.min([one_round() for _ in range(ROUNDS)], axis=0)
    lean, full = (peak_bytes(command, *graph) / MIB for command in ("estimate", "run"))
    for what, ours, theirs, units, goal in [
        ("`estimate`", estimate, unit, "ms", 7),
        ("replay", replay, unit, "ms", 5),
        ("`run`", run, unit, "ms", 14),
        ("memory of `estimate` / its budget", lean, 512, "MiB", 1),
        ("further memory of `run` / its budget", full - lean, 1024, "MiB", 1),
        ("serial part of building / all of it", serial(*stages[:2]), stages[1], "ms", 0.15),
        ("serial part of replay / all of it", serial(*stages[2:]), stages[3], "ms", 0.15),
    ]:
        yield Row(f"{name}: {what}", ours, theirs, units, goal if goals else None)


def model_table(name: str, model: Path, inputs: Arrays, *flags: str, goals: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        given = Path(folder, "in.npz")
        np.savez(given, allow_pickle=False, **inputs)
        graph = [str(model), f"--input={given}", *flags]
        yield from table(name, graph, inference(model, inputs), goals)


def resnet_model() -> tuple[Path, Arrays]:
    """The network that ships with onnx, with random weights; or the one that $RESNET names."""
    path = Path(os.environ.get("RESNET", cache() / "resnet50_random.onnx"))
    rng = np.random.default_rng(0)
    if "RESNET" not in os.environ:
        model = with_random_weights(onnx.load(LIGHT / "light_resnet50.onnx"), rng)
        onnx.save(model, path)
    image = np.random.default_rng(1).standard_normal((1, 3, 224, 224), np.float32)
    return path, {onnx.load(path).graph.input[0].name: image}


def resnet() -> Iterator[Row]:
    yield from model_table("ResNet-50", *resnet_model(), goals=True)


def half_precision() -> Iterator[Row]:
    yield from model_table("ResNet-50 in f16", *resnet_model(), "--precision=f16", goals=False)


def minilm() -> Iterator[Row]:
    yield from model_table("MiniLM", minilm_model(), minilm_inputs(SENTENCES[:1]), goals=False)


def norm_step() -> Iterator[Row]:
    """onnxruntime cannot train, so the peer is the same step in NumPy."""
    x, dy = np.random.default_rng(0).standard_normal((2, 32, 64, 56, 56), np.float32)
    gamma, beta, axes = np.ones((64, 1, 1), np.float32), np.zeros((64, 1, 1), np.float32), (0, 2, 3)

    def step() -> object:
        centred = x - x.mean(axes, keepdims=True)
        inv_std = 1 / np.sqrt(np.square(centred).mean(axes, keepdims=True) + np.float32(1e-5))
        white = centred * inv_std
        dgamma, dbeta = (white * dy).mean(axes, keepdims=True), dy.mean(axes, keepdims=True)
        return white * gamma + beta, (dy - white * dgamma - dbeta) * (gamma * inv_std)

    sizes = ["--param=copies=1", "--param=batch=32", "--param=side=56", "--machine=gc200"]
    graph = ["examples/batch_norm_replicas.toml", *sizes]
    yield from table("Batch-norm step / NumPy", graph, lambda: timed(step), goals=False)


def validation() -> Iterator[Row]:
    folder = Path("xtask/validation")
    rows = list(csv.DictReader((folder / "cycles.csv").read_text().splitlines()))

    def estimate(row: dict[str, str]) -> None:
        machine = [f"--machine={row['machine']}", f"--set=tiles_per_ipu={row['tiles_per_ipu']}"]
        graph = folder / "workloads" / f"{row['workload']}.toml"
        params = [f"--param={param}" for param in row["params"].split()]
        ipusim("estimate", graph, *machine, *params, "--allow-oom", "--threads=1")

    with ThreadPoolExecutor(CORES) as pool:
        ours = timed(lambda: list(pool.map(estimate, rows)))
    peer = INFERENCES_FOR_THE_TABLE * inference(*resnet_model())()
    name = f"Estimating {len(rows)} validation rows / {INFERENCES_FOR_THE_TABLE:,} inferences"
    yield Row(name, ours / 1e3, peer / 1e3, "s", 1)


BENCHMARKS = [resnet, half_precision, minilm, norm_step, validation]
