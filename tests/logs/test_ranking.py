import pytest

from qtest.triage.logs.ranking import MAX_OTHERS

EXIT = "##[error]Process completed with exit code 1.\n"

# The right line of each log is marked with ">>".
LOGS = {
    "Actions, with noise before and after": (
        "other",
        f"""
        ##[group]Run ./probe
        error: no cache yet
        ##[group]Run ./release || echo "error: release failed"
        echo "ERROR: in the script only"
        shell: /usr/bin/bash -e {{0}}
        ##[endgroup]
        >>fatal: tag 'v1' already exists
        {EXIT}
        Post job cleanup.
        error: could not lock config file
        """,
    ),
    "Travis, a later command passes": (
        "lint",
        """
        travis_time:start:1\r$ rubocop
        >>lib/a.rb:3:1: C: Style/Documentation: Missing comment.
        The command "rubocop" exited with 1.
        travis_time:start:2\r$ rake
        a.rb:1:in `x': expected in this test (RuntimeError)
        The command "rake" exited with 0.
        Done. Your build exited with 1.
        """,
    ),
    "GitLab, with after_script": (
        "other",
        """
        section_start:1:step_script\r$ ./probe
        ERROR: no cache yet
        $ ./deploy
        >>could not read the manifest
        section_start:2:after_script\r$ ./report
        ERROR: nothing to report
        ERROR: Job failed: exit code 1
        """,
    ),
    "Jenkins and Maven": (
        "test",
        """
        [ERROR] logged by a test that passes
        [ERROR] testSum(app.SumTest)  Time elapsed: 0.01 s  <<< FAILURE!
        >>java.lang.AssertionError: expected:<1> but was:<2>
        [ERROR] Tests run: 9, Failures: 1, Errors: 0, Skipped: 0
        [ERROR] Failed to execute goal surefire:test on project app: There are test failures.
        [ERROR] Re-run Maven using the -X switch to enable full debug logging.
        Build step 'Execute shell' marked build as failure
        """,
    ),
    "CircleCI and mocha": (
        "test",
        """
        TypeError: logged by a test that passes
          1 failing

          1) Sum adds:
        >>     TypeError: sum is not a function
        npm ERR! code ELIFECYCLE
        Exited with code exit status 1
        """,
    ),
    "the first compiler error": (
        "build",
        "FAILED: a.o\n>>a.c:1:1: error: one\na.c:2:1: error: two\nninja: build stopped: subcommand failed.",
    ),
    "Gradle's heading": (
        "build",
        "FAILURE: Build failed.\n* What went wrong:\n>>Task 'x' not found.\n\nBUILD FAILED in 1s",
    ),
    "an unknown linter": ("lint", f"checking\n>>rules/a.dsl:12:3: trailing comma\n1 file checked\n{EXIT}"),
    "a hint near the exit over an error far from it": (
        "other",
        "error: no cache\n" + "working\n" * 5000 + f">>cannot open the manifest\n{EXIT}",
    ),
    "a crash": (
        "crash",
        f"test_a.py ..>\n>>Fatal Python error: Segmentation fault\n\nCurrent thread:\n{EXIT}",
    ),
    "Travis, with errors in after_script": (
        "other",
        """
        travis_time:start:1\r$ ./check
        >>could not open the manifest
        The command "./check" exited with 1.
        travis_time:start:2\r$ ./report
        could not find a report
        Done. Your build exited with 1.
        """,
    ),
    "an error that a passing test provoked": (
        "other",
        f"Error: boom\n    at run (a.js:1:1)\n  ✓ survives\n>>cannot open the manifest\n{EXIT}",
    ),
    "an error that the build went on from": (
        "other",
        f"fatal: no tags\nCompiling app\n>>cannot open the manifest\n{EXIT}",
    ),
    "the kind of failure that the totals count": (
        "test",
        f"fixture.c:1:1: error: on purpose\n>>FAIL in (sum) (a.clj:7)\n1 failures, 0 errors.\n{EXIT}",
    ),
    "a failed test, not the error of a later one": (
        "test",
        f">>app.SumTest > adds FAILED\napp.SumTest > throws PASSED\nKeyError: 'logged'\n{EXIT}",
    ),
    "any error that points into the source": (
        "build",
        ">>error: casting may lose bits\n  --> src/a.rs:1:5\n"
        + "   Compiling b\n" * 50
        + f"cannot go on\n{EXIT}",
    ),
    "a dump of config.log": (
        "build",
        f"conftest.c:9:1: error: probe\n>>configure: error: zlib is required\n{EXIT}",
    ),
    "a time limit": ("timeout", "error: no cache\n>>No output has been received in the last 10m0s, stalled"),
}


@pytest.mark.parametrize("case", LOGS)
def test_the_line_that_explains(read, case):
    cause, log = LOGS[case]
    lines = [line.removeprefix(" " * 8) for line in log.lstrip("\n").split("\n")]
    (expected,) = (number for number, line in enumerate(lines, 1) if line.startswith(">>"))
    best = read("\n".join(line.removeprefix(">>") for line in lines).encode()).best
    assert (best.line, best.cause, best.generic) == (expected, cause, False)


@pytest.mark.parametrize(
    "log",
    [
        "Compiling error-chain v0.12\ngcc -Werror -c error.c\n0 errors, 0 warnings\nDone\n",
        "test_a.py::test_error[ValueError: x] PASSED\n== 1 passed, 1 xfailed in 1s ==\n",
        "ValueError: logged and handled\n== 3 passed in 0.1s ==\n",
        "curl: (6) Could not resolve host: a.test.org\nRetrying in 1 s\nsaved\n",
        "error: no cache\nFinished: SUCCESS\n",
        'error: no cache\nThe command "make" exited with 0.\n\nDone. Your build exited with 0.\n',
    ],
)
def test_a_passing_log_has_no_line(read, log):
    assert read(log).best is None


@pytest.mark.parametrize(
    "log",
    [
        EXIT,
        "working\nmake: *** [all] Error 2\n" + EXIT,
        "Error: build failed\n" + EXIT,
        "##[group]Run a\na.c:1:1: error: only a probe\n##[group]Run b\n" + EXIT,
        "error: no cache\nSuccessfully installed six\n" + EXIT,
    ],
)
def test_a_line_that_may_not_be_the_cause_is_generic(read, log):
    assert read(log).best.generic


def test_a_script_s_last_words_say_more_than_its_exit_code(read):
    best = read(f"Checking commits\nCommit 1a2b has no sign-off\n\nmake: *** [a] Error 1\n{EXIT}").best
    assert (best.line, best.generic) == (2, True)


def test_a_cut_travis_log_does_not_blame_a_setup_command_that_passed(read):
    log = "travis_time:start:1\nerror: no cache\ntravis_fold:end:install.1\ntravis_time:start:2\nworking\n"
    assert read(log).best is None


def test_the_step_is_named_by_the_log_unless_it_is_given(read):
    log = "##[group]Run make all\na.c:1:1: error: bad\n" + EXIT
    assert [read(log).best.step, read(log, step="Build").best.step] == ["make all", "Build"]


def test_errors_of_a_passing_log_are_discounted(read, tmp_path):
    passing = tmp_path / "passing.log"
    passing.write_text("03:04:05 error: telemetry to port 4011 is off\n")
    log = "cannot open the manifest\nerror: telemetry to port 5822 is off\n" + EXIT
    assert [read(log).best.line, read(log, passing=passing).best.line] == [2, 1]
    passing.write_bytes(b"\x1f\x8b damaged")
    assert read(log, passing=passing).best.line == 2


def others(explanation):
    return [finding.text for finding in explanation.others]


def test_a_second_compiler_error_is_listed_once(read):
    log = "a.c:1:1: error: one\nb.c:2:1: error: two\nb.c:2:1: error: two\nmake: *** [a] Error 1\n" + EXIT
    assert others(read(log)) == ["b.c:2:1: error: two"]


@pytest.mark.parametrize("later", ["a.py:3: error: Bad type  [misc]", "KeyError: 'coverage'"])
def test_a_failed_test_hides_nothing_that_follows(read, later):
    explanation = read(
        "=== FAILURES ===\n___ test_a ___\nE   assert 0\n"
        "--- Captured stdout call ---\nx.c:1:1: error: its own\n=== short test summary info ===\n"
        f"FAILED a.py::test_a - assert 0\n== 1 failed in 1s ==\n{later}\n{EXIT}"
    )
    assert {explanation.best.text, *others(explanation)} - {"E   assert 0"} == {later}


def test_a_coverage_gate_is_a_check_of_its_own(read):
    log = "FAILED a.py::test_a - assert 0\nFAIL Required test coverage of 90% not reached.\n1 failed in 1s\n"
    explanation = read(log + EXIT)
    assert (2, "lint") in [(each.line, each.cause) for each in (explanation.best, *explanation.others)]


def test_another_failed_step_is_listed_even_if_unexplained(read):
    explanation = read(f"##[group]Run a\na.c:1:1: error: bad\n{EXIT}##[group]Run b\n{EXIT}")
    assert [(finding.step, finding.generic) for finding in explanation.others] == [("b", True)]


def test_a_group_that_a_script_opens_is_no_step(read):
    log = (
        "##[group]Run ./ci\nshell: sh\n##[endgroup]\n"
        "##[group]Run mypy\na.py:1: error: Bad  [misc]\n##[endgroup]\n"
        "##[group]Run cc\na.c:1:1: error: bad\n##[endgroup]\n"
    )
    explanation = read(log + EXIT)
    assert (explanation.best.line, explanation.best.step) == (5, "./ci")
    assert others(explanation) == ["a.c:1:1: error: bad"]


def test_too_many_failures_end_in_one_that_matches_nothing(read):
    explanation = read("".join(f"a.c:{line}:1: error: bad\n" for line in range(1, 3000)) + EXIT)
    assert len(explanation.others) == MAX_OTHERS + 1
    assert explanation.others[-1].generic
