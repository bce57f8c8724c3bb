"""The suffix that torch gives to a value, worked out a column at a time because lists can be long."""

import sys
from collections.abc import Sequence
from typing import Any


def default_names(arguments: Sequence[str], columns: Sequence[Sequence[Any]]) -> list[str]:
    """One suffix for each row, from one column of values for each argument."""
    named = [_column_names(argument, column) for argument, column in zip(arguments, columns, strict=True)]
    return named[0] if len(named) == 1 else list(map("_".join, zip(*named, strict=True)))


def dtype_name(value: object) -> str | None:
    """``int8`` for ``torch.int8``, and None for what is not a torch dtype."""
    return str(value).removeprefix("torch.") if isinstance(value, _torch_class("dtype")) else None


def _column_names(argument: str, values: Sequence[Any]) -> list[str]:
    kinds = set(map(type, values))
    if all(issubclass(kind, int | float | str) for kind in kinds):
        return [f"{argument}_{value!s}".replace(".", "_") for value in values]
    if not any(map(_names_itself, kinds)):
        return [f"{argument}{position}" for position in range(len(values))]
    return [_value_name(argument, position, value) for position, value in enumerate(values)]


def _names_itself(kind: type) -> bool:
    return _is_op_record(kind) or issubclass(
        kind, (int, float, str, _torch_class("dtype"), _torch_class("device"))
    )


def _value_name(argument: str, position: int, value: Any) -> str:
    if isinstance(value, (int, float, str)):
        return f"{argument}_{value!s}".replace(".", "_")
    if isinstance(value, _torch_class("device")):
        return str(value)
    if _is_op_record(type(value)):
        return str(value.formatted_name)
    return dtype_name(value) or f"{argument}{position}"


def _is_op_record(kind: type) -> bool:
    return kind.__name__ in ("OpInfo", "ModuleInfo")


def _torch_class(name: str) -> Any:
    """A class of torch for ``isinstance``. Nothing is an instance of it until torch has been imported."""
    return getattr(sys.modules.get("torch"), name, ())
