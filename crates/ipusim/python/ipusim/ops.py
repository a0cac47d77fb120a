"""Every op and simple step, as a function that adds it to the graph of its tensors.

Operands come in order, and keys by name. The result is a new tensor, unless `out=` gives one to
write in place. The functions are made from the simulator's own registry, which `ipusim ops` lists.
"""

import difflib as _difflib
from typing import Any as _Any

from . import _errors, _registry


class _NoSuchOp(_errors.Error, AttributeError):
    pass


def __getattr__(name: str) -> _Any:  # noqa: ANN401
    if name == "__all__":
        return __dir__()
    if name.startswith("_"):
        raise AttributeError(f"module 'ipusim.ops' has no attribute {name!r}")
    known = _registry.registry()
    if name not in known:
        guess = "".join(
            f"; did you mean `{x}`?" for x in _difflib.get_close_matches(name, known, 1)
        )
        help = "element-wise arithmetic is `map`, and control steps are methods of `Graph`"
        error = _errors.refusal("unknown-name", f"unknown op `{name}`{guess}", help)
        raise _NoSuchOp(str(error), error.diagnostics)
    return globals().setdefault(name, _registry.function(known[name]))


def __dir__() -> list[str]:
    return [*_registry.registry()]
