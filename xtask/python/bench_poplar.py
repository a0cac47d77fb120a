"""Poplar C++ programs: building a large graph, and compiling a small program."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from driver import ipusim
from measure import Row, best, timed

VERTICES, TILES = 80_000, 1472
CODELET = """
#include <poplar/Vertex.hpp>
struct Sum : poplar::Vertex {
  poplar::Input<poplar::Vector<float>> x;
  poplar::Output<float> y;
  void compute() { *y = x[0] + x[1]; }
};
"""
LARGE = f"""
#include <iostream>
#include <poplar/Engine.hpp>
using namespace poplar;
int main() {{
  const Device device = IPUModel().createDevice();
  Graph graph(device);
  graph.addCodelets("sum.cpp");
  const Tensor x = graph.addVariable(FLOAT, {{{VERTICES}, 2}}, "x");
  const Tensor y = graph.addVariable(FLOAT, {{{VERTICES}}}, "y");
  graph.setInitialValue(x, 1);
  const ComputeSet set = graph.addComputeSet("all");
  for (unsigned v = 0; v < {VERTICES}; ++v) {{
    const VertexRef vertex = graph.addVertex(set, "Sum", {{{{"x", x[v]}}, {{"y", y[v]}}}});
    graph.setPerfEstimate(vertex, 10);
    graph.setTileMapping(vertex, v % {TILES});
    graph.setTileMapping(x[v], v % {TILES});
    graph.setTileMapping(y[v], v % {TILES});
  }}
  Engine engine(graph, program::Execute(set));
  engine.loadAndRun(device);
  std::cout << engine.getTimeStamp().cycles;
}}
"""
STANDARD = """
#include <algorithm>
#include <iostream>
#include <vector>
"""
SMALL = """
#include <poplar/DeviceManager.hpp>
#include <poplar/Engine.hpp>
#include <popops/ElementWise.hpp>
#include <poputil/TileMapping.hpp>
using namespace poplar;
int main() {
  std::vector<Device> devices = DeviceManager().getDevices(TargetType::IPU, 1);
  const auto attach = [](Device &device) { return device.attach(); };
  const Device &device = *std::find_if(devices.begin(), devices.end(), attach);
  Graph graph(device);
  const Tensor x = graph.addConstant<float>(FLOAT, {3}, {1, 2, 3});
  poputil::mapTensorLinearly(graph, x);
  program::Sequence steps;
  graph.createHostRead("y", popops::add(graph, x, x, steps));
  Engine engine(graph, steps);
  engine.loadAndRun(device);
  std::vector<float> y(3);
  engine.readTensor("y", y.data(), y.data() + y.size());
  std::cout << y[2];
}
"""
PLAIN = """
int main() {
  std::vector<float> y(3);
  std::cout << *std::find_if(y.begin(), y.end(), [](float value) { return value == 0; });
}
"""


def shell(folder: str, script: str) -> bytes:
    return subprocess.check_output(["sh", "-ec", f". sdk/enable.sh; {script}"], cwd=folder)


def large_graph() -> dict[str, object]:
    tiles = [v % TILES for v in range(VERTICES)]
    vertices = [
        {"codelet": "Sum", "tile": tile, "fields": {"x": f"x[{v}]", "y": f"y[{v}]"}, "cycles": 10}
        for v, tile in enumerate(tiles)
    ]
    return {
        "version": 1,
        "tensors": {
            "x": {"type": "f32", "shape": [VERTICES, 2], "init": 1, "map": {"tile": tiles}},
            "y": {"type": "f32", "shape": [VERTICES], "map": {"tile": tiles}},
        },
        "compute_sets": {"all": vertices},
        "program": [{"op": "execute", "compute_set": "all"}],
    }


def poplar_programs() -> Iterator[Row]:
    """Both sides of each row are whole processes. The file has each mapping as one list."""
    with tempfile.TemporaryDirectory() as folder:
        ipusim("sdk", Path(folder, "sdk"))
        files = {
            "sum.cpp": CODELET,
            "large.cpp": LARGE,
            "large.json": json.dumps(large_graph()),
            "small.cpp": STANDARD + SMALL,
            "plain.cpp": STANDARD + PLAIN,
        }
        for name, text in files.items():
            Path(folder, name).write_text(text)
        shell(folder, "c++ -std=c++11 -O2 large.cpp -lpoplar -o large")
        from_file = ["run", f"{folder}/large.json", "--codelets", f"{folder}/sum.cpp"]
        if int(shell(folder, "./large")) != ipusim(*from_file).result["cycles"]["total"]:
            sys.exit("the two graphs differ in cycles")
        times = best(
            lambda: timed(lambda: shell(folder, "./large")),
            lambda: 1e3 * ipusim(*from_file).seconds,
        )
        yield Row(f"{VERTICES:,} vertices one by one from C++ / from JSON", *times, "ms", 3)
        times = best(
            lambda: timed(lambda: shell(folder, "c++ -std=c++11 small.cpp -lpoplar -lpopops")),
            lambda: timed(lambda: shell(folder, "c++ -std=c++11 plain.cpp")),
        )
        yield Row("Compiling a small Poplar program / only its standard headers", *times, "ms", 2)


BENCHMARKS = [poplar_programs]
