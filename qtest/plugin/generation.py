"""Turns templates into pytest items, and runs the cases that pytest alone would get wrong."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeGuard

import pytest

from qtest.parametrization import ParametrizeError, instantiate_parametrized_tests
from qtest.parametrization.bulk import collector_paused
from qtest.parametrization.case import case_of, shared_signature
from qtest.parametrization.template import parametrizers
from qtest.parametrization.wrapping import synchronous, without_mocks, wrap
from qtest.plugin.pytest_internals import function_like
from qtest.plugin.selected_cases import function_cases, selected_cases_only

Nodes = list[pytest.Item | pytest.Collector]

_MODELS = pytest.StashKey[dict[tuple[int, int], pytest.Function | None]]()


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Module | pytest.Class, name: str, obj: Any) -> Nodes | None:
    if inspect.isfunction(obj) and case_of(obj):
        return _from_model(collector, name, obj)
    if isinstance(collector, pytest.Module) and parametrizers(obj) and collector.istestfunction(obj, name):
        with _collecting():
            return [
                item for case in function_cases(collector, name, obj) for item in _items(collector, *case)
            ]
    return None


def pytest_collectstart(collector: pytest.Collector) -> None:
    # No hook runs inside a class's collect(), where an error becomes that class's collection error.
    if isinstance(collector, pytest.Class) and "collect" not in vars(collector):
        vars(collector)["collect"] = partial(_collect_class, collector, collector.collect)


def pytest_itemcollected(item: pytest.Item) -> None:
    """Gives a TestCase what only plain tests have, and the other way round."""
    if not isinstance(item, pytest.Function) or not case_of(item.obj):
        return
    if _is_unittest(item):
        item.fixturenames += [name for name in _required_arguments(item) if name not in item.fixturenames]
    elif getattr(item.obj, "__unittest_skip__", False):
        item.add_marker(pytest.mark.skip(reason=item.obj.__unittest_skip_why__))
    elif getattr(item.obj, "__unittest_expecting_failure__", False):
        item.add_marker(pytest.mark.xfail(reason="expected failure", strict=True))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    if _is_unittest(item) and case_of(item.obj) and (names := _required_arguments(item)):
        fixtures = {name: item.funcargs[name] for name in names}
        supplied = wrap(item.obj, lambda args, kwargs: kwargs.update(fixtures))
        setattr(item.instance, item.name, supplied)
        item.obj = supplied


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> None:
    """Runs an async case that no async plugin has taken by now."""
    if case_of(pyfuncitem.obj) and inspect.iscoroutinefunction(pyfuncitem.obj):
        pyfuncitem.obj = synchronous(pyfuncitem.obj)


@contextmanager
def _collecting() -> Iterator[None]:
    try:
        with collector_paused():
            yield
    except ParametrizeError as error:  # Its message says it all, so it needs no traceback through qtest.
        raise pytest.Collector.CollectError(f"ParametrizeError: {error}") from error


def _collect_class(collector: pytest.Class, collect: Callable[[], Iterable[Any]]) -> Nodes:
    if not getattr(collector.obj, "__test__", True):
        return list(collect())
    with _collecting():
        instantiate_parametrized_tests(collector.obj)
        with selected_cases_only(collector):
            nodes = list(collect())
        for node in nodes:
            if _is_unittest(node) and case_of(node.obj) and node.get_closest_marker("parametrize"):
                raise ParametrizeError(
                    f"{collector.name}.{node.name}: pytest.mark.parametrize has no effect in a TestCase; "
                    "use parametrize"
                )
        return nodes


def _items(collector: pytest.Module | pytest.Class, name: str, case: object) -> Nodes:
    made = collector.ihook.pytest_pycollect_makeitem(collector=collector, name=name, obj=case)
    return made if isinstance(made, list) else list(filter(None, [made]))


def _from_model(collector: pytest.Module | pytest.Class, name: str, case: Any) -> Nodes | None:
    """Cases with the same arguments and marks need the same fixtures, so pytest works them out once.

    None leaves the case to pytest: the model itself, and all that pytest or a plugin multiplies or replaces.
    """
    signature = shared_signature(case)
    if signature is None or inspect.iscoroutinefunction(case):
        return None
    models = collector.stash.setdefault(_MODELS, {})
    key = id(signature), id(getattr(case, "pytestmark", None))
    if key not in models:
        models[key] = None
        made = _items(collector, name, case)
        if len(made) == 1 and type(made[0]) is pytest.Function and not hasattr(made[0], "callspec"):
            models[key] = made[0]
        return made
    if (model := models[key]) is None:
        return None
    return [function_like(model, collector, name)]


def _is_unittest(node: object) -> TypeGuard[pytest.Function]:
    return isinstance(node, pytest.Function) and getattr(node, "nofuncargs", False)


def _required_arguments(item: pytest.Function) -> list[str]:
    signature = shared_signature(item.obj)
    parameters = list(signature.parameters.values()) if signature else []
    if not isinstance(inspect.getattr_static(item.cls, item.originalname, None), staticmethod):
        parameters = parameters[1:]
    return [
        parameter.name
        for parameter in without_mocks(parameters, getattr(item.obj, "patchings", ()))
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]
