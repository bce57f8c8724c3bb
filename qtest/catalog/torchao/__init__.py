"""The records of torchao and of the aten kernels beneath it.

Each module here is one family, and lists its records in ``OPERATORS``. None imports torchao: the calls do.
"""

import pkgutil
from importlib import import_module

from qtest.operators.record import Operator


def all_operators() -> list[Operator]:
    names = [found.name for found in pkgutil.iter_modules(__path__) if not found.ispkg]
    return [operator for name in names for operator in import_module(f"{__name__}.{name}").OPERATORS]
