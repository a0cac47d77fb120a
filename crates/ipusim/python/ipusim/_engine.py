"""A compiled graph with the memory of its tiles."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike, NDArray

from ._errors import Json, caller, expected, refusal, warn_of
from ._messages import array_message, message, place_message
from ._process import Answer, Process
from ._progress import Display, Progress
from ._report import Report, finished
from ._tensor import Tensor

if TYPE_CHECKING:
    from ._graph import Graph

# How long a run has to reach its next step after Ctrl-C, before its process is ended.
_SECONDS_TO_STOP = 2


class Engine:
    """Runs the programs of a compiled graph, and keeps the tiles' memory between runs.

    `programs` are their names, and `host` has the `type` and `shape` of each tensor that it can
    read and write. Make one with `Graph.compile` or `Model.compile`.
    """

    def __init__(self, process: Process, compiled: Json, graph: Graph | None) -> None:
        self.programs: list[str] = compiled["programs"]
        self.host: dict[str, Json] = compiled["host"]
        self._process = process
        self._number: int = compiled["engine"]
        self._is_replicated: bool = compiled["replicas"] is not None
        self._graph = graph
        self._callbacks: dict[tuple[str, str], Callable[..., Any]] = {}

    def write(self, tensor: Tensor | str, values: ArrayLike) -> None:
        """Gives values to one of the tensors in `host`, or to a view of one."""
        name = tensor.name if isinstance(tensor, Tensor) else tensor
        array = array_message(values, f"the array for `{name}`")
        warn_of(self._get("write", array, view=tensor).body["diagnostics"])

    def read(self, tensor: Tensor | str) -> NDArray[Any]:
        """The values of a tensor in `host` or a view of one, or of an output by its name."""
        answer = self._get("read", view=tensor)
        is_int64 = answer.body["arrays"][0].get("is_int64")
        return answer.arrays[0].astype("int64") if is_int64 else answer.arrays[0]

    def write_remote(
        self, buffer: str, values: ArrayLike, *, row: int = 0, replica: int = 0
    ) -> None:
        """Sets a row of a remote buffer; with a further leading dimension, as many from there."""
        array = array_message(values, f"the array for `{buffer}`")
        answer = self._get("write_remote", array, buffer=buffer, row=row, replica=replica)
        warn_of(answer.body["diagnostics"])

    def read_remote(
        self, buffer: str, *, row: int = 0, rows: int | None = None, replica: int = 0
    ) -> NDArray[Any]:
        """A row of a remote buffer; or so many `rows` from there, along a leading dimension."""
        answer = self._get("read_remote", buffer=buffer, row=row, rows=rows, replica=replica)
        return answer.arrays[0][0, ...] if rows is None else answer.arrays[0]

    def run(self, program: str = "main", *, progress: Progress = None) -> None:
        """Runs a program. After an error or Ctrl-C, memory is as far as the run had got."""
        with Display(progress) as display:
            answer = self._ask("start", display=display, program=program)
        if not answer.is_ok:
            raise answer.error()

    def feed(self, stream: Tensor | str, values: ArrayLike) -> None:
        """Gives an incoming stream one entry for every copy, or an array of an entry for each."""
        array = array_message(values, f"the array for `{stream}`")
        warn_of(self._get("feed", array, stream=stream).body["diagnostics"])

    def connect_in(self, stream: Tensor | str, source: Callable[..., ArrayLike]) -> None:
        """Calls `source()` for each entry of a stream; with replicas, `source(replica)`."""
        self._connect("stream_in", stream, source)

    def connect_out(self, stream: Tensor | str, sink: Callable[..., object]) -> None:
        """Calls `sink(array)` with each entry; with replicas, `sink(array, replica)`."""
        self._connect("stream_out", stream, sink)

    def estimate(self, program: str = "main") -> Report:
        """The cycles and memory of one run of a program, without running it."""
        return self._report(self._ask("report", program=program))

    def report(self) -> Report:
        """The cycles of all the runs that have ended, and the outputs of the last run of "main"."""
        return self._report(self._ask("report"))

    def close(self) -> None:
        """Frees its memory now, and not when it and its reports are dropped."""
        self._process.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ipusim.Engine with the programs {', '.join(self.programs)}>"

    def _report(self, answer: Answer) -> Report:
        return finished(answer, self._process, None)

    def _connect(self, direction: str, stream: Tensor | str, callback: Callable[..., Any]) -> None:
        if not callable(callback):
            raise expected("a function", callback)
        if isinstance(stream, Tensor):
            stream = stream._text_in(self._graph)
        self._get("connect", stream=stream, incoming=direction == "stream_in")
        self._callbacks[direction, stream] = callback

    def _get(self, verb: str, array: bytes = b"", **keys: object) -> Answer:
        answer = self._ask(verb, array, None, **keys)
        if not answer.is_ok:
            raise answer.error()
        return answer

    def _ask(
        self, verb: str, array: bytes = b"", display: Display | None = None, **keys: object
    ) -> Answer:
        if not self._process.is_usable:
            help = "`compile` the graph again"
            raise refusal("bad-value", "the engine has ended, and its memory is lost", help)
        request = message(verb, {"engine": self._number, **keys}, self._graph)
        with _Call(self, display or Display(False)) as call:
            whole = place_message(caller()) + array + request
            return self._process.ask(whole, call.on_event, call.on_silence)


class _Call:
    """One request to an engine. An exception in the midst of it would cost the engine its memory,
    so Ctrl-C and the exceptions of callbacks stop the run first, and are raised afterwards.
    """

    def __init__(self, engine: Engine, display: Display) -> None:
        self._engine = engine
        self._display = display
        self._handler: Any = None
        self._is_in_callback = False
        self._failure: BaseException | None = None
        self._deadline = 0.0

    def __enter__(self) -> Self:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and callable(signal.getsignal(signal.SIGINT)):
            self._handler = signal.signal(signal.SIGINT, self._on_interrupt)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._handler:
            signal.signal(signal.SIGINT, self._handler)
        if self._failure and not failure:
            raise self._failure

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        if self._is_in_callback:
            self._handler(number, frame)
        else:
            self._attempt(lambda: self._handler(number, frame))

    def _attempt(self, work: Callable[[], bytes | None]) -> bytes | None:
        self._is_in_callback = True
        try:
            return work()
        except BaseException as failure:
            if not self._failure:
                self._failure, self._deadline = failure, time.monotonic() + _SECONDS_TO_STOP
            self._engine._process.cancel()
            return None
        finally:
            self._is_in_callback = False

    def on_silence(self) -> None:
        self._display.tick()
        if self._failure:
            # The run may not have begun when it was first told.
            self._engine._process.cancel()
            if time.monotonic() > self._deadline:
                raise self._failure

    def on_event(self, event: Answer) -> bytes | None:
        if "stream" not in event.body:
            self._attempt(lambda: self._display.show(event))
            self.on_silence()
            return None
        reply = None if self._failure else self._attempt(lambda: self._call_back(event))
        return reply or b'reply {"error":"the callback failed"}\n'

    def _call_back(self, event: Answer) -> bytes:
        direction, stream = event.body["event"], event.body["stream"]
        replica = [event.body["replica"]] if self._engine._is_replicated else []
        values = self._engine._callbacks[direction, stream](*event.arrays, *replica)
        if direction == "stream_out":
            return b"reply {}\n"
        return array_message(values, f"the array for `{stream}`") + b"reply {}\n"
