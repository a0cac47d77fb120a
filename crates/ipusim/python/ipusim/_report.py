"""The results of an estimate, a run, or all the runs of an engine."""

from __future__ import annotations

import html
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ._errors import Json, refusal, warn_of
from ._messages import Path, absolute, message
from ._process import Answer, Process
from ._progress import Display
from ._session import Session

_FRAME = (
    '<iframe title="ipusim profile" sandbox="allow-scripts" srcdoc="{}" '
    'style="width: 100%; height: 720px; border: 1px solid #8884; resize: vertical"></iframe>'
)


@dataclass(frozen=True)
class Origin:
    """All that it takes to make a report again: so much of a journal, and then a request."""

    journal: list[bytes]
    length: int
    request: bytes


@dataclass(frozen=True, repr=False)
class Explanation:
    """Why some steps cost what they do: the text of `ipusim explain`, and its `--json`."""

    text: str
    json: Json = field(hash=False)

    def __repr__(self) -> str:
        return self.text


class Report:
    """Cycles, memory and, after a run, values. A notebook shows it as the profile page.

    `report[name]` is an output as a NumPy array, and `outputs` has them all. `json` is the dict
    that `--json` gives. `str(report)` is the summary that the command prints.
    """

    def __init__(self, answer: Answer, process: Process, origin: Origin | None) -> None:
        self.json: Json = answer.body["result"]
        self.outputs: dict[str, NDArray[Any]] = {
            head["name"]: array.astype("int64") if head.get("is_int64") else array
            for head, array in zip(answer.body.get("arrays", []), answer.arrays, strict=True)
        }
        self._summary: str = answer.body["summary"]
        self._origin = origin
        self._number: int = answer.body["report"]
        # One that can be made again keeps no process alive.
        self._held = None if origin else process
        self._process: weakref.ref[Process] | None = weakref.ref(process)
        weakref.finalize(self, process.forgotten.append, self._number)

    @property
    def cycles(self) -> dict[str, int]:
        """The `total`, and the cycles of each kind, such as `compute` and `exchange`."""
        return dict(self.json["cycles"])

    @property
    def seconds(self) -> float:
        """The time that the device would take."""
        return float(self.json["seconds"])

    @property
    def memory(self) -> Json:
        """Whether it `fits`, the `max_tile_bytes` of the fullest tile, and more."""
        return dict(self.json["memory"])

    @property
    def steps(self) -> list[Json]:
        """Each row of the profile, with its `name`, `kind`, `runs` and `cycles`."""
        return list(self.json["steps"])

    @property
    def diagnostics(self) -> list[Json]:
        """The warnings."""
        return list(self.json["diagnostics"])

    def __getitem__(self, name: str) -> NDArray[Any]:
        if isinstance(name, str) and name in self.outputs:
            return self.outputs[name]
        known = [output["name"] for output in self.json.get("outputs", [])]
        if name in known:
            raise refusal("needs-values", f"`{name}` has no values, since nothing was run")
        help = f"the outputs are {', '.join(known)}" if known else "ask for one with `Graph.output`"
        raise refusal("unknown-name", f"there is no output `{name}`", help)

    def __contains__(self, name: object) -> bool:
        return name in self.outputs

    def __iter__(self) -> Iterator[str]:
        return iter(self.outputs)

    def __str__(self) -> str:
        return self._summary

    __repr__ = __str__

    def __getstate__(self) -> Json:
        return self.__dict__ | {"_held": None, "_process": None}

    def explain(self, step: str) -> Explanation:
        """Why the steps whose names contain `step` cost what they do."""
        answer = self._ask("explain", step=step)
        return Explanation(answer["explanation"].rstrip(), answer["result"])

    def page(self) -> str:
        """The profile page: HTML that needs no other file and no network."""
        return str(self._ask("page")["page"])

    def save_page(self, path: Path) -> None:
        """Writes the profile page, as `--report` does."""
        self._ask("page", path=absolute(path))

    def save_trace(self, path: Path, tiles: Iterable[int] | None = None) -> None:
        """Writes a trace that Perfetto opens, by default of tile 0 and the slowest few."""
        self._ask("trace", path=absolute(path), tiles=None if tiles is None else list(tiles))

    def snapshot(self) -> str:
        """The cycles of each step and the memory, in the text that `ipusim test` keeps."""
        return str(self._ask("snapshot")["snapshot"])

    def _repr_html_(self) -> str:
        # The page keeps its state in its address, which in a frame would be the notebook's.
        page = self.page().replace("<head>", '<head><base href="about:srcdoc">', 1)
        return _FRAME.format(html.escape(page))

    def _ask(self, verb: str, **keys: object) -> Json:
        process, number = self._process and self._process(), self._number
        if not (process and process.is_usable):
            process, number = self._made_again()
        with Display(None) as display:
            request = message(verb, {"report": number, **keys})
            answer = process.ask(request, display.show, display.tick)
        if not answer.is_ok:
            raise answer.error()
        return answer.body

    def _made_again(self) -> tuple[Process, int]:
        if self._origin is None:
            raise refusal("bad-value", "the engine of this report has ended")
        session = Session(self._origin.journal[: self._origin.length])
        answer, process = session.ask(self._origin.request, Display(None, prints=False))
        if "report" not in answer.body:
            raise answer.error()
        if answer.body["result"].get("steps") != self.json.get("steps"):
            raise refusal("bad-value", "the files of this report have changed since it was made")
        return process, answer.body["report"]


def finished(answer: Answer, process: Process, origin: Origin | None) -> Report:
    """The report in an answer, unless that is a failure."""
    if not answer.is_ok:
        error = answer.error()
        error.report = Report(answer, process, origin) if "report" in answer.body else None
        raise error
    warn_of(answer.body["diagnostics"])
    return Report(answer, process, origin)
