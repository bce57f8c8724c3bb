"""The operator records. Each module here is one family, and lists its records in ``OPERATORS``."""

import pkgutil
from importlib import import_module

from qtest.operators.record import Operator


def families() -> dict[str, list[Operator]]:
    """The records by module name. A module without ``OPERATORS`` holds what several families share."""
    modules = {
        found.name: import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    }
    return {name: list(module.OPERATORS) for name, module in modules.items() if hasattr(module, "OPERATORS")}
