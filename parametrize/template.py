"""A template is a test function with parametrizers on it. Each parametrizer adds one axis of cases."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar, cast

from qtest.parametrization.errors import ParametrizeError
from qtest.parametrization.wrapping import Decorator, Test, wrap

T = TypeVar("T")
Arguments = dict[str, Any]

# Kept in the function's __dict__, which functools.wraps carries through other people's decorators.
PARAMETRIZERS = "__qtest_parametrizers__"


class Row(NamedTuple):
    """One step along an axis: its arguments, and its decorators given all arguments of the case."""

    arguments: Arguments
    decorators: Callable[[Arguments], Iterable[Decorator]] = lambda arguments: ()
    # Arguments that each case gets as they are, rather than a copy.
    shared: Collection[str] = ()


class Axis(NamedTuple):
    """Every name is known at once. A row is made only when a case that lies on it is wanted."""

    names: Sequence[str]
    row: Callable[[int], Row]

    @classmethod
    def of(cls, named_rows: Iterable[tuple[str, Row]]) -> Self:
        pairs = list(named_rows)
        return cls([name for name, _ in pairs], lambda index: pairs[index][1])


@dataclass(frozen=True)
class Site:
    """Where a template is being expanded. ``owner`` is None for a function in a module."""

    owner: type | None
    name: str
    function: Test
    device_type: str | None = None

    def error(self, cause: str) -> ParametrizeError:
        prefix = f"{self.owner.__name__}." if self.owner else ""
        return ParametrizeError(f"{prefix}{self.name}: {cause}")


class Parametrizer(ABC):
    """A decorator that adds an axis. It never changes the function, which other tests may share."""

    @abstractmethod
    def axis(self, site: Site) -> Axis:
        """The rows for one template. Raises ``site.error`` rather than give none."""

    def __call__(self, test: T) -> T:
        if isinstance(test, staticmethod | classmethod):
            return cast(T, type(test)(self(test.__func__)))
        if inspect.isclass(test) or not callable(test):
            name = getattr(test, "__name__", test)
            raise ParametrizeError(f"{name}: {type(self).__name__} decorates test functions and methods only")
        template = wrap(test, lambda args, kwargs: _refuse_to_run_unexpanded(template, args, kwargs))
        setattr(template, PARAMETRIZERS, (self, *parametrizers(test)))
        return cast(T, template)


def parametrizers(test: object) -> tuple[Parametrizer, ...]:
    """The parametrizers on a function or method, top first. Empty for anything else."""
    if isinstance(test, staticmethod | classmethod):
        test = test.__func__
    # Not getattr: mocks and lazy proxies in a test module answer to every name.
    found: tuple[Parametrizer, ...] = (
        inspect.getattr_static(test, PARAMETRIZERS, ()) if callable(test) else ()
    )
    return found


def _refuse_to_run_unexpanded(template: Test, args: tuple[Any, ...], kwargs: Arguments) -> None:
    """A template that a runner takes for a test could pass once, on its default arguments."""
    instance = args[0] if args else None
    pytest_test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition("::")[2].removesuffix(" (call)")
    running = getattr(instance, "_testMethodName", pytest_test)
    called_bare = len(args) <= 1 and not kwargs and running == getattr(template, "__name__", None)
    if not (called_bare or parametrizers(inspect.getattr_static(instance, running, None))):
        return
    if outcome := getattr(instance, "_outcome", None):
        outcome.expecting_failure = False  # Or unittest.expectedFailure would excuse this error.
    raise ParametrizeError(
        f"{running} is parametrized but was never instantiated. Pass its class to "
        "instantiate_parametrized_tests (or the device or backend form), and check that each "
        "decorator above the parametrizers uses functools.wraps."
    )
