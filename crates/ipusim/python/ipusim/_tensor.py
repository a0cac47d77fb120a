"""Tensors and their views. A view is its text in a graph file, with the shape that it has."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex

import numpy as np

from ._errors import Json, expected, refusal

if TYPE_CHECKING:
    from ._graph import Graph

Shape = tuple[int, ...]
Sizes = SupportsIndex | Sequence[SupportsIndex]

_INTEGERS = {int, np.int32, np.int64}
_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*(\.\w+)*", re.ASCII)


class Stored:
    """What all the views of one tensor share."""

    __slots__ = ("dtype", "graph", "is_plain", "kind", "name")

    def __init__(self, graph: Graph, name: str | None, dtype: str, constant: bool) -> None:
        self.graph = graph
        # A view that joins several has none.
        self.name = name
        self.dtype = dtype
        # Whether a field that takes one view of some shape takes any of this kind.
        self.kind: object = (dtype, constant) if name else object()
        # Whether JSON takes the text of its views as it stands.
        self.is_plain = bool(name and _PLAIN_NAME.fullmatch(name))


class Tensor:
    """A tensor of a `Graph`, or a view of one.

    Views follow NumPy and copy nothing: `x[1, ::2]`, `x[indices]`, `x[mask]`, `x.reshape(8, -1)`.
    A tensor has no values on the host. Ask for them with `Graph.output` or `Engine.read`.
    """

    __slots__ = ("_stored", "_text", "shape")

    def __init__(self, stored: Stored, text: str, shape: Shape) -> None:
        self._stored = stored
        self._text = text
        self.shape = shape

    @staticmethod
    def _described(graph: Graph, described: Json) -> Tensor:
        name, text = described["tensor"], described["view"]
        stored = Stored(graph, name, described["type"], described["constant"])
        if text != name:
            stored.is_plain = False
        elif not stored.is_plain:
            text = f"'{name}'"
        return Tensor(stored, text, tuple(described["shape"]))

    @property
    def graph(self) -> Graph:
        """The graph that it belongs to."""
        return self._stored.graph

    @property
    def name(self) -> str:
        """Its name, or for a view its text in a graph file."""
        return self._stored.name if self._is_whole() and self._stored.name else self._text

    @property
    def dtype(self) -> str:
        """The type of its elements, such as "f32"."""
        return self._stored.dtype

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:
        """The view with the dimensions in reverse."""
        return self.transpose()

    def reshape(self, *shape: Sizes) -> Tensor:
        """The same elements in row-major order. One size may be -1."""
        return self._method("reshape", shape)

    def flatten(self) -> Tensor:
        """The elements in row-major order, in one dimension."""
        return Tensor(self._stored, f"{self._text}.flatten()", (self.size,))

    def transpose(self, *dims: Sizes) -> Tensor:
        """The view with the dimensions in this order, by default in reverse."""
        return self._method("transpose", dims)

    def broadcast_to(self, *shape: Sizes) -> Tensor:
        """The view that repeats its elements to fill `shape`."""
        return self._method("broadcast_to", shape)

    def __getitem__(self, key: object) -> Tensor:
        # Programs take rows and runs for each of many vertices, so those have short cuts.
        shape = self.shape
        if type(key) is int and shape and -shape[0] <= key < shape[0]:
            return Tensor(self._stored, f"{self._text}[{key}]", shape[1:])
        keys = key if isinstance(key, tuple) else (key,)
        kept: Shape = ()
        text, dim = "", 0
        try:
            for item in keys:
                size = shape[dim]
                if type(item) is slice:
                    start, stop, step = item.indices(size)
                    if step != 1 or stop < start:
                        break
                    text, kept = f"{text}{start}:{stop},", (*kept, stop - start)
                elif type(item) in _INTEGERS and -size <= item < size:
                    text = f"{text}{item},"
                else:
                    break
                dim += 1
            else:
                if dim:
                    return Tensor(self._stored, f"{self._text}[{text[:-1]}]", kept + shape[dim:])
        except (IndexError, TypeError, ValueError):
            pass
        return self._indexed(keys)

    def __setitem__(self, key: object, value: object) -> NoReturn:
        help = "add a step, with `Graph.copy` or `ops.fill`"
        raise refusal("unsupported", "a tensor cannot be assigned to", help)

    def _no_arithmetic(self, *_: object) -> NoReturn:
        help = 'add a step, as in `ops.map(a, b, expr="_1 + _2")` or `ops.matmul(a, b)`'
        raise refusal("unsupported", "tensors have no operators", help)

    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __neg__ = _no_arithmetic
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _no_arithmetic
    __lt__ = __le__ = __gt__ = __ge__ = _no_arithmetic

    def __eq__(self, other: object) -> bool:
        # With a number it would be taken for a condition, as in NumPy.
        if isinstance(other, int | float | np.generic | np.ndarray):
            self._no_arithmetic()
        return self is other

    __hash__ = object.__hash__

    def __len__(self) -> int:
        if not self.shape:
            raise refusal("bad-shape", f"`{self.name}` is a scalar, which has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> NoReturn:
        help = "branch on it with `Graph.if_` or `Graph.repeat_while`"
        raise refusal("bad-type", f"`{self.name}` has no value until the graph runs", help)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        help = "ask for them with `Graph.output` or `Engine.read`"
        raise refusal("bad-type", f"`{self.name}` has no values until the graph runs", help)

    def __repr__(self) -> str:
        name = self.name if len(self.name) <= 60 else f"{self.name[:60]}…"
        return f"<ipusim.Tensor {name}: {self.dtype} {list(self.shape)}>"

    def _is_whole(self) -> bool:
        return self._text in (self._stored.name, f"'{self._stored.name}'")

    def _text_in(self, graph: Graph | None) -> str:
        if self._stored.graph is not graph:
            raise refusal("bad-value", f"{self!r} is a tensor of another graph")
        return self.name

    def _method(self, name: str, given: Sequence[Any]) -> Tensor:
        if len(given) == 1 and np.ndim(given[0]) == 1:
            given = given[0]
        suffix = f".{name}({', '.join(str(whole_number(size)) for size in given)})"
        known = self.graph._shapes
        if (shape := known.get((self.shape, suffix))) is None:
            shape = known[self.shape, suffix] = self.graph.view(self._text + suffix).shape
        return Tensor(self._stored, self._text + suffix, shape)

    def _indexed(self, keys: tuple[Any, ...]) -> Tensor:
        items = [_subscript(key) for key in keys]
        taken = [_dims_taken(item) for item in items]
        if sum(taken) > self.ndim:
            raise refusal("bad-shape", f"{sum(taken)} indices are too many for {self!r}")
        if sum(item is ... for item in items) > 1:
            raise refusal("bad-value", "an index has more than one `...`")

        texts: list[str] = []
        shape: list[int] = []
        dim, is_known = 0, True
        for item, count in zip(items, taken, strict=True):
            if item is ...:
                count = self.ndim - sum(taken)
                texts.append("...")
                shape += self.shape[dim : dim + count]
            elif item is None:
                texts.append("None")
                shape.append(1)
            elif isinstance(item, slice):
                picked = range(self.shape[dim])[item]
                texts.append(_slice_text(picked))
                shape.append(len(picked))
            elif isinstance(item, int):
                texts.append(str(item))
                is_known &= -self.shape[dim] <= item < self.shape[dim]
            else:
                texts.append(_list_text(item))
                is_known = False
            dim += count
        text = f"{self._text}[{', '.join(texts)}]" if texts else self._text
        # The simulator finds the shape that lists give, and words the error for a bad index.
        found = (*shape, *self.shape[dim:]) if is_known else self.graph.view(text).shape
        return Tensor(self._stored, text, found)


def concat(tensors: Iterable[Tensor], dim: SupportsIndex = 0) -> Tensor:
    """The view that joins `tensors` along `dim`."""
    if not isinstance(tensors, Iterable):
        raise expected("a list of tensors", tensors)
    parts = list(tensors)
    if not parts:
        raise refusal("bad-value", "there is nothing to join")
    for part in parts:
        as_tensor(part)._text_in(parts[0].graph)
    texts = ", ".join(part._text for part in parts)
    return parts[0].graph.view(f"concat([{texts}], {whole_number(dim)})")


def as_tensor(value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise expected("a tensor", value)
    return value


def whole_number(value: Any) -> int:  # noqa: ANN401
    try:
        return operator.index(value)
    except TypeError:
        raise expected("a whole number", value) from None


def _subscript(key: Any) -> Any:  # noqa: ANN401
    """None, `...`, an int, a slice of ints, or an array of integers or booleans."""
    if key is None or key is ... or type(key) is int:
        return key
    if isinstance(key, slice):
        parts = [x if x is None else whole_number(x) for x in (key.start, key.stop, key.step)]
        if parts[2] == 0:
            raise refusal("bad-value", "a slice has a step of 0")
        return slice(*parts)
    if isinstance(key, Tensor):
        raise refusal("bad-type", "a tensor cannot be an index of a view", "use `ops.gather`")
    try:
        array = np.asarray(key)
    except ValueError:
        raise refusal("bad-value", "the rows of an index differ in length") from None
    if array.ndim == 0 and array.dtype.kind in "iu":
        return int(array)
    if array.ndim == 0 or (array.dtype.kind not in "iub" and array.size):
        raise expected("an integer, a slice, or a list of integers or booleans", key)
    return array


def _dims_taken(item: object) -> int:
    if isinstance(item, np.ndarray) and item.dtype == bool:
        return int(item.ndim)
    return 0 if item is None or item is ... else 1


def _slice_text(picked: range) -> str:
    """A file refuses a slice past the end, which NumPy cuts short."""
    if len(picked) <= 1:
        return f"{picked[0]}:{picked[0] + 1}" if picked else "0:0"
    stop = picked[-1] + (1 if picked.step > 0 else -1)
    return f"{picked.start}:{'' if stop < 0 else stop}" + f":{picked.step}" * (picked.step != 1)


def _list_text(array: np.ndarray[Any, Any]) -> str:
    if array.size == 0:
        empty = np.zeros((0,) * array.ndim, int) if array.dtype == bool else array
        return f"[].reshape{empty.shape}" if array.ndim > 1 else "[]"
    return str(array.tolist()).lower()
