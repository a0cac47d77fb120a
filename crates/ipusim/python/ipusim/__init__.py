"""A tile-accurate simulator of Graphcore's IPU.

Build a `Graph` with `ipusim.ops` and vertices, or `load` a graph file or an ONNX model. Then
`estimate` or `run` it for a `Report`, or `compile` it for an `Engine` that runs many times.
"""

from . import ops
from ._compute_set import ComputeSet
from ._control import Block, Switch
from ._engine import Engine
from ._errors import Error, SimulationWarning
from ._graph import Graph
from ._report import Explanation, Report
from ._tensor import Tensor, concat
from ._workload import Model, load

__all__ = [
    "Block",
    "ComputeSet",
    "Engine",
    "Error",
    "Explanation",
    "Graph",
    "Model",
    "Report",
    "SimulationWarning",
    "Switch",
    "Tensor",
    "concat",
    "load",
    "ops",
]

for _name in __all__:
    if _name != "ops":
        globals()[_name].__module__ = __name__


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module 'ipusim' has no attribute {name!r}")
    from importlib.metadata import version

    return version("ipusim")
