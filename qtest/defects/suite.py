"""The test that replays each record, so that the catalog can neither rot nor hide that torch was fixed."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import pytest

import qtest
from qtest.defects.backends import ANY_BACKEND
from qtest.defects.excuse import end_as_known
from qtest.defects.record import Defect
from qtest.defects.replay import Status, installed_release, replay
from qtest.parametrization import parametrize, subtest


class FixedDefect(UserWarning):
    """A defect no longer reproduces, so its record needs a ``fixed_in``."""


def replay_test(defects: Sequence[Defect]) -> Callable[..., None]:
    """A test method with a case for each defect on each of its backends."""
    cases = [
        subtest((defect, engine), name=f"{defect.id}_{engine}", decorators=_marks(defect, engine))
        for defect in defects
        for engine in defect.backends
    ]

    @parametrize("defect,engine", cases)
    def test_replay(self: Any, defect: Defect, engine: str) -> None:
        __tracebackhide__ = True
        check_record(defect, engine)

    return test_replay


def _marks(defect: Defect, engine: str) -> list[pytest.MarkDecorator]:
    applies = {
        engine: engine != ANY_BACKEND,
        "torchao": defect.needs.startswith("torchao"),
        "nightly": defect.slow,
    }
    return [getattr(pytest.mark, name) for name in applies if applies[name]]


def check_record(defect: Defect, engine: str) -> None:
    """An expected failure while the defect is there, and a pass, with a warning, once it is gone."""
    __tracebackhide__ = True
    qtest.label(backend=engine)
    finding = replay(defect, engine)
    if finding.status is Status.UNAVAILABLE:
        pytest.skip(finding.detail)
    if finding.status is Status.INCONCLUSIVE:
        raise AssertionError(f"{defect.id} on {engine} is not as recorded: {finding.detail}")
    version = installed_release(defect)
    if finding.status is Status.ABSENT:
        if defect.is_in_release(version) and defect.is_due_on_this_cpu:
            warnings.warn(
                FixedDefect(f"{defect.project} {version} has fixed {defect.id} on {engine}"), stacklevel=1
            )
        return
    if not defect.is_in_release(version):
        raise AssertionError(
            f"{defect.id} is back in {defect.project} {version} on {engine}: {finding.detail}"
        )
    if finding.workaround_failure:
        raise AssertionError(f"the workaround of {defect.id} fails on {engine}: {finding.workaround_failure}")
    end_as_known([defect])
