"""The `with` blocks that collect steps for loops, branches and programs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Self, SupportsIndex

from ._errors import refusal

if TYPE_CHECKING:
    from ._graph import Graph


class Body:
    """A list of steps that the simulator keeps under a number."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.reference = {"block": number}
        # The `else` of its last step, if that is an `if` that has none yet.
        self.open_else: Body | None = None
        self.takes_steps = True


class Block:
    """Collects the steps that are added inside a `with`.

    They join the graph when it ends. If it ends in an exception, the graph is as it was before.
    """

    def __init__(self, graph: Graph, body: Body, finish: Callable[[], object]) -> None:
        self._graph = graph
        self._body = body
        self._finish: Callable[[], object] | None = finish
        self._start = 0

    def __enter__(self) -> Self:
        if self._finish is None or self._body in self._graph._open:
            raise refusal("bad-value", "a block can be entered only once")
        self._graph._open.append(self._body)
        self._start = len(self._graph._session.journal)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        finish, self._finish = self._finish, None
        self._graph._open.remove(self._body)
        if failure is None and finish:
            finish()
        elif failure:
            self._graph._go_back(self._start)


class Switch(Block):
    """What `Graph.switch` gives: it holds the cases, and no steps of its own."""

    def __init__(self, graph: Graph, keys: Mapping[str, object]) -> None:
        self._cases: list[dict[str, object]] = []
        self._default = graph._new_body()
        self._step = {"op": "switch", **keys, "cases": self._cases}
        self._step["default"] = self._default.reference
        graph._try(self._step)
        body = graph._new_body()
        body.takes_steps = False
        super().__init__(graph, body, lambda: graph._add(self._step))

    def case(self, value: SupportsIndex) -> Block:
        """The steps that run if the switch is on `value`."""
        body = self._inner_body()
        case: dict[str, object] = {"value": value, "body": body.reference}
        rivals = [known for known in self._cases if known["value"] == value]
        self._graph._try(self._step | {"cases": [*rivals, case]})
        return Block(self._graph, body, lambda: self._cases.append(case))

    def default(self) -> Block:
        """The steps that run for any other value."""
        return self._graph._block_for(self._default, self._inner_body())

    def _inner_body(self) -> Body:
        if self._graph._open[-1] is not self._body:
            raise refusal("bad-value", "a case must be directly inside the `with` of its switch")
        return self._graph._new_body()
