"""In a quantization suite the number is the failure."""

import random
from datetime import date

import pytest

from qtest.triage.assess import assess
from qtest.triage.assess.quarantine import Entry
from qtest.triage.incidents.volatile import measurements
from qtest.triage.model.report import Numbers
from tests.triage.build import OTHER, PASS, TEST, change, fail, job, trunk_of


def tries(*values):
    return [fail(f"assert {value} >= 20") for value in values]


def judged(here, *runs, base=None, **options):
    run = change(job({TEST: here, OTHER: [PASS]}), base=f"c{base or len(runs)}")
    return assess(run, trunk=trunk_of(*runs), **options)


@pytest.mark.parametrize(
    ("here", "runs", "status"),
    [
        ([19.9], [[19.9]], "pass"),
        ([19.900001], [[19.9, 19.9]], "pass"),
        ([19.8], [[19.9, 19.9]], "fail"),
        ([19.8], [[19.9], [19.9]], "fail"),
        ([1000001], [[1000000, 1000000]], "fail"),
        ([19.9, 19.9, -35], [[19.9, 19.9]], "fail"),
        # Trunk shows the number once.
        ([-35], [[19.9]], "rerun"),
        ([-35, -35], [[19.9]], "fail"),
        ([19.7, 19.95, 19.6], [[19.9]], "pass"),
        ([-35.2, -34.1, -36], [[19.9]], "fail"),
        ([-35, 19.9, 3], [[19.9]], "rerun"),
        # It varies there.
        ([19.5], [[19.9, 19.6, 19.7]], "pass"),
        ([19.5], [[19.9], [19.6], [19.7]], "pass"),
        ([19.5, 19.5], [[19.9] * 2, [19.6] * 2, [19.7] * 2], "pass"),
        ([18.5], [[19.9, 19.6, 19.7]], "rerun"),
        ([18.5, 18.4, 18.6], [[19.9, 19.6, 19.7]], "fail"),
        ([-35], [[19.9, 19.6, 19.7]], "fail"),
        ([19.8, 19.7, -35], [[19.9, 19.6, 19.7]], "fail"),
        ([-10], [[19.9], [5]], "rerun"),
        # A commit moved it to another level, which is no variation.
        ([12], [[19.9], [19.9], [19.9], [5], [5]], "fail"),
        ([12], [[19.9] * 2, [5] * 2], "fail"),
        ([12], [[19.9, 19.6, 19.7], [5, 5.2, 5.1]], "fail"),
    ],
)
def test_a_number_agrees_with_trunks(here, runs, status):
    assert judged(tries(*here), *(tries(*run) for run in runs)).status == status


def test_both_sides_are_shown():
    (failure,) = judged(tries(-35), tries(19.9, 19.6, 19.7)).failures
    assert (failure.values, failure.numbers) == (("-35", "20"), (Numbers("-35", "19.6 to 19.9"),))
    assert "-35 here, 19.6 to 19.9 there" in failure.reason


@pytest.mark.parametrize(
    "template",
    [
        "AssertionError: Tensor-likes are not close!\n\nMismatched elements: {} / 100",
        "AssertionError: layers differ\na\nb\nc\nd\ne: {}",
        "assert False\n +  where False = allclose(tensor([{}., 2.]), tensor([1., 2.]))",
        "AssertionError: uses {} MB",
        "AssertionError: differs\nat index 4: {}",
        "AssertionError: fully connected layer: 10{} wrong",
        "AssertionError: conv.weight:{} wrong",
        "assert 0x{} == 0x11",
        "assert 'abcdef{}' == 'abcdef0'",
        pytest.param("bad: " + "layer is fine, " * 200 + "error {}", id="long line"),
        pytest.param("bad\n" + "fine\n" * 60 + "error {}", id="many lines"),
        "AssertionError: wrong at [{}, 2, 1]",
    ],
)
def test_wherever_the_number_stands(template):
    def status(value):
        return judged([fail(template.format(value))], [fail(template.format(3))] * 2).status

    assert (status(3), status(97)) == ("pass", "fail")


@pytest.mark.parametrize(
    ("there", "here"),
    [
        ("uses 3 MB", "uses 3 GB"),
        ("wrong at [1, 2]", "wrong at [1, 2, 2]"),
        ("wrong ops\na\nb\nc\nd\nconv", "wrong ops\na\nb\nc\nd\nconv\nlinear"),
    ],
)
def test_units_lengths_and_later_lines_count(there, here):
    assert judged([fail(here)], [fail(there)] * 2).status == "fail"


def test_errors_of_one_shape_are_not_each_others_variation():
    there = [fail("off by 1", "off by 90")] * 2
    assert judged([fail("off by 90")], there).status == "pass"
    assert judged([fail("off by 1", "off by 40")], there).status == "fail"


def test_a_known_flake_does_not_excuse_another_number():
    runs = [[*tries(19.9), PASS], [*tries(19.7), PASS], [PASS]]
    assert [judged(tries(value), *runs).status for value in (19.8, -35)] == ["rerun", "fail"]


@pytest.mark.parametrize(
    ("signature", "here", "runs", "status"),
    [
        ("AssertionError: assert 19.9 >= 20", [19.9], [], "pass"),
        ("assert 19.9 >= 20", [-35], [], "rerun"),
        ("assert 19.9 >= 20", [-35, -35], [], "fail"),
        ("assert 19.9 >= 20", [19.6], [[*tries(19.8), PASS], [*tries(19.5), PASS]], "pass"),
        ("assert <n> >= 20", [-35], [], "pass"),
        ("assert <n> >= 30", [-35], [], "fail"),
    ],
)
def test_a_quarantine_entry_that_names_a_value(signature, here, runs, status):
    entry = Entry(TEST, "*", signature, "r", date.max)
    assert judged(tries(*here), *runs, quarantine=[entry]).status == status


@pytest.mark.parametrize(
    "line",
    [
        "no answer after 3.21s, at 12:03:04",
        "cannot reach db.example.org:5432 or ('127.0.0.1', 50231)",
        "Connection to db:5432 refused",
        "port 5001 is busy (pid 77, thread 140234567890123)",
        "conv.cpp:3:1: error in line 12 of Pool.cs(4,5)",
        "stale since 1798761600.25, with seed=42",
        "[12/345] /bin/sh: line 1: 4242 Killed",
        "[Errno 104] exit code 2",
    ],
)
def test_what_measures_nothing(line):
    assert measurements(line) == ()


def test_what_does():
    line = "sqnr:19.9 dB, shape (1,3), 1,200.5 of 1e-05, port 80, diff.max:0.5"
    assert measurements(line) == ("19.9 dB", "1", "3", "1200.5", "1e-05", "0.5")


def test_noise_seldom_blames_and_a_shift_never_passes():
    generator = random.Random(8)

    def noisy(mean):
        return tries(*(round(generator.gauss(mean, 0.3), 3) for _ in range(3)))

    innocent = [judged(noisy(18), noisy(18), noisy(18)).status for _ in range(150)]
    assert innocent.count("pass") >= 140
    assert innocent.count("fail") <= 3
    assert "pass" not in [judged(noisy(13), noisy(18), noisy(18)).status for _ in range(150)]


def test_a_number_that_only_the_traceback_shows():
    def failing(value):
        return [
            fail("too lossy", detail=f">   check()\nE   AssertionError: too lossy\nE   assert {value} >= 20")
        ]

    assert [judged(failing(value), failing(19.9) * 2).status for value in (19.9, -3)] == ["pass", "fail"]


def test_a_whole_tensor_of_noise_seldom_blames():
    generator = random.Random(9)

    def noisy():
        values = ([round(generator.gauss(0, 1), 4) for _ in range(20)] for _ in range(3))
        return [fail(f"assert False\n + where False = allclose(tensor({each}))") for each in values]

    assert [judged(noisy(), noisy()).status for _ in range(40)].count("fail") <= 2
