"""Finds the defect records. An installed distribution hands in each package of them as an entry point."""

import pkgutil
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points

from qtest.defects.record import Defect

ENTRY_POINTS = "qtest.defects"


@cache
def catalog(area: str | None = None) -> tuple[Defect, ...]:
    """The defects of one area, such as "kernels" or "passes", or of all."""
    found: dict[str, Defect] = {}
    for name in _modules(area):
        for value in vars(import_module(name)).values():
            if isinstance(value, Defect) and found.setdefault(value.id, value) is not value:
                raise ValueError(f"two defects have the id {value.id}; one is in {name}")
    return tuple(found.values())


def _modules(area: str | None) -> list[str]:
    packages = [each.load() for each in entry_points(group=ENTRY_POINTS) if area in (None, each.name)]
    if not packages:
        raise LookupError(f"no entry point in {ENTRY_POINTS} has {area or 'any'} defects: reinstall qtest")
    return [
        module.name
        for package in packages
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    ]
