"""The ops as the simulator lists them: their functions, docstrings and type stubs."""

from __future__ import annotations

import functools
import inspect
import keyword
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._errors import Json, expected, refusal
from ._graph import Graph
from ._process import Process
from ._tensor import Tensor

_NEW = "view or new name"
_TYPES = {
    "boolean": "bool",
    "integer": "SupportsIndex",
    "count": "SupportsIndex",
    "number": "SupportsFloat",
    "text": "str",
    "type": "DTypeLike",
    "view": "Tensor",
    _NEW: "Tensor | str",
    "number or f32 scalar": "SupportsFloat | Tensor",
    "integer or view": "SupportsIndex | Tensor",
    "table": "Mapping[str, object]",
}
_LIST = re.compile(r"list of (?:(\d+) × )?(.*)")
_COMMON_KEYS = [
    ("name", "str", "Labels its rows in every result."),
    ("scope", "Mapping[str, object]", "Where it works: `ipu`, or a pair for `ipus` or `tiles`."),
    ("graph", "Graph", "The graph to add to, if no tensor says which."),
]
_STUB_HEAD = '''\
"""Every op and simple step. `cargo xtask stubs` writes this file from the registry."""

from collections.abc import Mapping, Sequence
from typing import Literal, SupportsFloat, SupportsIndex

from numpy.typing import DTypeLike

from . import Graph, Tensor
'''


@functools.cache
def registry() -> dict[str, Json]:
    """Steps that hold other steps, or name them, are methods of `Graph`."""
    described = Process().ask(b"ops {}\n").body["ops"]
    held = {"body", "then", "cases", "compute_set", "program"}
    return {op["name"]: op for op in described if not held & {key["name"] for key in op["keys"]}}


def function(op: Json) -> Callable[..., Any]:
    signature = _signature(op)
    most = sum(x.kind is x.POSITIONAL_ONLY for x in signature.parameters.values())
    takes_any = any(x.kind is x.VAR_POSITIONAL for x in signature.parameters.values())

    def add(*operands: Tensor, graph: Graph | None = None, **keys: object) -> Any:  # noqa: ANN401
        if len(operands) > most and not takes_any:
            message = f"`{op['name']}` takes {most} operand{'s' * (most != 1)}, not {len(operands)}"
            raise refusal("bad-value", message, "keys are given by name")
        if graph is None:
            graph = next((tensor.graph for tensor in _tensors([operands, keys])), None)
        if graph is None and operands:
            raise expected("a tensor", operands[0])
        if graph is None:
            message = f"no tensor says which graph `{op['name']}` is for"
            raise refusal("bad-value", message, "give it `graph=`")
        if not isinstance(graph, Graph):
            raise expected("a graph", graph)
        return graph.step(op["name"], *operands, **keys)

    add.__name__ = add.__qualname__ = op["name"]
    add.__module__, add.__doc__ = "ipusim.ops", _docstring(op)
    add.__dict__["__signature__"] = signature
    return add


def stubs() -> str:
    """The text of ops.pyi."""
    parts = [_STUB_HEAD]
    for name, op in registry().items():
        signature = _signature(op)
        listed, kinds = [], [x.kind for x in signature.parameters.values()]
        for x in signature.parameters.values():
            star = "*" * (x.kind is x.VAR_POSITIONAL)
            listed.append(f"{star}{x.name}: {x.annotation}" + " = None" * (x.default is None))
        if count := kinds.count(inspect.Parameter.POSITIONAL_ONLY):
            listed.insert(count, "/")
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            listed.insert(count + bool(count), "*")
        parameters = "".join(f"    {parameter},\n" for parameter in listed)
        doc = textwrap.indent(f'r"""{_docstring(op)}\n"""', "    ")
        parts.append(f"def {name}(\n{parameters}) -> {signature.return_annotation}:\n{doc}\n")
    return "\n".join(parts)


def _tensors(value: object, depth: int = 0) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | Mapping) and depth < 8:
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item, depth + 1)


def _spelt(key: Json) -> str:
    return str(key["name"]) + "_" * keyword.iskeyword(key["name"])


def _annotation(form: str) -> str:
    if listed := _LIST.fullmatch(form):
        item = _annotation(listed[2])
        return f"Sequence[{item}]" + f" | {item}" * (listed[1] is None)
    if " | " in form:
        return f"Literal[{', '.join(f'{chr(34)}{word}{chr(34)}' for word in form.split(' | '))}]"
    return _TYPES.get(form, "object")


def _signature(op: Json) -> inspect.Signature:
    new = inspect.Parameter
    operands, named, result = [], [], "None"
    for key in op["keys"]:
        listed = _LIST.fullmatch(key["form"])
        count, form = (listed[1], listed[2]) if listed else ("1", key["form"])
        if form == _NEW or any(inner["form"] == _NEW for inner in key.get("keys", [])):
            results = ", ".join(["Tensor"] * int(count)) if count else "Tensor, ..."
            result = f"tuple[{results}]" if listed else "Tensor"
        if key["name"] == "in" and count:
            names = [f"in{place + 1}" for place in range(int(count))] if listed else ["in_"]
            operands = [new(name, new.POSITIONAL_ONLY, annotation="Tensor") for name in names]
        elif key["name"] == "in":
            operands = [new("in_", new.VAR_POSITIONAL, annotation="Tensor")]
        else:
            is_needed = key["required"] and form != _NEW
            named.append((_spelt(key), _annotation(key["form"]), is_needed))
    own = {name for name, *_ in named}
    named += [(name, kind, False) for name, kind, _ in _COMMON_KEYS if name not in own]
    keys = [
        new(name, new.KEYWORD_ONLY, annotation=kind)
        if is_needed
        else new(name, new.KEYWORD_ONLY, annotation=f"{kind} | None", default=None)
        for name, kind, is_needed in named
    ]
    return inspect.Signature([*operands, *keys], return_annotation=result)


def _docstring(op: Json) -> str:
    def described(name: str, doc: str, indent: int) -> str:
        first, rest = " " * indent, " " * (indent + 4)
        return textwrap.fill(f"{name}: {doc}", 92, initial_indent=first, subsequent_indent=rest)

    def entries(keys: list[Json], indent: int) -> Iterator[str]:
        for key in keys:
            yield described(_spelt(key), key["doc"], indent)
            yield from entries(key.get("keys", []), indent + 4)

    common = [described(name, doc, 4) for name, _, doc in _COMMON_KEYS]
    return "\n".join([textwrap.fill(op["doc"], 92), "", "Args:", *entries(op["keys"], 4), *common])
