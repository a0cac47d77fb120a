"""What is shown while the simulator works: its progress, and what `print` steps print."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Self

from ._errors import expected, warn_of
from ._process import Answer

Progress = bool | Callable[[str, int, int], object] | None

# Work that ends sooner shows no progress.
_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_BAR_WIDTH = 30


class Display:
    def __init__(self, progress: Progress, prints: bool = True) -> None:
        if not (progress is None or isinstance(progress, bool) or callable(progress)):
            raise expected("True, False or a function for `progress`", progress)
        self._progress = progress
        self._prints = prints
        self._start = time.monotonic()
        self._next_draw = self._start + _QUIET_SECONDS
        self._state = "building"
        self._width = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._erase()

    def show(self, event: Answer) -> None:
        body = event.body
        if body["event"] == "print" and self._prints:
            self._erase()
            print(body["text"], file=sys.stderr)
        elif body["event"] == "warning":
            warn_of([body])
        elif body["event"] == "progress":
            stage, done, total = body["stage"], body["done"], max(body["total"], body["done"], 1)
            if callable(self._progress):
                self._progress(stage, done, total)
            bar = "#" * (_BAR_WIDTH * done // total)
            self._state = f"{stage} [{bar:{_BAR_WIDTH}}] {done:,}/{total:,} steps"
        self.tick()

    def tick(self) -> None:
        now = time.monotonic()
        if now >= self._next_draw and self._has_bar():
            self._next_draw = now + _REDRAW_SECONDS
            self._draw(f"{self._state} {now - self._start:.0f}s")

    def _has_bar(self) -> bool:
        if self._progress is None:
            return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        return self._progress is True

    def _draw(self, line: str) -> None:
        self._width = max(self._width, len(line))
        print(f"\r{line:{self._width}}", end="", file=sys.stderr, flush=True)

    def _erase(self) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)
            self._width = 0
