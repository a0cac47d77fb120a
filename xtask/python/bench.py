"""Speed and memory, each as a ratio to a peer that is measured in the same run."""

import sys
from collections.abc import Callable, Iterator

import bench_codelets
import bench_growth
import bench_networks
import bench_pods
import bench_poplar
import bench_python
import bench_statistics
from measure import Row

BENCHMARKS: list[Callable[[], Iterator[Row]]] = [
    *bench_networks.BENCHMARKS,
    *bench_statistics.BENCHMARKS,
    *bench_growth.BENCHMARKS,
    *bench_pods.BENCHMARKS,
    *bench_codelets.BENCHMARKS,
    *bench_python.BENCHMARKS,
    *bench_poplar.BENCHMARKS,
]


def main() -> None:
    wanted = sys.argv[1:] or [""]
    print("| Measure | Ours | Peer | Ratio | Goal |\n| --- | ---: | ---: | ---: | ---: |")
    for benchmark in BENCHMARKS:
        if any(part in benchmark.__name__ for part in wanted):
            for row in benchmark():
                print(row, flush=True)


if __name__ == "__main__":
    main()
