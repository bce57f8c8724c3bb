"""Gives each test its backend, seed and labels, and keeps nightly tests out of the default tier."""

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import pytest

from pytest_qtest import CURRENT_ITEM
from qtest.generation import running
from qtest.generation.backends import REGISTRY, Backend
from qtest.generation.per_backend import backend_of, missing_message, running_on
from qtest.plugin.pytest_internals import TerminalReporter, worker_input
from qtest.plugin.selection import requests

_BACKEND = pytest.StashKey[Backend]()
_SEED = pytest.StashKey[int]()
_MARKED = pytest.StashKey[set[str]]()


def pytest_configure(config: pytest.Config) -> None:
    stack = ExitStack()
    config.add_cleanup(stack.close)
    tier, seed = config.getoption("qtest_tier", None), config.getoption("qtest_seed", None)
    if tier == "nightly" and seed is None:
        seed = (worker_input(config) or {}).get("qtest_seed") or running.fresh_seed()
    config.stash[_SEED] = seed or 0
    stack.enter_context(running.changed(tier=tier or "default", seed=seed or 0))
    if item := config.stash.get(CURRENT_ITEM, None):
        stack.enter_context(_running(item))
    config.addinivalue_line("markers", "nightly: runs only with --qtest-tier nightly, or when named by id")
    config.addinivalue_line("markers", "torchao: needs torchao")
    _register_backend_markers(config)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["qtest_seed"] = node.config.stash[_SEED]


def pytest_terminal_summary(terminalreporter: TerminalReporter, config: pytest.Config) -> None:
    if seed := config.stash[_SEED]:
        terminalreporter.write_line(f"Repeat this run with --qtest-seed={seed}")


def pytest_collectstart(collector: pytest.Collector) -> None:
    _register_backend_markers(collector.config)  # A conftest.py or test module may have added one.


def pytest_itemcollected(item: pytest.Item) -> None:
    if backend := backend_of(getattr(item, "obj", None)):
        item.stash[_BACKEND] = backend
        item.add_marker(backend.name)
        item.user_properties.append(("backend", backend.name))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> None:
    known = REGISTRY.names()
    for name in config.getoption("qtest_require_backend", None) or ():
        if name not in known:
            raise pytest.UsageError(f"--qtest-require-backend: {name!r} is none of {', '.join(known)}")
    if running.tier() == "default" and (left_out := [item for item in items if _waits_for_night(item)]):
        dropped = set(left_out)
        items[:] = [item for item in items if item not in dropped]
        config.hook.pytest_deselected(items=left_out)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    with _running(item):
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Comes before fixtures, which could need the backend, and before an xfail mark could excuse it."""
    backend = item.stash.get(_BACKEND, None)
    if backend and (message := missing_message(backend)):
        if _is_required(item.config, backend):
            pytest.fail(f"required {message}", pytrace=False)
        pytest.skip(message)


@pytest.fixture(autouse=True)
def _qtest_backend(request: pytest.FixtureRequest) -> Iterator[None]:
    """A fixture, so that the test's own fixtures see its engine and those of wider scope do not."""
    backend = request.node.stash.get(_BACKEND, None)
    with running_on(backend) if backend else nullcontext():
        yield


def _running(item: pytest.Item) -> AbstractContextManager[None]:
    name = item.getmodpath() if isinstance(item, pytest.Function) else item.name
    return running.changed(test=f"{item.path.stem}.{name}", properties=item.user_properties)


def _register_backend_markers(config: pytest.Config) -> None:
    marked = config.stash.setdefault(_MARKED, set())
    for name in REGISTRY.names():
        if name not in marked:
            marked.add(name)
            config.addinivalue_line("markers", f"{name}: a test generated for the {name} backend")


def _waits_for_night(item: pytest.Item) -> bool:
    if not item.get_closest_marker("nightly") or not isinstance(item.parent, pytest.Collector):
        return False
    return item.name.split("[")[0] not in requests(item.session).named_in(item.parent)


def _is_required(config: pytest.Config, backend: Backend) -> bool:
    if backend.default and config.getoption("qtest_require_backends", None):
        return True
    return backend.name in (config.getoption("qtest_require_backend", None) or ())
