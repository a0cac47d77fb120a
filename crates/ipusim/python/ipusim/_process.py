"""The child process `ipusim serve`, and the messages that pass through its pipes.

docs/server.md describes them.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import select
import shutil
import signal
import subprocess
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import Error, Json, refusal

NUMPY_TYPES = {"bool": "bool"} | {
    f"{kind[0]}{bits}": f"{kind}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
}

_POLL_MILLISECONDS = 100
# How long a process has to delete the files that it was writing.
_SECONDS_TO_TIDY = 1


@functools.cache
def command() -> str:
    """The program that `$IPUSIM` names, else the one that was installed with this package."""
    if named := os.environ.get("IPUSIM"):
        return os.path.abspath(named)
    from importlib import metadata

    with contextlib.suppress(metadata.PackageNotFoundError):
        for file in metadata.files("ipusim") or []:
            if file.name == "ipusim" and os.path.isfile(str(file.locate())):
                return os.path.abspath(str(file.locate()))
    if found := shutil.which("ipusim"):
        return found
    raise refusal("io", "cannot find the command `ipusim`", "put its path in `IPUSIM`")


class Answer:
    """What the process says to one message."""

    def __init__(self, body: Json, arrays: list[NDArray[Any]]) -> None:
        self.body = body
        self.arrays = arrays
        self.is_ok: bool = body.get("ok", False)
        # Whether the process has ended.
        self.is_last = "ok" not in body

    def error(self) -> Error:
        diagnostics = self.body["diagnostics"]
        if "text" not in self.body:
            return refusal(*(diagnostics[0][key] for key in ("code", "message", "help")))
        return Error(self.body["text"].rstrip(), diagnostics)


class Turn:
    """A lock that makes other threads wait, and refuses a callback on the thread that holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.is_taken = False

    def __enter__(self) -> None:
        self._lock.acquire()
        if self.is_taken:
            self._lock.release()
            raise refusal("bad-value", "a callback cannot use the graph or engine that called it")
        self.is_taken = True

    def __exit__(self, *_: object) -> None:
        self.is_taken = False
        self._lock.release()


class _Closed(Exception):
    pass


class Process:
    """It ends when this object is dropped, and when Python ends, however that happens."""

    def __init__(self) -> None:
        try:
            # In a session of its own, Ctrl-C reaches it only through us.
            self._child = subprocess.Popen(
                [command(), "serve"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            raise refusal("io", f"cannot start `{command()}`: {error.strerror}") from None
        assert self._child.stdin and self._child.stdout
        self._to, self._from = self._child.stdin, self._child.stdout
        self._unread = bytearray()
        self._poll = select.poll()
        self._poll.register(self._from, select.POLLIN)
        self._owner = os.getpid()
        self._turn = Turn()
        self._finalizer = weakref.finalize(self, _end, self._child, self._owner)
        # The reports and engines that it need not keep any longer.
        self.forgotten: list[int] = []

    @property
    def is_usable(self) -> bool:
        """A fork inherits the pipes, but must leave them to its parent."""
        return self._finalizer.alive and self._owner == os.getpid()

    def end(self) -> None:
        self._finalizer()

    def cancel(self) -> None:
        """Asks it to stop a run at the next step."""
        self._child.send_signal(signal.SIGUSR1)

    def send(self, messages: bytes) -> None:
        with self._turn:
            self._write(messages)

    def _write(self, messages: bytes) -> None:
        rest = memoryview(messages)
        # If it has ended, reading says why.
        with contextlib.suppress(BrokenPipeError):
            while rest:
                rest = rest[os.write(self._to.fileno(), rest) :]

    def ask(
        self,
        message: bytes,
        on_event: Callable[[Answer], bytes | None] = lambda _: None,
        on_silence: Callable[[], None] = lambda: None,
    ) -> Answer:
        """Sends a message and waits for its answer. Any exception ends the process.

        What `on_event` gives is sent in reply.
        """
        with self._turn:
            try:
                while self.forgotten:
                    self._write(b"+forget %d\n" % self.forgotten.pop())
                self._write(message)
                while "event" in (answer := self._receive(on_silence)).body:
                    self._write(on_event(answer) or b"")
            except _Closed:
                answer = self._lost()
            except BaseException:
                self.end()
                raise
            if answer.is_last:
                self.end()
            return answer

    def _receive(self, on_silence: Callable[[], None]) -> Answer:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            while not self._poll.poll(_POLL_MILLISECONDS):
                on_silence()
            if not (more := self._from.read(1 << 16)):
                raise _Closed
            self._unread += more
        body = json.loads(self._unread[:end])
        del self._unread[: end + 1]
        return Answer(body, [self._read_array(head) for head in body.get("arrays", [])])

    def _read_array(self, head: Json) -> NDArray[Any]:
        array = np.empty(head["shape"], NUMPY_TYPES[head["type"]])
        rest = array.reshape(-1).view(np.uint8).data
        count = min(len(rest), len(self._unread))
        rest[:count] = self._unread[:count]
        del self._unread[:count]
        while rest := rest[count:]:
            if not (count := os.readv(self._from.fileno(), [rest])):
                raise _Closed
        return array

    def _lost(self) -> Answer:
        status = self._child.wait()
        how = f"the signal {-status}" if status < 0 else f"the status {status}"
        diagnostic = {
            "code": "codelet-failed",
            "message": f"the simulator's process ended with {how}",
            "help": "a codelet may have ended it, damaged its memory or used up the host's",
        }
        return Answer({"diagnostics": [diagnostic]}, [])


def _end(child: subprocess.Popen[bytes], owner: int) -> None:
    assert child.stdin and child.stdout
    child.stdin.close()
    child.stdout.close()
    if owner != os.getpid() or child.returncode is not None:
        return
    # The group has its compilers too.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGTERM)
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_SECONDS_TO_TIDY)
    child.kill()
    child.wait()
