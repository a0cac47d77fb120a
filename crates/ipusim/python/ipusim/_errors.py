"""Errors and warnings, and the line of the user's program that they are about."""

from __future__ import annotations

import linecache
import os
import sys
import warnings
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._report import Report

Json = dict[str, Any]
Place = tuple[str, int]

_PACKAGE = os.path.dirname(__file__) + os.sep


class Error(Exception):
    """Any failure.

    `code` is that of the first error, such as "bad-shape". `diagnostics` are as in the JSON
    result: each has a `severity`, a `code`, a `message`, and usually a `file` and a `line`.
    `report` has the figures that are known all the same, as for a graph that does not fit.
    """

    def __init__(self, text: str, diagnostics: list[Json]) -> None:
        super().__init__(text)
        self.diagnostics = diagnostics
        self.code: str = next(x["code"] for x in diagnostics if x["severity"] == "error")
        self.report: Report | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.diagnostics)


class SimulationWarning(UserWarning):
    """Something that is worth a look, though the results stand."""


def caller() -> Place:
    """The innermost line that is outside this package."""
    frame: FrameType = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def refusal(code: str, message: str, help: str | None = None) -> Error:
    """An error that the simulator is not there to give, or need not be asked for."""
    file, line = caller()
    diagnostic = {"severity": "error", "code": code, "message": message, "file": file, "line": line}
    text = f"error[{code}]: {message}\n --> {file}:{line}"
    if source := linecache.getline(file, line).strip():
        text += f"\n  | {source}"
    if help:
        diagnostic["help"] = help
        text += f"\n  = help: {help}"
    return Error(text, [diagnostic])


def expected(what: str, value: object) -> Error:
    return refusal("bad-type", f"expected {what}, not `{type(value).__name__}`")


def warn_of(diagnostics: list[Json]) -> None:
    for diagnostic in diagnostics:
        place = (diagnostic["file"], diagnostic["line"]) if "file" in diagnostic else caller()
        text = f"[{diagnostic['code']}] {diagnostic['message']}"
        warnings.warn_explicit(text, SimulationWarning, *place)
