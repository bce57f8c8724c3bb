"""Time and size of the comment and of the HTML report for a very large, very broken run."""

import random
import time
from collections.abc import Iterable
from itertools import cycle

from benchmarks.figure import Figure
from qtest.triage.assess import assess
from qtest.triage.model.results import Error, Outcome, Results, Try
from qtest.triage.model.run import Job, Run
from qtest.triage.render import html, markdown

TESTS = 100_000
FAILURES = 5_000
SHARDS = 8
BACKENDS = ("x86", "fbgemm", "qnnpack", "onednn")


def large_run() -> Run:
    """Every failure has a traceback of its own, and there are a thousand causes among them."""
    rng = random.Random(0)
    failing = set(rng.sample(range(TESTS), FAILURES))
    shards = [Results() for _ in range(SHARDS)]
    for number, results, backend in zip(range(TESTS), cycle(shards), cycle(BACKENDS), strict=False):
        op = f"op_{number // 500}"
        test = f"suites/ops/test_{op}.py::TestOp::test_case_{number}_{backend}"
        results.labels[test] = {"op": op, "backend": backend}
        if number in failing:
            results.tries[test] = [_failed_try(test, cause=rng.randrange(1000))] * 3
        else:
            results.passed[test] = rng.random()
    jobs = (Job(f"test ({index})", "cpu", "failure", results) for index, results in enumerate(shards, 1))
    return Run("1", "9919fd9", tuple(jobs), pull_request=1)


def _failed_try(test: str, cause: int) -> Try:
    message = f"AssertionError: kernel_{cause} disagrees with its reference"
    frames = "".join(f'  File "{test}", line {line}, in check\n    compare(out, ref)\n' for line in range(12))
    return Try(Outcome.FAILED, 0.5, (Error(message, frames + message),))


def measure() -> Iterable[Figure]:
    report = assess(large_run())
    scale = f"{TESTS:,} tests, {FAILURES:,} failures"
    every_traceback = sum(
        len(error.detail) for failure in report.failures for one in failure.tries for error in one.errors
    )
    baselines = (
        ("Comment", markdown.render, "GitHub's limit", f"{markdown.COMMENT_BYTES / 1e3:,.1f} kB"),
        ("HTML report", html.render, "its tracebacks as plain text", f"{every_traceback / 1e3:,.1f} kB"),
    )
    for name, render, baseline, baseline_size in baselines:
        start = time.process_time()
        size = len(render(report).encode())
        seconds = time.process_time() - start
        yield Figure(
            f"{name}: {scale}", f"{seconds:.2f} s CPU, {size / 1e3:,.1f} kB", baseline, baseline_size
        )
