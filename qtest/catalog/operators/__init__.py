"""The operator records. Each module here is one family, and lists its records in ``OPERATORS``."""

import pkgutil
from importlib import import_module

from qtest.operators.record import Operator


def families() -> dict[str, list[Operator]]:
    """The records by module name."""
    names = [found.name for found in pkgutil.iter_modules(__path__) if not found.ispkg]
    modules = {name: import_module(f"{__name__}.{name}") for name in names}
    return {name: list(module.OPERATORS) for name, module in modules.items()}


def all_operators() -> list[Operator]:
    return [operator for family in families().values() for operator in family]
