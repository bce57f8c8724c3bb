"""Names the tests that leave torch's global state changed. It never imports torch itself."""

import sys
from collections.abc import Generator
from typing import Any

import pytest

from qtest.plugin.naming import name_of
from qtest.plugin.pytest_internals import FixtureDef
from qtest.protocol.journal import Emit
from qtest.triage.formats import events

State = dict[str, object]

_AFTER_IMPORT: State = {"default dtype": "torch.float32", "grad mode": True}
"""What is known of the earlier state when the test itself is the first to import torch."""


def torch_state() -> State:
    torch: Any = sys.modules.get("torch")
    if torch is None:
        return _AFTER_IMPORT
    try:
        return {
            "quantized engine": torch.backends.quantized.engine,
            "threads": torch.get_num_threads(),
            "default dtype": str(torch.get_default_dtype()),
            "grad mode": torch.is_grad_enabled(),
        }
    except AttributeError:  # A stand-in for torch, or an import that failed halfway.
        return _AFTER_IMPORT


def _changed(before: State, after: State) -> State:
    return {key: value for key, value in after.items() if before.get(key, value) != value}


class Leaks:
    """Compares the state around each test.

    A fixture that outlives the test may hold a change for as long as it lives. It is judged when it
    ends, and the test that set it up is named. One for the whole session is the project's own setting.
    """

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._test = ""
        self._initial: State = {}
        self._expected: State = {}
        self._held: dict[object, tuple[str, State, State]] = {}
        """Per live fixture that changed the state: its first test, the state before, and its changes."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._test, self._expected = name_of(item), torch_state()
        self._initial = self._expected | self._initial
        result = yield
        if (state := torch_state()) != self._expected:
            self._report(self._test, self._expected, _changed(self._expected, state))
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: FixtureDef[Any]) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        before = torch_state()
        try:
            return (yield)
        finally:
            if changes := _changed(before, torch_state()):
                self._expected = self._expected | changes
                self._held[fixturedef] = (self._test, before, changes)

    def pytest_fixture_post_finalizer(self, fixturedef: FixtureDef[Any]) -> None:
        if fixturedef not in self._held:
            return
        test, before, changes = self._held.pop(fixturedef)
        now = {key: value for key, value in torch_state().items() if key in changes}
        self._expected = self._expected | now
        if fixturedef.scope != "session":
            self._report(test, before, _changed(before, now))

    def _report(self, test: str, before: State, changes: State) -> None:
        """Putting back what an earlier test had leaked is no leak."""
        leaks = [
            f"{key}: {before[key]} -> {value}"
            for key, value in changes.items()
            if value != self._initial.get(key)
        ]
        if leaks:
            self._emit(events.Leaked(test, ", ".join(leaks)))
