"""What graphs and loaded files have in common: they are checked, estimated, run and compiled."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from ._engine import Engine
from ._errors import Json, expected, refusal, warn_of
from ._messages import Path, absolute, array_message, message
from ._progress import Display, Progress
from ._report import Explanation, Origin, Report, finished
from ._session import Session
from ._tensor import Tensor

if TYPE_CHECKING:
    from ._graph import Graph

# By name, or by tensor.
Inputs = Mapping[Any, ArrayLike | Path]

# These are settled when the process starts.
_FIXED = ("machine", "set", "codelets", "codelet_timeout", "threads")


class Workload:
    _session: Session
    _settings: dict[str, object]

    def _start(self, title: str, settings: Mapping[str, object], **keys: object) -> Json:
        # The process may be started again after the folder has changed.
        settings = dict(settings)
        codelets = settings.get("codelets") or []
        if isinstance(codelets, str | os.PathLike) or not isinstance(codelets, Iterable):
            codelets = [codelets]
        settings["codelets"] = [absolute(path) for path in codelets]
        machine = settings.get("machine")
        if isinstance(machine, os.PathLike) or re.search(r"/|\.toml$|\.json$", str(machine), re.I):
            settings["machine"] = absolute(machine)
        self._session, self._settings = Session(), settings
        return self._session.add(
            message("open", {"settings": settings, "title": title, **keys})
        ).body

    def _as_graph(self) -> Graph | None:
        return None

    def check(self, inputs: Inputs | None = None, **settings: object) -> list[Json]:
        """Raises every error that needs no values, and gives the warnings."""
        answer = self._session.get(self._request("check", inputs, settings))
        return list(answer.body["diagnostics"])

    def estimate(
        self, inputs: Inputs | None = None, *, progress: Progress = None, **settings: object
    ) -> Report:
        """The cycles and memory of `run`, without computing any values.

        With `largest="batch"` they are for the largest value of that parameter that fits, which
        is `report.json["largest"]`.
        """
        return self._simulate(self._request("estimate", inputs, settings), progress)

    def run(
        self, inputs: Inputs | None = None, *, progress: Progress = None, **settings: object
    ) -> Report:
        """The values, cycles and memory of one run of the main program.

        `inputs` are the initial values of tensors and the data of streams, by name: arrays, or the
        paths of tensor files. `progress` is True, False, or a function of the stage, the steps
        done and their total; by default a bar shows in a terminal or a notebook. `settings` are
        the command's flags, such as `seed=1`, `allow_oom=True` and `per_tile=True`.
        """
        return self._simulate(self._request("run", inputs, settings), progress)

    def explain(self, step: str, inputs: Inputs | None = None, **settings: object) -> Explanation:
        """Why the steps whose names contain `step` cost what they do.

        It runs the graph only if the cycles depend on values.
        """
        request = self._request("measure", inputs, settings)
        return self._simulate(request, None).explain(step)

    def compile(
        self,
        inputs: Inputs | None = None,
        *,
        host: Iterable[Tensor | str] | Tensor | str = (),
        progress: Progress = None,
        **settings: object,
    ) -> Engine:
        """An engine, which keeps the tiles' memory from run to run.

        `host` is what it may read and write between runs; a model's inputs always are. `inputs`
        give the values that it starts with. Later changes to the graph do not reach it.
        """
        views = [host] if isinstance(host, Tensor | str) or not isinstance(host, Iterable) else host
        request = self._request("compile", inputs, settings, host=list(views))
        answer, process = self._session.ask(request, Display(progress))
        if not answer.is_ok:
            finished(answer, process, self._origin(request))
        # What befalls the graph's process from here on must not cost the engine its memory.
        self._session.release()
        warn_of(answer.body["diagnostics"])
        return Engine(process, answer.body, self._as_graph())

    def close(self) -> None:
        """Ends the simulator's process now, and not when this is dropped. Use starts another."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request(
        self, verb: str, inputs: Inputs | None, settings: Mapping[str, object], **keys: object
    ) -> bytes:
        if fixed := [key for key in _FIXED if key in settings]:
            raise refusal("bad-value", f"`{fixed[0]}` is given when a graph is made or loaded")
        if not isinstance(inputs, Mapping | None):
            raise expected("a dict of arrays by name", inputs)
        graph, names, arrays, files = self._as_graph(), [], [], {}
        for key, values in (inputs or {}).items():
            name = key._text_in(graph) if isinstance(key, Tensor) else key
            if isinstance(values, str | os.PathLike):
                files[name] = absolute(values)
            else:
                names.append(name)
                arrays.append(array_message(values, f"the array for `{name}`"))
        merged = self._settings | dict(settings) | ({"input": files} if files else {})
        old, new = self._settings.get("params"), settings.get("params")
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            merged["params"] = {**old, **new}
        body = {"settings": merged, "inputs": names, **keys}
        return b"".join([*arrays, message(verb, body, graph)])

    def _simulate(self, request: bytes, progress: Progress) -> Report:
        answer, process = self._session.ask(request, Display(progress))
        return finished(answer, process, self._origin(request))

    def _origin(self, request: bytes) -> Origin:
        return Origin(self._session.journal, len(self._session.journal), request)


class Model(Workload):
    """An ONNX model or a graph file, from `load`. Its tensors are known by their names.

    `parameters` are the names that `params` may set.
    """

    def __init__(self, path: Path, **settings: object) -> None:
        self.path = absolute(path)
        opened = self._start(os.path.basename(self.path), settings, path=self.path)
        self.parameters: list[str] = opened["parameters"]
        self.machine: Json = opened["machine"]

    def __repr__(self) -> str:
        return f"<ipusim.Model {self.path}>"


def load(path: Path, **settings: object) -> Model:
    """Opens an ONNX model, or a TOML or JSON graph file.

    `settings` are the command's flags: `machine="gc2"`, `set={"tiles_per_ipu": 64}`,
    `params={"batch": 8}`, `codelets=["axpy.rs"]`, `precision="f16"`, `grad=True` and the rest.
    """
    return Model(path, **settings)
