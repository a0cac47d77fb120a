"""From Python's values to messages."""

from __future__ import annotations

import functools
import json
import keyword
import linecache
import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import Place, expected, refusal
from ._process import NUMPY_TYPES
from ._tensor import Tensor

if TYPE_CHECKING:
    from ._graph import Graph

Path = str | os.PathLike[str]

_OWN_TYPES = {numpy: own for own, numpy in NUMPY_TYPES.items()}
_MAX_DEPTH = 64


def message(verb: str, body: object, graph: Graph | None = None) -> bytes:
    return f"{verb} {encode(body, graph)}\n".encode()


def encode(value: object, graph: Graph | None, depth: int = 0) -> str:
    """`value` as a graph file has it. Its tensors must be those of `graph`."""
    if isinstance(value, Tensor):
        return quoted(value._text_in(graph))
    if isinstance(value, str):
        return quoted(value)
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise refusal("bad-value", "a number does not fit in 64 bits")
        return int.__repr__(value)
    if isinstance(value, float):
        # JSON has no infinity, but an expression has.
        return float.__repr__(value) if math.isfinite(value) else f'"{value}"'
    if depth > _MAX_DEPTH:
        raise refusal("limit", f"lists and tables are nested more than {_MAX_DEPTH} deep")
    if isinstance(value, list | tuple | range):
        return f"[{','.join([encode(item, graph, depth + 1) for item in value])}]"
    if isinstance(value, Mapping):
        entries = [f"{quoted(key)}:{encode(x, graph, depth + 1)}" for key, x in value.items()]
        return f"{{{','.join(entries)}}}"
    if isinstance(value, np.generic | np.ndarray):
        return encode(value.tolist(), graph, depth + 1)
    if isinstance(value, np.dtype | type):
        return quoted(type_name(value))
    if isinstance(value, os.PathLike):
        return quoted(os.fsdecode(value))
    raise expected("a number, a text, a tensor, a list or a dict", value)


def quoted(text: object) -> str:
    if not isinstance(text, str):
        raise expected("a name", text)
    if not text.isascii() and text != text.encode(errors="replace").decode():
        raise refusal("bad-value", f"{text!r} is not valid Unicode")
    return json.dumps(text)


def without_underscores(keys: Mapping[str, object]) -> dict[str, object]:
    """Python spells `in` as `in_`."""
    return {key_name(key): value for key, value in keys.items()}


def key_name(key: str) -> str:
    return key[:-1] if str(key).endswith("_") and keyword.iskeyword(key[:-1]) else key


def type_name(dtype: np.dtype[Any] | type) -> str:
    """Python's own `float` and `int` stand for the device's."""
    name = {float: "float32", int: "int32"}.get(dtype) if isinstance(dtype, type) else None
    try:
        name = name or np.dtype(dtype).name
    except TypeError:
        raise expected("an element type", dtype) from None
    return _OWN_TYPES.get(name, name)


def as_array(values: ArrayLike, label: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise refusal("bad-value", f"{label} is no array: {error}") from None
    if array.dtype.name not in _OWN_TYPES:
        help = "give floats of up to 64 bits, integers or booleans"
        raise refusal("bad-type", f"{label} has the NumPy type `{array.dtype}`", help)
    return array


def array_message(values: ArrayLike, label: str) -> bytes:
    """Gives an array to the next message, which converts it as it would a tensor file."""
    array = as_array(values, label)
    data = array.astype(array.dtype.newbyteorder("="), copy=False).tobytes()
    head = {"label": label, "type": _OWN_TYPES[array.dtype.name], "shape": array.shape}
    return message("array", head | {"bytes": len(data)}) + data


@functools.lru_cache(maxsize=4096)
def _place_message(place: Place, text: str) -> bytes:
    file, text = (part.encode(errors="replace").decode() for part in (place[0], text))
    return message("at", {"file": file, "line": place[1] or 1, "text": text.rstrip()})


def place_message(place: Place) -> bytes:
    return _place_message(place, linecache.getline(place[0], place[1] or 1))


def absolute(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise expected("a path", path)
    return os.path.join(os.getcwd(), os.fsdecode(path))
