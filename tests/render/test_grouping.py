"""One cause is one group, with one command."""

import pytest

from qtest.triage.model.results import Results
from tests.render.reports import failed, report_of

SAMPLE = "AssertionError: quantized::linear on qnnpack, sample "


def groups(**messages):
    return report_of(
        Results(tries={f"a.py::test_{name}": [failed(text)] for name, text in messages.items()})
    ).groups


@pytest.mark.parametrize(
    "messages",
    [
        {"config": "KeyError: missing config", "other": "KeyError: missing config"},
        {"add": "ValueError: add has no kernel", "mul": "ValueError: mul has no kernel"},
        {
            "values": f"{SAMPLE}[typical]: wrong result: [0, 0] is 0, expected 8",
            "reuse": f"{SAMPLE}[after the same call]: wrong result: [0, 2, 1] is 3, expected 14",
            "layouts": f"{SAMPLE}[sizes=[1, 2]]: the result differs between layouts",
        },
    ],
    ids=["a word of one name", "each its own name", "a broken kernel"],
)
def test_one_cause(messages):
    (group,) = groups(**messages)
    assert group.reproduce == "pytest " + " ".join(f"a.py::test_{name}" for name in messages)


@pytest.mark.parametrize(
    "messages",
    [
        {"2_1": "assert 2 == 1", "7_6": "assert 7 == 6"},
        {"a": "KeyError: 'x'", "b": "KeyError: 'y'"},
        {"a": "", "b": ""},
    ],
)
def test_two_causes(messages):
    assert len(groups(**messages)) == 2


def test_a_large_group_has_the_command_of_its_first_test():
    (group,) = groups(**{str(number): "KeyError" for number in range(500)})
    assert group.reproduce == "pytest a.py::test_0"


def test_a_command_keeps_the_polluter_that_its_test_needs():
    tests = ("a.py::test_a", "a.py::test_b")
    results = Results(
        tries={test: [failed("KeyError")] for test in tests},
        polluters=dict.fromkeys(tests, ("a.py::test_p",)),
    )
    assert [group.reproduce for group in report_of(results).groups] == ["pytest a.py::test_p a.py::test_a"]
