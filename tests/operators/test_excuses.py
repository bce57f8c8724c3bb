"""A limit or a defect excuses its own samples and symptom, and nothing else."""

import os
from dataclasses import replace

import pytest
import torch

from qtest.defects import ENGINES, Crashes, Mutates, Raises, Wrong, defect
from qtest.defects.isolation import NO_AUTOGRAD_IN_FORK
from qtest.operators import Limit
from tests.operators.toys import GAIN, RIGHT, failed, spoiled, verdict_of

NEGATIVE = {"gain=-2.0", "gain=-2.0, dtype=qint8"}


@defect(
    op="toy::gain",
    backends=ENGINES,
    condition="The gain is negative.",
    symptom=Wrong(),
    operators=("toy::*",),
    when=lambda case: case["gain"] < 0,
)
def negative_gain(trigger):
    """A negative gain is too high by a half."""
    assert not trigger


def broken_control(trigger):
    raise AssertionError


def test_a_defect_excuses_its_samples_and_is_counted():
    verdict = verdict_of(spoiled("gain < 0", defects=[negative_gain]))
    assert not verdict.faults
    assert {(fault.case.name, found.id) for fault, found in verdict.known} == {
        (name, "negative_gain") for name in NEGATIVE
    }


def test_the_other_samples_stay_checked():
    names = failed(spoiled("True", defects=[negative_gain]))
    assert "typical" in names
    assert not names & NEGATIVE


@pytest.mark.parametrize(
    "changes",
    [
        {"operators": ("toy::other",)},
        {"backends": tuple(set(ENGINES) - {torch.backends.quantized.engine})},
        {"symptoms": (Raises(), Crashes())},
        {"symptoms": (Wrong("shape"),)},
        {"symptoms": (Wrong(steps=1.0),)},
        {"symptoms": (Wrong(as_if=lambda case: {"gain": -1.0}),)},
        {"symptoms": (Wrong(like=GAIN.reference),)},
        {"fixed_in": "2.0"},
        {"since": "99.0"},
        {"replay": lambda trigger: None},
        {"replay": broken_control},
    ],
)
def test_a_defect_that_does_not_match_excuses_nothing(changes):
    assert failed(spoiled("gain < 0", defects=[replace(negative_gain, **changes)])) == NEGATIVE


def test_a_model_of_the_defect_that_matches_excuses():
    modelled = replace(negative_gain, symptoms=(Wrong(as_if=lambda case: {"gain": -1.5}),))
    assert not failed(spoiled("gain < 0", defects=[modelled]))


def test_two_predictions_compound():
    flipped = Wrong(as_if=lambda case: {"gain": -case["gain"]})
    doubled = Wrong(amend=lambda expected, case: replace(expected, real=expected.real * 2))
    both = [replace(negative_gain, symptoms=(each,)) for each in (flipped, doubled)]
    assert not failed(spoiled("gain < 0", "gain *= -2", defects=both))
    assert failed(spoiled("gain < 0", "gain *= -3", defects=both)) == NEGATIVE


def test_an_excused_change_of_input_leaves_the_result_checked():
    call = f"gain += 0.5 * (gain < 0)\ny = {RIGHT}\nx.fill_(0)\ny"
    anything_mutates = replace(negative_gain, symptoms=(Mutates(), Wrong("^never")), when=lambda case: True)
    assert failed(replace(GAIN, call=call, defects=[anything_mutates])) == NEGATIVE


def test_damage_from_a_corrupting_sample_reaches_no_other():
    damage = (
        "if hasattr(torch, 'damaged'):\n    raise RuntimeError\nif gain < 0:\n    torch.damaged = gain = 0"
    )
    operator = replace(GAIN, call=f"{damage}\n{RIGHT}")
    assert failed(replace(operator, defects=[negative_gain]))
    assert not failed(replace(operator, defects=[replace(negative_gain, corrupts=True)]))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, set()), ({"symptom": Raises("other words")}, NEGATIVE), ({"backends": ("elsewhere",)}, NEGATIVE)],
)
def test_a_limit_needs_its_message_and_backend(changes, expected):
    limit = Limit("No negative gains.", Raises("only positive"), lambda case: case["gain"] < 0)
    operator = spoiled("gain < 0", "raise ValueError('only positive')", limits=[replace(limit, **changes)])
    assert failed(operator) == expected


def test_what_a_fork_cannot_differentiate_runs_in_the_parent():
    parent = os.getpid()

    @defect(
        op="toy::gain",
        condition="The gain is negative.",
        symptom=Wrong(),
        operators=("toy::*",),
        when=lambda case: case["gain"] < 0,
    )
    def needs_autograd(trigger):
        """Its replay meets what autograd says in a fork, on a host with a GPU."""
        if os.getpid() != parent:
            raise RuntimeError(NO_AUTOGRAD_IN_FORK)
        assert not trigger

    operator = spoiled("gain < 0", defects=[needs_autograd])
    in_fork = f"import os; assert os.getpid() == {parent}, {NO_AUTOGRAD_IN_FORK!r}"
    verdict = verdict_of(replace(operator, prepare=in_fork))
    assert not verdict.faults and verdict.passed
    assert {found.id for _, found in verdict.known} == {"needs_autograd"}
