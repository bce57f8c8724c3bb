"""Replays, the excuse of a block and the replay test, on records whose outcome each test chooses."""

import os
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

from qtest import Backend
from qtest.defects import (
    ENGINES,
    Accepts,
    Crashes,
    Failure,
    Mutates,
    Raises,
    Wrong,
    defect,
    isolated,
    known,
    must_refuse,
)
from qtest.defects.replay import Status, replay
from qtest.defects.suite import FixedDefect, check_record
from qtest.defects.survey import survey
from qtest.defects.tensors import assert_holds, must_keep, quint8
from qtest.generation import running
from qtest.generation.backends import REGISTRY

ENGINE = torch.backends.quantized.engine


@defect(op="toy", backends=ENGINES, condition="Always.", symptom=Wrong("too noisy"))
def present(trigger):
    """A result is
    wrong."""
    assert_holds(quint8([1 + trigger]), [1])


def accepting(trigger):
    with must_refuse(trigger):
        pass


def mutating(trigger):
    with must_keep(tensor := torch.zeros(1)):
        tensor += trigger


FIXED = replace(present, replay=lambda trigger: None)
BROKEN = replace(present, replay=lambda trigger: 1 / 0)


def test_a_record_is_named_and_summed_up_by_its_replay():
    assert (present.id, present.summary) == ("present", "A result is wrong.")


@pytest.mark.parametrize(
    "changes", [{"summary": ""}, {"backends": ()}, {"operators": ("toy",)}, {"backends": ("qnpack",)}]
)
def test_an_incomplete_record_is_refused(changes):
    with pytest.raises(ValueError, match="defect present"):
        replace(present, **changes)


def test_releases_compare_as_numbers():
    record = replace(present, since="2.9", fixed_in="2.14")
    versions = ["2.8.0", "2.9.0", "2.13.1+cpu", "2.14.0a0+git1", "3.0.0"]
    assert [record.is_in_release(version) for version in versions] == [False, True, True, False, False]


@pytest.mark.parametrize(
    ("function", "symptom"),
    [
        (present.replay, Wrong()),
        (lambda trigger: 1 / (not trigger), Raises("^ZeroDivisionError")),
        (lambda trigger: trigger and os.abort(), Crashes("SIGABRT")),
        (accepting, Accepts()),
        (mutating, Mutates()),
    ],
)
def test_a_replay_reproduces_with_its_own_symptom_only(function, symptom):
    assert replay(replace(present, replay=function, symptoms=(symptom,)), ENGINE).status is Status.REPRODUCES
    other = replace(present, replay=function, symptoms=(Raises("other"), Crashes("SIGBUS")))
    assert replay(other, ENGINE).status is Status.INCONCLUSIVE


@pytest.mark.parametrize(
    ("record", "status"),
    [
        (present, "reproduces"),
        (FIXED, "fixed"),
        (replace(FIXED, cpu="Without VNNI."), "not on this CPU"),
        (replace(FIXED, since="99.0"), "not in this release"),
        (BROKEN, "inconclusive"),
        (replace(present, needs="not_installed"), "unavailable"),
    ],
)
def test_the_status_of_a_survey(record, status):
    assert survey(replace(record, backends=(ENGINE,))).status == status


def test_known_turns_its_symptom_into_an_expected_failure():
    with pytest.raises(pytest.xfail.Exception, match="known defect present"), known(present):
        raise AssertionError("too noisy")


@pytest.mark.parametrize(
    ("record", "when", "error"),
    [
        (present, True, AssertionError("another complaint")),
        (present, True, RuntimeError("too noisy")),
        (present, False, AssertionError("too noisy")),
        (FIXED, True, AssertionError("too noisy")),
        (BROKEN, True, AssertionError("too noisy")),
    ],
)
def test_known_lets_everything_else_fail(record, when, error):
    # An expected failure that escaped from this block would end the test without failing it.
    with pytest.raises((type(error), pytest.xfail.Exception)) as raised, known(record, when=when):
        raise error
    assert raised.value is error


def test_the_replay_test_tells_present_from_fixed():
    with pytest.raises(pytest.xfail.Exception):
        check_record(present, ENGINE)
    with pytest.warns(FixedDefect, match="has fixed present"):
        check_record(FIXED, ENGINE)


@pytest.mark.parametrize(
    ("record", "words"), [(BROKEN, "control fails"), (replace(present, fixed_in="2.0"), "is back")]
)
def test_the_replay_test_fails_on_a_record_that_is_untrue(record, words):
    with pytest.raises((AssertionError, pytest.xfail.Exception), match=words):
        check_record(record, ENGINE)


@pytest.mark.parametrize(
    ("symptom", "severity"),
    [
        (Raises(), "refusal"),
        ((Raises(), Crashes()), "crash"),
        ((Crashes(), Accepts()), "silent wrong result"),
    ],
)
def test_the_severity_is_that_of_the_worst_symptom(symptom, severity):
    assert defect(op="toy", condition="Always.", symptom=symptom)(present.replay).severity == severity


def test_a_record_that_needs_torchao_goes_by_its_releases():
    record = defect(op="toy", condition="Always.", symptom=Raises(), needs="torchao.utils")(present.replay)
    assert (record.project, record.is_in_release("0.18.0")) == ("torchao", True)


def test_a_workaround_that_does_not_help_fails_the_replay_test():
    def replay_with(helps):
        return lambda trigger, workaround=False: present.replay(trigger and not (workaround and helps))

    with pytest.raises(pytest.xfail.Exception):
        check_record(replace(present, replay=replay_with(True), workaround="Do otherwise."), ENGINE)
    with pytest.raises((AssertionError, pytest.xfail.Exception), match="the workaround of present fails"):
        check_record(replace(present, replay=replay_with(False), workaround="Do otherwise."), ENGINE)


@pytest.mark.parametrize(
    ("instead", "outcome"),
    [(lambda: None, pytest.xfail.Exception), (None, AssertionError), (lambda: 1 / 0, ZeroDivisionError)],
)
def test_known_needs_the_prediction_to_come_true(instead, outcome):
    record = replace(present, symptoms=(Wrong("too noisy", instead="one more"),))
    with pytest.raises((Exception, pytest.xfail.Exception)) as raised, known(record, instead=instead):
        raise AssertionError("too noisy")
    assert raised.type is outcome


def test_an_assertion_of_torch_is_a_refusal_and_one_of_a_test_is_not():
    def refuse():
        torch.nn.Embedding(2, 2, padding_idx=5)

    with must_refuse():
        refuse()
    with pytest.raises(AssertionError) as raised:
        isolated(refuse)
    assert Raises("^AssertionError: Padding_idx").covers(Failure.of(raised.value))
    with pytest.raises(AssertionError, match="ours"), must_refuse():
        raise AssertionError("ours")


def test_a_record_may_name_a_registered_backend_and_is_replayed_in_its_context(monkeypatch):
    def on_vendor_only(trigger):
        present.replay(trigger and "VENDOR" in os.environ)

    vendor = Backend("vendor", default=False, context=lambda: patch.dict(os.environ, VENDOR="1"))
    monkeypatch.setitem(REGISTRY._backends, "vendor", vendor)
    record = replace(present, backends=("vendor",), replay=on_vendor_only)
    with pytest.raises((AssertionError, pytest.xfail.Exception)) as elsewhere, known(record):
        raise AssertionError("too noisy")
    assert elsewhere.type is AssertionError
    with running.changed(backend=vendor), pytest.raises(pytest.xfail.Exception), known(record):
        raise AssertionError("too noisy")
