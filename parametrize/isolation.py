"""Gives each case its own copy of mutable arguments, so that no case sees what another did to them."""

import copy
import gc
import sys
from collections.abc import Collection
from typing import Any

from qtest.parametrization.template import Arguments


def isolated(arguments: Arguments, shared: Collection[str] = ()) -> Arguments:
    """Copies containers, arrays, tensors, modules and other values that are compared by content.

    Anything else is told apart by identity (sentinels, functions, classes), so a copy would not equal
    it. It is passed as it is, also from inside a container, and so are the arguments named in ``shared``.
    """
    own = {name: value for name, value in arguments.items() if name not in shared}
    memo = _left_alone(list(own.values()))
    return arguments | {name: _copy(value, memo) for name, value in own.items()}


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    try:
        return copy.deepcopy(value, memo)
    except Exception:  # Each kind of value refuses in its own way: a dict's view, a tensor inside a graph.
        return value


def _left_alone(stack: list[Any]) -> dict[int, Any]:
    """The objects in or under ``stack`` that are not to be copied, in the form of a ``deepcopy`` memo."""
    torch = sys.modules.get("torch")
    copied_whole = (torch.Tensor, torch.nn.Module) if torch else ()
    memo, seen = {}, set()
    while stack:
        value = stack.pop()
        if id(value) in seen or isinstance(value, copied_whole):
            continue
        seen.add(id(value))
        if isinstance(value, tuple) or (type(value).__hash__ is None and not _has_special_layout(value)):
            stack.extend(gc.get_referents(value))
        else:
            memo[id(value)] = value
    return memo


def _has_special_layout(value: Any) -> bool:
    """NumPy's copy of a strided or read-only array is neither, which may be what the case is about."""
    numpy = sys.modules.get("numpy")
    is_array = numpy is not None and isinstance(value, numpy.ndarray)
    return is_array and not (value.flags.forc and value.flags.writeable)
