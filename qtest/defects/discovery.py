"""Finds the defect records, which stand at the top level of the modules of `kernels` and `passes`."""

import pkgutil
from functools import cache
from importlib import import_module

from qtest.defects.record import Defect


@cache
def catalog(area: str | None = None) -> tuple[Defect, ...]:
    """The defects of one area, "kernels" or "passes", or of both."""
    found: dict[str, Defect] = {}
    for name in _modules(area) if area else _modules("kernels") + _modules("passes"):
        for value in vars(import_module(name)).values():
            if isinstance(value, Defect) and found.setdefault(value.id, value) is not value:
                raise ValueError(f"two defects have the id {value.id}; one is in {name}")
    return tuple(found.values())


def _modules(area: str) -> list[str]:
    package = import_module(f"qtest.defects.{area}")
    return [module.name for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")]
