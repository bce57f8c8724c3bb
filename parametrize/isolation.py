"""Gives each case its own copy of mutable arguments, so that no case sees what another did to them."""

import copy
import gc
import sys
from typing import Any

from parametrize.template import Arguments


def isolated(arguments: Arguments) -> Arguments:
    """Copies containers, arrays, tensors, modules and other values that are compared by content.

    Anything else is told apart by identity (sentinels, functions, op records), so a copy would not
    equal it. It is passed as it is, also from inside a container.
    """
    shared = _identities(arguments)
    return {name: _copy(value, shared) for name, value in arguments.items()}


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    try:
        return copy.deepcopy(value, memo)
    except (TypeError, RuntimeError, copy.Error):  # A view of a dict, a tensor inside an autograd graph.
        return value


def _identities(arguments: Arguments) -> dict[int, Any]:
    """The objects to leave alone, in the form of a ``deepcopy`` memo."""
    torch = sys.modules.get("torch")
    copied_whole = (torch.Tensor, torch.nn.Module) if torch else ()
    shared, seen, stack = {}, set(), list(arguments.values())
    while stack:
        value = stack.pop()
        if id(value) in seen or isinstance(value, copied_whole):
            continue
        seen.add(id(value))
        kind = type(value)
        if isinstance(value, tuple) or (kind.__hash__ is None and not hasattr(kind, "formatted_name")):
            stack.extend(gc.get_referents(value))
        else:
            shared[id(value)] = value
    return shared
