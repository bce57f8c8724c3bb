"""What ``qtest run`` costs over plain pytest with the same workers, and how fast its journal is read."""

import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from benchmarks.figure import Figure, cost
from qtest.protocol.journal import encode
from qtest.triage.formats import events
from qtest.triage.model.results import Outcome, Try
from qtest.triage.readers.journal import read_journal
from qtest.triage.readers.junit import read_junit
from qtest.triage.render.junit import write_junit

# Busy rather than asleep, so that CPU time shows the share of the overhead on a loaded machine too.
_SUITE = """
import time
import pytest

@pytest.mark.parametrize("number", range({tests}))
def test_busy(number):
    end = time.process_time() + {seconds}
    while time.process_time() < end:
        pass
"""
FILES = 20


def _overhead(folder: Path, tests: int, seconds: float, workers: int) -> Figure:
    folder.mkdir()
    for number in range(FILES):
        (folder / f"test_{number}.py").write_text(_SUITE.format(tests=tests // FILES, seconds=seconds))
    arguments = [f"-n{workers}", "-q", "-pno:asyncio", "."]
    plain = cost([sys.executable, "-m", "pytest", *arguments], folder, repeat=1)
    ours = cost([sys.executable, "-m", "qtest", "run", *arguments], folder, repeat=1)
    return Figure(
        f"run {tests:,} green tests of {seconds * 1000:g} ms with -n{workers}",
        f"{ours.wall:.1f} s, CPU {ours.cpu:.1f} s ({ours.cpu / plain.cpu - 1:+.1%})",
        "plain pytest",
        f"{plain.wall:.1f} s, CPU {plain.cpu:.1f} s",
    )


def _reading(folder: Path, count: int = 100_000) -> Figure:
    tests = tuple(
        f"suites/ops/test_{number % 50}.py::TestOp::test_values_{number}_x86" for number in range(count)
    )
    lines: list[events.Event] = [events.Opened(events.SCHEMA), events.Collected(tests)]
    for test in tests:
        lines += [events.Started("1", test), events.Entered("1", "call"), events.Entered("1", "teardown")]
        lines.append(events.Tried("1", test, Try(Outcome.PASSED, 0.01), {"backend": "x86"}))
    journal, junit = folder / "journal.jsonl", folder / "junit.xml"
    journal.write_bytes(b"".join(map(encode, [*lines, events.Closed()])))
    del lines
    write_junit(junit, "job", read_journal(journal), {})
    seconds = []
    for reader, path in ((read_journal, journal), (read_junit, junit)):
        start = time.process_time()
        assert len(reader(path)) == count
        seconds.append(f"{time.process_time() - start:.2f} s")
    return Figure(f"read the journal of {count:,} tests, CPU", seconds[0], "the same run's JUnit", seconds[1])


def measure() -> Iterable[Figure]:
    """About three minutes on two cores: the target is stated for suites of a minute."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield _reading(folder)
        yield _overhead(folder / "usual", tests=3_000, seconds=0.02, workers=2)
        yield _overhead(folder / "tiny", tests=20_000, seconds=0.0, workers=0)
