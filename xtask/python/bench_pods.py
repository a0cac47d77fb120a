"""Pipelines and training, on the networks that `cargo xtask validate` compares."""

import os
from collections.abc import Iterator
from pathlib import Path

from bench_networks import inference, resnet_model
from driver import ipusim
from measure import Row

ROUNDS = 3
NETWORKS = Path(os.environ.get("CARGO_TARGET_DIR", "target"), "networks")


def estimate(network: str, *flags: str) -> float:
    """In milliseconds."""
    return 1e3 * ipusim("estimate", NETWORKS / f"{network}.onnx", "--precision=f16", *flags).seconds


def pods_growth() -> Iterator[Row]:
    def piped(micro_batches: int, replicas: int) -> float:
        spread = ["--stages=4", f"--micro-batches={micro_batches}", f"--replicas={replicas}"]
        batch = f"--param=batch={4 * micro_batches * replicas}"
        return estimate("resnet50", "--machine=pod64", batch, *spread)

    many, few = map(
        min, zip(*[(piped(1000, 16), piped(16, 1)) for _ in range(ROUNDS)], strict=True)
    )
    name = "`estimate` of ResNet-50 in 4 stages: 1,000 micro-batches on 16 replicas / 16 on one"
    yield Row(name, many, few, "ms", 2)


def pods_training() -> Iterator[Row]:
    sizes = ["--param=batch=32", "--param=tokens=128", "--machine=pod4"]
    flags = ["--train=adam", "--stages=4", "--micro-batches=16", "--recompute"]
    peer = inference(*resnet_model())
    rounds = [(estimate("bert_base", *sizes, *flags), peer()) for _ in range(ROUNDS)]
    ours, unit = map(min, zip(*rounds, strict=True))
    yield Row(
        "`estimate` of BERT-base's training step / a ResNet-50 inference", ours, unit, "ms", 100
    )


BENCHMARKS = [pods_growth, pods_training]
