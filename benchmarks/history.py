"""The history at size: each run adds tests, flakes and has its own durations."""

import json
import random
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.figure import QTEST, Figure, cost
from benchmarks.junit import write_report
from qtest.triage.history import open_history
from qtest.triage.model.ids import file_of
from qtest.triage.model.results import Outcome, Results, Try
from qtest.triage.model.run import Job, Run
from qtest.triage.readers.junit import read_junit

TESTS, RUNS = 100_000, 1_000
FLAKY_TESTS, FLAKES_PER_RUN = 800, 30


def _fill(location: Path, report: Results) -> None:
    generator = random.Random(0)
    failed = {test: tries[0] for test, tries in report.tries.items() if tries[0].outcome.failing}
    tests = [*report.passed, *failed]
    flaky, error = [*failed, *generator.sample(tests, FLAKY_TESTS)], next(iter(failed.values()))
    durations = [generator.expovariate(20) for _ in range(2 * TESTS)]
    history, start = open_history(location), datetime(2026, 1, 1, tzinfo=UTC)
    for number in range(RUNS):
        tests.append(f"{generator.choice(tests)}_{number}")
        results = Results(passed=dict(zip(tests, durations[number:], strict=False)))
        for test in set(generator.sample(flaky, FLAKES_PER_RUN)):
            results.tries[test] = [failed.get(test, error), Try(Outcome.PASSED, results.passed.pop(test))]
        jobs = (Job("test", "test", "success", results),)
        history.record(Run(str(number), f"c{number}", jobs, time=start + timedelta(hours=number)))


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, history = Path(scratch), Path(scratch, "history")
        write_report(folder / "job.xml", TESTS)
        report = read_junit(folder / "job.xml")
        _fill(history, report)
        edited = sorted(set(map(file_of, report.passed)))  # The change lacks the tests that trunk has added.
        jobs = [{"name": "test", "conclusion": "failure", "junit": ["job.xml"]}]
        (folder / "run.json").write_text(
            json.dumps(
                {"id": "x", "commit": "x", "base": f"c{RUNS - 1}", "changed_files": edited, "jobs": jobs}
            )
        )
        size = f"{RUNS:,} runs of {TESTS:,} tests"

        alone = cost([*QTEST, "triage", folder], expect=1)
        ours = cost([*QTEST, "triage", folder, "--history", history], expect=3)
        yield Figure(f"Triage against {size}", str(ours), "without history", str(alone))
        stored = sum(path.stat().st_size for path in history.rglob("*.gz")) / 1e6
        reports = RUNS * (folder / "job.xml").stat().st_size / 1e6
        yield Figure(f"Size of {size}", f"{stored:.0f} MB", "their JUnit reports", f"{reports:,.0f} MB")
        for command in ("history", "history --format html", "quarantine", "record ."):
            ours = cost([*QTEST, *command.split(), "--history", history], cwd=folder, repeat=1)
            yield Figure(f"`qtest {command}` on {size}", str(ours), "triage without history", str(alone))
