"""Tools that wrap the real cause in lines of their own."""

import pytest

EXIT = "##[error]Process completed with exit code 1.\n"


def torchrun(
    error, others="  <NO_OTHER_FAILURES>", exitcode=1, traceback="To enable traceback see: the docs"
):
    return f"""\
##[group]Run torchrun --nproc-per-node 2 train.py
##[endgroup]
{error}
E0102 10:00:00.6 21 api.py:869] failed (exitcode: {exitcode}) local_rank: 1
Traceback (most recent call last):
  File "launcher/api.py", line 269, in launch_agent
    raise ChildFailedError(
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
============================================================
train.py FAILED
------------------------------------------------------------
Failures:
{others}
------------------------------------------------------------
Root Cause (first observed failure):
[0]:
  exitcode  : {exitcode} (pid: 26)
  error_file: <N/A>
  traceback : {traceback}
============================================================
{EXIT}"""


PEER = "[rank0]: RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:5100"
GINKGO = f"""\
Will run 3 of 3 specs
•
------------------------------
• [FAILED] [0.001 seconds]
Cart with a coupon [It] takes the discount off
/src/cart_test.go:20

  Timeline >>
  [FAILED] in [It] - /src/cart_test.go:25 @ 01/02/27 03:04:05.6
  << Timeline

  [FAILED] Expected
      <int>: 90
  to equal
      <int>: 80
  In [It] at: /src/cart_test.go:25 @ 01/02/27 03:04:05.6
------------------------------
•

Summarizing 1 Failure:
  [FAIL] Cart with a coupon [It] takes the discount off
  /src/cart_test.go:25

Ran 3 of 3 Specs in 0.003 seconds
FAIL! -- 2 Passed | 1 Failed | 0 Pending | 0 Skipped
--- FAIL: TestCart (0.00s)
FAIL
FAIL\ttest.org/cart\t0.012s
{EXIT}"""
HOOKS = f"""\
check yaml...............................................................Passed
check licences...........................................................Failed
- hook id: licences
- exit code: 1

vendor/tiny.py has no header

fix end of files.........................................................Failed
- hook id: end-of-file-fixer
- files were modified by this hook
black....................................................................Passed
pre-commit hook(s) made changes.
All changes made by hooks:
diff --git a/a.txt b/a.txt
{EXIT}"""


def bazel(result):
    return f"""\
INFO: Build completed, 1 test FAILED, 5 total actions
//lib:mul_test                     PASSED in 0.1s
//lib:sum_test                     {result} in 60.0s
Executed 2 out of 2 tests: 1 test passes and 1 fails locally.
{EXIT}"""


@pytest.mark.parametrize(
    ("log", "cause", "text"),
    [
        (torchrun("[rank1]: ValueError: scale is 0"), "other", "ValueError: scale is 0"),
        (
            torchrun(f"[rank1]:KeyError: 'bias'\n{PEER}", others="[1]:\n  rank : 0"),
            "other",
            "KeyError: 'bias'",
        ),
        (
            torchrun("step 3", exitcode=-9, traceback="Signal 9 (SIGKILL) received by PID 26"),
            "crash",
            "SIGKILL",
        ),
        (bazel("TIMEOUT"), "timeout", "//lib:sum_test"),
        (bazel("FAILED"), "test", "//lib:sum_test"),
        (HOOKS, "lint", "vendor/tiny.py has no header"),
        (GINKGO, "test", "takes the discount off"),
        (f"[ERROR] https://test.org/a | Failed: Network error: connection reset\n{EXIT}", "lint", "test.org"),
        (f"https://test.org/a: 503 Service Unavailable\nERROR: 1 dead links found!\n{EXIT}", "other", "503"),
        ("##[error]Error: pod failed to come online with error: Error: backoff timeout\n", "infra", "pod"),
        (
            "Error response from daemon: manifest unknown\n##[error]Docker pull failed with exit code 1\n",
            "other",
            "",
        ),
    ],
)
def test_the_real_cause_is_named(read, log, cause, text):
    best = read(log).best
    assert best.cause == cause and text in best.text and not best.generic


def test_a_rank_that_says_nothing_is_not_explained_by_the_launcher(read):
    assert read(torchrun("step 3")).best.generic


def test_each_failed_hook_counts(read):
    assert [other.text[:16] for other in read(HOOKS).others][:1] == ["fix end of files"]


def test_ginkgos_specs_are_the_tests_and_not_their_suite(read):
    found = read(GINKGO)
    ((test, tries),) = found.tests.tries.items()
    assert test == "Cart with a coupon [It] takes the discount off"
    assert tries[0].errors[0].message.split("\n") == ["Expected", "<int>: 90", "to equal", "<int>: 80"]
    assert (found.lines[test].line, found.others, found.tests.gaps) == (12, (), [])


def test_a_far_harmless_line_does_not_explain_a_silent_death(read):
    work = "".join(f"part {number} loaded\n" for number in range(300))
    assert read(f"error handlers ready\n{work}{EXIT}").best.generic
    stack = "\tat org.Frame.call(Frame.java:1)\n" * 300
    assert not read(f"java.lang.IllegalStateException: closed\n{stack}{EXIT}").best.generic


@pytest.mark.parametrize(
    ("ending", "further"),
    [
        (EXIT, 0),
        (EXIT.replace("1", "137"), 1),
        (EXIT.replace("1", "4"), 1),
        ("make: *** [test] Error 1\n" + EXIT.replace("1", "2"), 0),
        ("ERROR: file or directory not found: tests/gone\n" + EXIT, 1),
        ("  py311: FAIL code 1\n" + EXIT, 0),
        ("  py311: FAIL code 1\n  lint: FAIL code 1\n" + EXIT, 1),
    ],
)
def test_failed_tests_account_only_for_their_own_exit(read, ending, further):
    found = read(f"FAILED a.py::test_a - assert 0\n== 1 failed in 1s ==\n{ending}")
    assert (len(found.others), found.failure_count) == (further, 1)


@pytest.mark.parametrize("ending", ["", "\n"])
@pytest.mark.parametrize("log", [HOOKS, GINKGO, torchrun("ValueError: scale is 0")])
def test_a_log_with_only_carriage_returns_keeps_its_errors(read, log, ending):
    found, usual = read((log.replace("\n", "\r") + ending).encode()), read(log)
    assert (found.best.line, found.best.text, found.best.context) == (1, usual.best.text, (usual.best.text,))
    assert found.tests == usual.tests


@pytest.mark.parametrize(
    ("log", "line"),
    [
        ("=== FAILURES ===\n___ test_a ___\n>   assert x\nE   assert 0\n=== 1 failed in 1s ===\n", 4),
        ("collected\nFAILED a.py::test_a - assert 0\n", 2),
        ('FAIL: test_a (a.T)\nTraceback:\n  File "a.py", line 1\n    f()\nAssertionError: no\n', 5),
        ("--- FAIL: TestA (0.00s)\n    a_test.go:9: no\nFAIL\tpkg\t0.1s\n", 2),
        ("[ RUN      ] A.B\na.cc:3: Failure\nValue of: x\n[  FAILED  ] A.B (0 ms)\n", 3),
        ("test a ... FAILED\n---- a stdout ----\nthread 'a' panicked at a.rs:1:1:\nno\n", 4),
    ],
)
def test_a_failed_test_has_its_line_and_context(read, log, line):
    found = read(log)
    (finding,) = (found.lines[test] for test in found.tests.tries)
    assert finding.line == line and finding.text in finding.context[line - finding.context_start]


def test_no_secret_leaves_the_reader(read):
    token = "ghp_" + "a1B2" * 9
    long = f"error: {'x' * 480} {token} {'y' * 2000}"
    log = f"##[group]Run deploy {token}\n##[endgroup]\n{long}\nFAILED a.py::test[{token}] - {token}\n{EXIT}"
    assert token[:9] not in repr(read(log))
