"""A graph that is built call by call. Each call is a piece of a graph file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._compute_set import ComputeSet
from ._control import Block, Body, Switch
from ._errors import Json, caller, expected, refusal
from ._messages import Path, absolute, array_message, as_array, message, without_underscores
from ._tensor import Shape, Sizes, Tensor, as_tensor
from ._workload import Workload

# As in a graph file, or an array.
Init = ArrayLike | Mapping[str, object]
Map = ArrayLike | Tensor | Mapping[str, object] | Sequence[Mapping[str, object]]


class Graph(Workload):
    """Tensors, compute sets and a program, for one machine.

    `machine` is a built-in one or a machine file, and `set` changes its keys. `codelets` are your
    own: .rs files, .cpp files, folders or crates. The other `settings` are the command's flags,
    such as `codelet_timeout=5`, `threads=1` and `seed=1`.

    A call that raises `Error` leaves the graph as it was.

    `machine` is then a dict of every key, and `num_tiles` are the tiles of one replica.
    """

    def __init__(
        self,
        machine: Path | None = None,
        *,
        set: Mapping[str, object] | None = None,
        codelets: Iterable[Path] | Path = (),
        replicas: int | None = None,
        **settings: object,
    ) -> None:
        settings |= {"machine": machine, "set": set, "codelets": codelets}
        opened = self._start(os.path.basename(caller()[0]), settings, replicas=replicas)
        self.machine: Json = opened["machine"]
        self.num_tiles: int = opened["num_tiles"]
        self.replicas = replicas
        self._max_nesting: int = opened["max_nesting"]
        self._open = [Body(0)]
        self._bodies = 1
        # The shape that a method gave to a view of some shape.
        self._shapes: dict[tuple[Shape, str], Shape] = {}
        # The tensors whose parts have been placed, and so can be again.
        self._placed: dict[str, bool] = {}

    def _as_graph(self) -> Graph:
        return self

    def __repr__(self) -> str:
        return f"<ipusim.Graph on {self.machine['name']}: {self.num_tiles} tiles>"

    def tensor(
        self,
        name: str,
        type: DTypeLike,
        shape: Sizes,
        *,
        map: Map | None = None,
        init: Init | None = None,
        constant: bool | None = None,
        **keys: object,
    ) -> Tensor:
        """Adds a tensor of a `type` such as "f32" or `numpy.float32`.

        `map` is "linear", a tile, an array with a tile for each element or row, a tensor to be
        like, or a dict as in a graph file. Without one the first op to use the tensor chooses.
        `init` is a number, "iota", an array, or a dict such as `{"normal": [0, 1]}`. `constant`
        forbids writes.
        """
        arrays: list[bytes] = []
        keys |= {"type": type, "shape": shape, "constant": constant}
        keys["map"] = _mapping(map, name, arrays)
        keys["init"] = _init(init, name, arrays)
        answer = self._session.add(message("tensor", {_name(name): keys}, self), b"".join(arrays))
        return Tensor._described(self, answer.body)

    def remote_buffer(
        self,
        name: str,
        type: DTypeLike,
        shape: Sizes,
        *,
        rows: SupportsIndex = 1,
        init: Init | None = None,
        **keys: object,
    ) -> str:
        """Adds `rows` of `shape` off the chips, for `ops.remote_load` and `ops.remote_store`.

        `init` is as for a tensor with a leading dimension of rows. It gives the buffer's name.
        """
        arrays: list[bytes] = []
        keys |= {"type": type, "shape": shape, "rows": rows, "init": _init(init, name, arrays)}
        self._session.add(message("remote_buffer", {_name(name): keys}, self), b"".join(arrays))
        return name

    def view(self, text: str) -> Tensor:
        """The tensor of this name, or a view as a graph file writes it."""
        return Tensor._described(self, self._session.get(message("view", text)).body)

    def place(self, tensor: Tensor, tiles: Map) -> None:
        """Puts a tensor or a view on one tile, or by an array with a tile for each element or row.

        It holds for the whole program, wherever it is called, and the last call to name an
        element wins. A whole tensor takes any `map` of `Graph.tensor`.
        """
        text = as_tensor(tensor)._text_in(self)
        name = tensor._stored.name
        if name is None:
            raise refusal("unsupported", "a view that joins tensors cannot be placed as one")
        if tiles is None:
            raise expected("a tile or an array of tiles", tiles)
        if tensor._is_whole():
            arrays: list[bytes] = []
            mapping = _mapping(tiles, name, arrays)
            self._placed.pop(name, None)
            self._session.add(message("map", {name: mapping}, self), b"".join(arrays))
        elif name in self._placed and type(tiles) is int and 0 <= tiles < self.num_tiles:
            self._session.tell(message("+map", {name: {"view": text, "tile": tiles}}), caller())
        else:
            self._session.add(message("map", {name: _entries(tensor, tiles)}))
            self._placed[name] = True

    def init(self, tensor: Tensor, values: Init) -> None:
        """Gives a whole tensor its values at the start, in any form that `Graph.tensor` takes."""
        name = as_tensor(tensor)._text_in(self)
        if not tensor._is_whole():
            raise refusal("bad-value", "only a whole tensor can have initial values, not a view")
        arrays: list[bytes] = []
        init = _init(values, name, arrays)
        self._session.add(message("init", {name: init}, self), b"".join(arrays))

    def compute_set(self, name: str) -> ComputeSet:
        """Adds an empty compute set. Its vertices may come before or after `execute`."""
        self._session.add(message("compute_set", {_name(name): []}))
        return ComputeSet(self, name)

    def output(self, name: str, tensor: Tensor) -> None:
        """Asks for the values that `tensor` has at the end of a run, as `report[name]`."""
        self._session.add(message("output", {"name": _name(name), "view": tensor}, self))

    def save(self, path: Path) -> None:
        """Writes a .json or .toml graph file with the same cycles. Arrays go in PATH.arrays/."""
        self._session.get(message("save", absolute(path)))

    def step(self, op: str, /, *operands: Tensor | str, **keys: object) -> Any:  # noqa: ANN401
        """Adds the step `op`, as the function of that name in `ipusim.ops` does."""
        step = {key: _tables(value) for key, value in without_underscores(keys).items()}
        if operands:
            if "in" in step:
                raise refusal("bad-value", "the operands are given twice")
            is_list = len(operands) == 1 and isinstance(operands[0], list | tuple)
            step["in"] = operands[0] if is_list else operands
        if isinstance(keys.get("init"), np.ndarray | list):
            step["init"] = {"values": keys["init"]}
        answer = self._add({"op": op} | step)
        if "result" in answer:
            return Tensor._described(self, answer["result"])
        return tuple(Tensor._described(self, x) for x in answer["results"]) or None

    def execute(self, compute_set: ComputeSet, *, name: str | None = None, **keys: object) -> None:
        """Runs a compute set, with the moves that its fields need."""
        if not isinstance(compute_set, ComputeSet):
            raise expected("a compute set", compute_set)
        if compute_set.graph is not self:
            raise refusal("bad-value", f"{compute_set!r} is a compute set of another graph")
        self.step("execute", compute_set=compute_set.name, name=name, **keys)

    def copy(self, source: Tensor, out: Tensor | str | None = None, **keys: object) -> Tensor:
        """Copies elements in row-major order, by default to a new tensor."""
        return as_tensor(self.step("copy", source, out=out, **keys))

    def call(self, program: str, **keys: object) -> None:
        """Runs a program of `Graph.program`, which is built once however often it is called."""
        self.step("call", program=program, **keys)

    def stream_in(self, out: Tensor, stream: str | None = None, **keys: object) -> None:
        """Copies from the host. The stream is by default named after the tensor.

        Its data is the input of that name, or `init=`, or comes from `Engine.connect_in`.
        """
        self.step("stream_in", out=out, stream=stream, **keys)

    def stream_out(self, source: Tensor, stream: str | None = None, **keys: object) -> None:
        """Copies to the host: to `report["stream_NAME"]`, or to `Engine.connect_out`."""
        self.step("stream_out", source, stream=stream, **keys)

    def write_undef(self, out: Tensor, **keys: object) -> None:
        """Says that the values of `out` are dead from here on."""
        self.step("write_undef", out=out, **keys)

    def print(self, source: Tensor, **keys: object) -> None:
        """Shows the values of `source` on standard error, each time that the step runs."""
        self.step("print", source, **keys)

    def repeat(self, times: SupportsIndex, **keys: object) -> Block:
        """`with g.repeat(10):` runs the steps inside so many times."""
        return self._control({"op": "repeat", "times": times, **keys}, "body")

    def repeat_while(
        self,
        cond: Tensor,
        *,
        max_rounds: int | None = None,
        expect: int | None = None,
        **keys: object,
    ) -> Block:
        """Runs the steps inside while the scalar `cond` is not zero, which is tested first.

        An estimate takes it to run `expect` times. More than `max_rounds` is an error.
        """
        keys |= {"cond": cond, "max_rounds": max_rounds, "expect": expect}
        return self._control({"op": "while", **keys}, "body")

    def if_(self, cond: Tensor, *, expect: bool | None = None, **keys: object) -> Block:
        """Runs the steps inside if the scalar `cond` is not zero. An estimate follows `expect`."""
        then, otherwise = self._new_body(), self._new_body()
        step = {"op": "if", "cond": cond, "expect": expect, **keys}
        step |= {"then": then.reference, "else": otherwise.reference}
        self._try(step)

        def finish() -> None:
            self._add(step)
            self._open[-1].open_else = otherwise

        return Block(self, then, finish)

    def else_(self) -> Block:
        """Directly after the block of an `if_`: the steps that run if its `cond` is zero."""
        outer = self._open[-1]
        if outer.open_else is None:
            raise refusal("bad-value", "`else_` must come directly after the block of an `if_`")
        otherwise, body = outer.open_else, self._new_body()

        def finish() -> None:
            self._splice(body, otherwise)
            outer.open_else = None

        return Block(self, body, finish)

    def switch(self, on: Tensor, *, expect: int | None = None, **keys: object) -> Switch:
        """`with g.switch(on) as s:` holds blocks `with s.case(1):` and `with s.default():`.

        An estimate takes the integer scalar `on` to be `expect`.
        """
        return Switch(self, {"on": on, "expect": expect, **keys})

    def program(self, name: str) -> Block:
        """Makes the steps inside a program, for `Engine.run` or for `Graph.call`.

        Steps outside any such block are the program "main".
        """
        body = self._new_body()
        if name == "main":
            return self._block_for(self._open[0], body)
        self._session.get(message("program", {_name(name): []}))
        piece = message("program", {_name(name): body.reference})
        return Block(self, body, lambda: self._session.add(piece))

    def _go_back(self, pieces: int) -> None:
        """Forgets all that was added after so many pieces."""
        self._session.go_back(pieces)
        self._placed.clear()

    def _new_body(self) -> Body:
        self._bodies += 1
        return Body(self._bodies - 1)

    def _control(self, step: dict[str, object], key: str) -> Block:
        body = self._new_body()
        step[key] = body.reference
        self._try(step)
        return Block(self, body, lambda: self._add(step))

    def _block_for(self, target: Body, body: Body) -> Block:
        return Block(self, body, lambda: self._splice(body, target))

    def _splice(self, body: Body, target: Body) -> None:
        self._session.add(message("step", {"block": target.number, "step": body.reference}))

    def _try(self, step: Mapping[str, object]) -> None:
        if sum(body.takes_steps for body in self._open) > self._max_nesting:
            raise refusal("limit", f"blocks are nested more than {self._max_nesting} deep")
        self._session.get(message("step", {"step": step}, self))

    def _add(self, step: Mapping[str, object]) -> Json:
        body = self._open[-1]
        if not body.takes_steps:
            raise refusal("bad-value", "a step in a switch must be in a `case` or in `default`")
        piece = message("step", {"block": body.number, "step": step}, self)
        answer = self._session.add(piece)
        body.open_else = None
        return answer.body


def _name(name: object) -> str:
    if not isinstance(name, str):
        raise expected("a name", name)
    return name


def _tables(value: object) -> object:
    """Lets the dicts in a list, such as the `reductions` of `reduce_many`, say `in_`."""
    if isinstance(value, list | tuple):
        return [without_underscores(x) if isinstance(x, Mapping) else x for x in value]
    return value


def _attach(values: Any, label: str, arrays: list[bytes]) -> object:  # noqa: ANN401
    arrays.append(array_message(values, label))
    return {"file": len(arrays) - 1}


def _init(init: object, name: str, arrays: list[bytes]) -> object:
    if init is None or isinstance(init, str | int | float | np.generic):
        return init
    if isinstance(init, Mapping):
        return _with_path(init)
    return _attach(init, f"the array for `{name}`", arrays)


def _mapping(tiles: object, name: str, arrays: list[bytes]) -> object:
    if isinstance(tiles, int | np.integer):
        return {"tile": tiles}
    if isinstance(tiles, Tensor):
        return {"like": tiles}
    if isinstance(tiles, Mapping):
        return _with_path(tiles)
    has_entries = isinstance(tiles, list | tuple) and any(isinstance(x, Mapping) for x in tiles)
    if tiles is None or isinstance(tiles, str) or has_entries:
        return tiles
    return _attach(tiles, f"the array of tiles for `{name}`", arrays)


def _with_path(table: Mapping[str, object]) -> Mapping[str, object]:
    return {**table, "file": absolute(table["file"])} if "file" in table else table


def _entries(view: Tensor, given: Any) -> list[Json]:  # noqa: ANN401
    """An entry of a mapping for each run of elements that share a tile."""
    tiles = as_array(given, "the array of tiles")
    if tiles.dtype.kind not in "iu" and tiles.size:
        raise refusal("bad-type", f"tiles are whole numbers, not `{tiles.dtype}`")
    if not tiles.ndim:
        return [{"view": view._text, "tile": tiles}]
    if tiles.shape not in (view.shape[: tiles.ndim], (view.size,)):
        message = f"tiles of shape {list(tiles.shape)} do not fit {view!r}"
        raise refusal("bad-shape", message, "give a tile for each element, or for each row")
    flat, each = tiles.ravel(), view.size // max(tiles.size, 1)
    cuts = [0, *(np.flatnonzero(flat[1:] != flat[:-1]) + 1).tolist(), flat.size]
    return [
        {"view": f"{view._text}.flatten()[{start * each}:{stop * each}]", "tile": flat[start]}
        for start, stop in zip(cuts, cuts[1:], strict=False)
        if start < stop
    ]
