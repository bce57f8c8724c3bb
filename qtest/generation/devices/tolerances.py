"""Decorators that loosen ``assertEqual`` for some dtypes of one test in a device class.

They leave the attributes that torch's own leave, so those serve too, as in the decorators of an ``OpInfo``.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from qtest.parametrization import ParametrizeError
from qtest.parametrization.naming import dtype_name
from qtest.parametrization.template import Arguments
from qtest.parametrization.wrapping import Decorator, Test, wrap


class tol(NamedTuple):
    atol: float
    rtol: float


def precisionOverride(d: Mapping[Any, float]) -> Decorator:
    """Sets ``self.precision``, the least ``atol``, for each of these dtypes."""
    return _leaving("precision_overrides", _checked("precisionOverride", d, int | float))


def toleranceOverride(d: Mapping[Any, tol]) -> Decorator:
    """Sets ``self.precision`` and ``self.rel_tol``. It goes before ``precisionOverride``."""
    return _leaving("tolerance_overrides", _checked("toleranceOverride", d, tuple))


def _checked(decorator: str, overrides: object, kind: Any) -> Mapping[Any, Any]:
    if isinstance(overrides, Mapping) and all(
        dtype_name(dtype) and isinstance(value, kind) for dtype, value in overrides.items()
    ):
        return overrides
    raise ParametrizeError(f"{decorator} wants a tolerance for each torch dtype, but got {overrides!r}")


def _leaving(attribute: str, overrides: Mapping[Any, Any]) -> Decorator:
    def decorate(test: Test) -> Test:
        marked = wrap(test)
        setattr(marked, attribute, overrides)
        return marked

    return decorate


@contextmanager
def overridden(instance: Any, arguments: Arguments) -> Iterator[None]:
    """Gives the test case the tolerances that its running test names for this dtype."""
    test = getattr(instance, instance._testMethodName, None)
    dtype = arguments.get("dtypes", arguments.get("dtype"))
    dtype = dtype if dtype_name(dtype) else None
    usual = instance.precision, instance.rel_tol
    precision = getattr(test, "precision_overrides", {}).get(dtype, instance.precision)
    tolerances = getattr(test, "tolerance_overrides", {})
    instance.precision, instance.rel_tol = tolerances.get(dtype, (precision, instance.rel_tol))
    try:
        yield
    finally:
        instance.precision, instance.rel_tol = usual
