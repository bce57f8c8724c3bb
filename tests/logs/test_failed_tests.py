import os
import subprocess
import sys

import pytest

from qtest.triage.logs.failed_tests import ledger

SUITE = """
import unittest
import pytest

@pytest.fixture
def broken():
    raise RuntimeError("no database")

def test_setup(broken): pass

@pytest.mark.parametrize("x", ["a - b::c"])
def test_chained(x):
    try:
        {}["key"]
    except KeyError:
        raise ValueError("last")

def test_passes(): print("error: harmless")

class TestCase(unittest.TestCase):
    def test_subtests(self):
        for i in range(3):
            with self.subTest(i=i):
                self.assertEqual(i, 0)
"""


def run(folder, *arguments):
    (folder / "test_a.py").write_text(SUITE)
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200", "PYTEST_ADDOPTS": ""}
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ).stdout


def messages(explanation):
    return {
        test: [error.message for attempt in tries for error in attempt.errors]
        for test, tries in explanation.tests.tries.items()
    }


def outcomes(explanation):
    return {test: [attempt.outcome for attempt in tries] for test, tries in explanation.tests.tries.items()}


@pytest.mark.parametrize(
    "options", ["-v --color=yes", "-q", "-rA --tb=native", "-rN", "--tb=line", "-v -p xdist.plugin -n1"]
)
def test_real_pytest(read, tmp_path, options):
    explanation = read(run(tmp_path, "pytest", *options.split()))
    assert messages(explanation) == {
        "test_a.py::test_setup": ["RuntimeError: no database"],
        "test_a.py::test_chained[a - b::c]": ["ValueError: last"],
        "test_a.py::TestCase::test_subtests": ["AssertionError: 1 != 0", "AssertionError: 2 != 0"],
    }
    assert (explanation.tests.gaps, explanation.others, explanation.best.cause) == ([], (), "test")


def test_real_pytest_that_names_nothing_leaves_a_gap(read, tmp_path):
    (gap,) = read(run(tmp_path, "pytest", "-q", "--tb=no", "-rN")).tests.gaps
    assert "pytest counts 4 failed" in gap


def test_real_collection_error(read, tmp_path):
    (tmp_path / "test_b.py").write_text("import absent\n")
    (attempt,) = read(run(tmp_path, "pytest")).tests.tries["test_b.py"]
    assert [(error.where, error.message) for error in attempt.errors] == [
        ("collection", "ModuleNotFoundError: No module named 'absent'")
    ]


def test_real_unittest(read, tmp_path):
    explanation = read(run(tmp_path, "unittest", "-v", "test_a"))
    (attempt,) = explanation.tests.tries["test_a.TestCase::test_subtests"]
    assert [(error.where, error.message) for error in attempt.errors] == [
        ("(i=1)", "AssertionError: 1 != 0"),
        ("(i=2)", "AssertionError: 2 != 0"),
    ]
    assert (explanation.tests.gaps, explanation.others) == ([], ())


def test_equal_titles_in_different_files(read):
    explanation = read("""
        === FAILURES ===
        ___ test_x ___
        E   KeyError: 'first, in full'
        ___ test_x ___
        E   KeyError: 'second'
        === short test summary info ===
        FAILED a.py::test_x - KeyError: 'fi...
        FAILED [0.01s] my dir/b.py::test_x
    """)
    assert messages(explanation) == {
        "a.py::test_x": ["KeyError: 'first, in full'"],
        "my dir/b.py::test_x": ["KeyError: 'second'"],
    }


def test_a_dead_worker_is_a_crash(read):
    log = "=== FAILURES ===\n___ test_x ___\nworker 'gw0' crashed while running 'a.py::test_x'\n"
    assert outcomes(read(log + "=== short test summary info ===\nFAILED a.py::test_x\n")) == {
        "a.py::test_x": ["crashed"]
    }


FAILED = "a.py::test_x FAILED [100%]\n== 1 failed in 1s ==\n"
PASSED = "a.py::test_x PASSED [100%]\n== 1 passed in 1s ==\n"
RETRY = "Retrying single test...\n"


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("a.py::test_x RERUN [100%]\n" + PASSED, "failed passed"),
        ("[gw1] [ 50%] RERUN a.py::test_x\n[gw1] [100%] PASSED a.py::test_x\n", "failed passed"),
        ("a.py::test_x ('RERUN', {'yellow': True}) [0.1s] [100%]\n" + FAILED, "failed failed"),
        ("RERUN a.py::test_x\n1 passed, 1 rerun in 1s\n", "failed passed"),
        ("RERUN a.py::test_x\n1 failed, 1 rerun in 1s\n", "failed"),
        ("a.py::test_x RERUN [100%]\n", "failed"),
        (FAILED + RETRY + PASSED, "failed passed"),
        (FAILED + "run-last-failure: rerun previous 1 failure\n" + PASSED, "failed passed"),
        (FAILED + RETRY + FAILED + RETRY + PASSED, "failed failed passed"),
        # Without a retry, or after it, a pass is that of another environment.
        (FAILED + PASSED, "failed"),
        (FAILED + RETRY + "== 1 skipped in 1s ==\n" + PASSED, "failed"),
        (FAILED + RETRY + PASSED + FAILED, "failed failed"),
        ("a.py::test_x RERUN [100%]\n" + FAILED + PASSED, "failed failed"),
    ],
)
def test_a_pass_counts_only_on_a_retry(read, log, expected):
    assert outcomes(read(log)) == {"a.py::test_x": expected.split()}


def test_a_test_that_passed_on_retry_does_not_explain_the_job(read):
    explanation = read("""
        a.py::test_x RERUN [100%]
        a.py::test_x PASSED [100%]
        === RERUNS ===
        ___ test_x ___
        E   OSError: busy
        == 1 passed, 1 rerun in 1s ==
        fatal: tag 'v1' already exists
    """)
    assert messages(explanation) == {"a.py::test_x": ["OSError: busy"]}
    assert (explanation.best.line, explanation.others) == (7, ())


@pytest.mark.parametrize("prefix", ["", "3: "])
def test_gtest(read, prefix):
    lines = """\
[ RUN      ] Sum.Adds
a_test.cc:7: Failure
Expected: 1 == 2
[  FAILED  ] Sum.Adds (0 ms)
[ RUN      ] All/Sum.Each/0
a_test.cc(9): error: Value of: ok
[  FAILED  ] All/Sum.Each/0, where GetParam() = 3 (1 ms)
[  PASSED  ] 0 tests.
[  FAILED  ] 3 tests, listed below:
[  FAILED  ] Sum.Adds
[  FAILED  ] All/Sum.Each/0, where GetParam() = 3

 3 FAILED TESTS"""
    explanation = read("".join(f"{prefix}{line}\n" for line in lines.split("\n")).encode())
    assert messages(explanation) == {"Sum::Adds": ["Expected: 1 == 2"], "All/Sum::Each/0": ["Value of: ok"]}
    assert explanation.tests.gaps == ["GoogleTest counts 3 failed at line 13, but the log names 2"]
    assert explanation.others == ()


def test_go(read):
    explanation = read("""
        ./b.go:1:1: undefined: n
        --- FAIL: TestSum (0.00s)
            --- FAIL: TestSum/empty (0.00s)
                a_test.go:7: got 1
        === RUN   TestVerbose
            a_test.go:9: got 2
        --- FAIL: TestVerbose (0.00s)
        FAIL\ttest.org/app\t0.01s
    """)
    assert messages(explanation) == {
        "test.org/app::TestSum": ["a subtest failed"],
        "test.org/app::TestSum/empty": ["a_test.go:7: got 1"],
        "test.org/app::TestVerbose": ["a_test.go:9: got 2"],
    }
    assert 1 in [finding.line for finding in (explanation.best, *explanation.others)]


def test_go_subtests_that_take_turns(read):
    explanation = read("""
        === RUN   TestSum
        === RUN   TestSum/a
        === RUN   TestSum/b
        === CONT  TestSum/a
            a_test.go:7: got 1
                fixture.c:1:1: error: its own
        === NAME  TestSum/b
            a_test.go:9: only a note
        --- FAIL: TestSum (0.00s)
            --- FAIL: TestSum/a (0.00s)
            --- PASS: TestSum/b (0.00s)
    """)
    assert messages(explanation)["TestSum/a"][0].startswith("a_test.go:7: got 1")
    assert (explanation.best.line, explanation.best.cause, explanation.others) == (6, "test", ())


@pytest.mark.parametrize(
    ("banner", "reason"),
    [
        ("!!!!!! stopping after 1 failures !!!!!!", "stopping after 1 failures"),
        ("!!! Interrupted: 2 errors during collection !!!", "Interrupted: 2 errors during collection"),
        ("!!!!!! KeyboardInterrupt !!!!!!", "KeyboardInterrupt"),
        ("=== xdist: maximum crashed workers reached: 4 ===", "xdist: maximum crashed workers reached: 4"),
        ("!!! a test's own banner !!!", ""),
    ],
)
def test_pytest_stops_early(read, banner, reason):
    explanation = read(f"FAILED a.py::test_a - KeyError: 1\n{banner}\n1 failed in 1s\n")
    assert explanation.stopped == (reason and f"pytest stopped early ({reason})")


def test_cargo(read):
    explanation = read("""
        successes:
        ---- sum::passes stdout ----
        hello
        failures:
        ---- sum::adds stdout ----
        thread 'sum::adds' panicked at src/lib.rs:1:16:
        left is 1
        note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
        test result: FAILED. 1 passed; 1 failed; 0 ignored
    """)
    assert (messages(explanation), explanation.tests.gaps) == ({"sum::adds": ["left is 1"]}, [])


def test_lines_of_other_programs_name_no_test(read):
    log = "ERROR    root:app.py:12 no route\nFAILED: obj/a.o\nERROR in ns::run\n____ banner ____\n"
    assert read(log).tests is None


def test_failures_past_the_limit_leave_a_gap(read, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_FAILURES", 5)
    tests = read("".join(f"FAILED a.py::test_{index}\n" for index in range(9))).tests
    assert (len(tests), tests.gaps) == (5, ["the log names more than 5 failures; the rest were not read"])
