"""``qtest triage`` on JUnit reports, whole process, beside junitparser merely reading them."""

import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figure import QTEST, Figure, cost

PEER = """
import sys, junitparser
print(sum(bool(case.result) for suite in junitparser.JUnitXml.fromfile(sys.argv[1]) for case in suite))
"""


def write_report(path: Path, cases: int, failing: float = 0.001, skipped: float = 0.02) -> None:
    """A report as pytest writes it. Its first case fails."""
    generator = random.Random(cases)
    with path.open("w") as file:
        file.write('<?xml version="1.0" encoding="utf-8"?><testsuites><testsuite name="pytest">')
        for number in range(cases):
            draw = generator.random() if number else 0
            file.write(f'<testcase classname="suites.test_{number // 2000}.TestOp{number // 200}" ')
            file.write(f'name="test_case_{number}_x86" time="{generator.expovariate(20):.3f}"')
            if draw < failing:
                trace = "    step()\n" * 20 + "&gt;   check(x)\nE   AssertionError"
                file.write(
                    f'><failure message="AssertionError: {draw} steps off">{trace}</failure></testcase>'
                )
            elif draw < failing + skipped:
                file.write(
                    '><skipped type="pytest.skip" message="no GPU">a.py:1: no GPU</skipped></testcase>'
                )
            else:
                file.write(" />")
        file.write("</testsuite></testsuites>")


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        for cases in (50, 50_000, 500_000):
            write_report(report, cases)
            ours = cost([*QTEST, "triage", report], repeat=5, expect=1)
            peer = cost([sys.executable, "-c", PEER, report], repeat=5)
            yield Figure(
                f"Triage of a JUnit report of {cases:,} cases",
                str(ours),
                "junitparser, reading only",
                str(peer),
            )
