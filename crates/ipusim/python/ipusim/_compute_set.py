"""Vertices, added one by one."""

from __future__ import annotations

import math
import sys
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np

from ._errors import expected, refusal
from ._messages import encode, key_name, quoted
from ._tensor import Tensor, whole_number

if TYPE_CHECKING:
    from ._graph import Graph


class ComputeSet:
    """Vertices that may all run at the same time. Make one with `Graph.compute_set`."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph = graph
        self.name = name
        # For each form of vertex that has passed, its message with gaps for the tile and fields.
        self._templates: dict[Hashable, str] = {}

    def vertex(
        self,
        codelet: str,
        /,
        tile: SupportsIndex | None = None,
        *,
        cycles: float | str | None = None,
        fields: Mapping[str, object] | None = None,
        **named: object,
    ) -> None:
        """Adds a vertex of `codelet`, such as "Cast<f32, f16>", on `tile`.

        Each further keyword is a field, and takes a tensor, a list of tensors, a number, a list of
        numbers, or an array as a constant. A field called `in` is `in_`, and one called `tile`
        goes in `fields`. `cycles` replaces the codelet's own estimate.
        `ipusim codelets NAME` lists a codelet's fields.
        """
        graph = self.graph
        if fields is not None:
            if not isinstance(fields, Mapping):
                raise expected("a dict of fields", fields)
            named = {**fields, **named}
        if type(tile) is not int:
            if tile is None:
                raise refusal("bad-value", "a vertex needs a `tile`")
            tile = whole_number(tile)
        if type(codelet) is not str:
            codelet = str(codelet)

        # The form is all that a mistake can lie in, but for the values of numbers.
        form: tuple[Hashable, ...] = (codelet, cycles is None or _form(cycles))
        gaps: tuple[object, ...] = (tile,)
        for name, value in named.items():
            if type(value) is Tensor and (kept := value._stored).graph is graph and kept.is_plain:
                form += name, kept.kind, value.shape
                gaps += (f'"{value._text}"',)
            elif type(value) is int and 0 <= value < 2**31:
                form += name, int, None
                gaps += (value,)
            elif type(value) is float and math.isfinite(value):
                form += name, float, value.is_integer()
                gaps += (value,)
            else:
                value = _constant(value)
                gaps += (encode(value, graph),)
                form += name, _form(value), None
        if cycles is not None:
            gaps += (encode(cycles, graph),)

        template = self._templates.get(form)
        if template and 0 <= tile < graph.num_tiles:
            frame = sys._getframe(1)
            place = frame.f_code.co_filename, frame.f_lineno
            graph._session.tell((template % gaps).encode(), place)
        else:
            template = self._template(codelet, named, cycles is not None)
            graph._session.add((template[1:] % gaps).encode())
            self._templates[form] = template

    def __repr__(self) -> str:
        return f"<ipusim.ComputeSet {self.name}>"

    def _template(self, codelet: str, named: Mapping[str, object], has_cycles: bool) -> str:
        def text(name: str) -> str:
            return quoted(name).replace("%", "%%")

        fields = ",".join(f"{text(key_name(name))}:%s" for name in named)
        cycles = ',"cycles":%s' * has_cycles
        vertex = f'"codelet":{text(codelet)},"tile":%s,"fields":{{{fields}}}{cycles}'
        return f"+vertex {{{text(self.name)}:{{{vertex}}}}}\n"


def _constant(value: object) -> object:
    if isinstance(value, np.ndarray) and value.ndim:
        return {"values": value.ravel()}
    return value


def _form(value: object) -> Hashable:
    if isinstance(value, Tensor):
        return value._stored.kind, value.shape
    if isinstance(value, list | tuple):
        return tuple(_form(item) for item in value)
    if isinstance(value, Mapping):
        return tuple((key, _form(item)) for key, item in value.items())
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape
    if isinstance(value, int | float | np.integer | np.floating):
        # A sign or a fraction is what a type most often refuses.
        return type(value).__name__, bool(value < 0), float(value).is_integer()
    return repr(value)
