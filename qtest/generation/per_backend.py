"""Makes each test of a class once for every backend."""

import functools
import inspect
import unittest
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar, overload

from qtest.generation import running
from qtest.generation.backends import REGISTRY, Backend
from qtest.generation.targets import EveryTest, Names, checked_choice
from qtest.parametrization import ParametrizeError
from qtest.parametrization.case import PLAIN, case_of
from qtest.parametrization.instantiate import instantiate, records
from qtest.parametrization.template import Arguments, Axis, Row, Site

C = TypeVar("C", bound=type)


class BackendTarget(EveryTest):
    offered = frozenset({"backend"})

    def __init__(self, backends: Sequence[Backend]) -> None:
        self._axis = Axis.of((backend.name, Row({"backend": backend})) for backend in backends)

    def axes(self, site: Site) -> list[Axis]:
        return [*super().axes(site), self._axis]

    def context(self, arguments: Arguments, instance: object) -> AbstractContextManager[None] | None:
        """The case switches too, so that it runs on the engine in its name whatever calls it."""
        backend = arguments["backend"]
        return None if running.state().backend is backend else _outside_pytest(backend, instance)


@overload
def instantiate_backend_tests(
    cls: C, /, *, only_for: Names = None, except_for: Names = None, cuda: bool = False
) -> C: ...
@overload
def instantiate_backend_tests(
    *, only_for: Names = None, except_for: Names = None, cuda: bool = False
) -> Callable[[C], C]: ...
def instantiate_backend_tests(
    cls: type | None = None, /, *, only_for: Names = None, except_for: Names = None, cuda: bool = False
) -> Any:
    """Expands ``parametrize`` and ends each test's name with a backend, as in ``test_linear_qnnpack``.

    Each test runs with that engine and with generators seeded from its id, and gets the ``Backend``
    if it takes a ``backend`` argument. ``cuda`` adds CUDA to the default backends or to ``only_for``.
    """
    if cls is None:
        return functools.partial(
            instantiate_backend_tests, only_for=only_for, except_for=except_for, cuda=cuda
        )
    if not inspect.isclass(cls):
        raise ParametrizeError(f"instantiate_backend_tests decorates a class, not {cls!r}")
    known = REGISTRY.all()
    only, excepted = checked_choice(cls, only_for, except_for, known)
    wanted = (REGISTRY.defaults_for(cls) if only_for is None else only) + (["cuda"] if cuda else [])
    backends = [backend for name, backend in known.items() if name in wanted and name not in excepted]
    if not backends:
        raise ParametrizeError(f"{cls.__name__}: only_for and except_for leave no backend")
    _instantiate(cls, BackendTarget(backends))
    return cls


def backend_of(test: object) -> Backend | None:
    """The backend that a test function was generated for."""
    case = case_of(test)
    return case.arguments["backend"] if case and isinstance(case.target, BackendTarget) else None


def missing_message(backend: Backend) -> str | None:
    reason = backend.missing()
    return reason and f"backend {backend.name} is missing: {reason}"


@contextmanager
def running_on(backend: Backend) -> Iterator[None]:
    with running.changed(backend=backend), backend.activated():
        running.seed_global_generators(backend.device_type)
        yield


def _instantiate(cls: type, target: BackendTarget) -> None:
    instantiate(cls, target)
    if issubclass(cls, unittest.TestCase):
        _switch_around_run(cls)
    for name, inner in vars(cls).items():  # pytest collects nested classes, and a class's marks reach them.
        nested = inspect.isclass(inner) and inner.__qualname__ == f"{cls.__qualname__}.{name}"
        if nested and name.startswith("Test") and all(record.target is PLAIN for _, record in records(inner)):
            _instantiate(inner, target)


def _switch_around_run(cls: type[unittest.TestCase]) -> None:
    """So that ``setUp`` sees the engine under unittest's runner. Under pytest a fixture has switched."""
    run = cls.run

    @functools.wraps(run)
    def run_on_backend(self: unittest.TestCase, result: Any = None) -> Any:
        test = getattr(self, self._testMethodName, None)
        backend = backend_of(test)
        if test is None or backend is None or running.state().backend is backend:
            return run(self, result)
        if message := missing_message(backend):
            setattr(self, self._testMethodName, unittest.skip(message)(test))
            return run(self, result)
        with _outside_pytest(backend, self):
            return run(self, result)

    cls.run = run_on_backend  # type: ignore[method-assign]


@contextmanager
def _outside_pytest(backend: Backend, instance: object) -> Iterator[None]:
    """What our pytest plugin does around a test, with the id that it would give."""
    if message := missing_message(backend):
        raise unittest.SkipTest(message)
    cls, name = type(instance), getattr(instance, "_testMethodName", backend.name)
    with running.changed(test=f"{_file_stem(cls)}.{cls.__qualname__}.{name}"), running_on(backend):
        yield


def _file_stem(cls: type) -> str:
    file = getattr(inspect.getmodule(cls), "__file__", None)
    return Path(file).stem if file else cls.__module__
