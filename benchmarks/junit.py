"""``qtest triage`` on JUnit reports, whole process, beside junitparser merely reading them."""

import random
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.figure import QTEST, Figure, cost

PEER = """
import sys, junitparser
print(sum(bool(case.result) for suite in junitparser.JUnitXml.fromfile(sys.argv[1]) for case in suite))
"""


@dataclass(frozen=True)
class Dialect:
    """How one producer spells a report. The texts are filled in for each suite and case."""

    root: str
    suite: str
    suite_size: int
    case: str
    passed: str
    skipped: str
    failed: str


_JAVA_TRACE = "java.lang.AssertionError: {draw} steps off\n" + "\tat org.app.Steps.step(Steps.java:7)\n" * 20
_NODE_TRACE = "Error: {draw} steps off\n" + "    at Object.step (/ci/app/steps.js:7:9)\n" * 20
DIALECTS = {
    "pytest": Dialect(
        '<testsuites name="pytest tests">',
        '<testsuite name="pytest">',
        sys.maxsize,
        '<testcase classname="suites.test_{file}.TestOp{group}" name="test_case_{number}_x86" time="{time}"',
        " />",
        '><skipped type="pytest.skip" message="no GPU">test_{file}.py:{group}: no GPU</skipped></testcase>',
        '><failure message="AssertionError: {draw} steps off">'
        + "    step()\n" * 20
        + "&gt;   check(x)\nE   AssertionError</failure></testcase>",
    ),
    "Surefire": Dialect(
        "<testsuites>",
        '\n<testsuite name="org.app.Op{group}Test" time="1.5" xsi:noNamespaceSchemaLocation="surefire.xsd"'
        ' xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">\n',
        200,
        '  <testcase name="handles(String, int)[{number}]" classname="org.app.Op{group}Test" time="{time}"',
        "/>\n",
        '>\n    <skipped message="no GPU"/>\n  </testcase>\n',
        '>\n    <failure message="{draw} steps off" type="java.lang.AssertionError">'
        f"<![CDATA[{_JAVA_TRACE}]]></failure>\n  </testcase>\n",
    ),
    "Jest": Dialect(
        '<testsuites name="jest tests">',
        '\n  <testsuite name="Op {group}" timestamp="2027-01-02T03:04:05" time="1.5">\n',
        25,
        '    <testcase classname="Op {group} doesn&apos;t drop row {number}"'
        ' name="Op {group} doesn&apos;t drop row {number}" time="{time}"',
        ">\n    </testcase>\n",
        ">\n      <skipped/>\n    </testcase>\n",
        f">\n      <failure>{_NODE_TRACE}</failure>\n    </testcase>\n",
    ),
    "gotestsum": Dialect(
        "<testsuites>",
        '\n\t<testsuite time="1.5" name="example.org/app/op{file}">\n\t\t<properties>\n\t\t\t'
        '<property name="go.version" value="go1.25"></property>\n\t\t</properties>\n',
        2000,
        '\t\t<testcase classname="example.org/app/op{file}" name="TestOp{group}/row_{number}" time="{time}"',
        "></testcase>\n",
        '>\n\t\t\t<skipped message="=== RUN   TestOp{group}/row_{number}&#xA;    op_test.go:7: no GPU&#xA;">'
        "</skipped>\n\t\t</testcase>\n",
        '>\n\t\t\t<failure message="Failed" type="">    op_test.go:9: {draw} steps off&#xA;</failure>'
        "\n\t\t</testcase>\n",
    ),
}


def write_report(path: Path, cases: int, dialect: Dialect = DIALECTS["pytest"]) -> None:
    """2% of its cases are skipped and 0.1% fail, the first among them."""
    generator = random.Random(cases)
    with path.open("w") as file:
        file.write(f'<?xml version="1.0" encoding="utf-8"?>{dialect.root}')
        for number in range(cases):
            draw = generator.random() if number else 0
            ending = dialect.failed if draw < 0.001 else dialect.skipped if draw < 0.021 else dialect.passed
            opening = "" if number % dialect.suite_size else dialect.suite
            if number and opening:
                file.write("</testsuite>")
            time = f"{generator.expovariate(20):.3f}"
            text = opening + dialect.case + ending
            file.write(
                text.format(file=number // 2000, group=number // 200, number=number, time=time, draw=draw)
            )
        file.write("</testsuite></testsuites>")


def measure() -> Iterator[Figure]:
    sizes = [("pytest", 50), ("pytest", 50_000), *((producer, 500_000) for producer in DIALECTS)]
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        for producer, cases in sizes:
            write_report(report, cases, DIALECTS[producer])
            ours = cost([*QTEST, "triage", report], expect=1)
            peer = cost([sys.executable, "-c", PEER, report])
            name = f"Triage of {cases:,} cases in JUnit as {producer} writes it"
            yield Figure(name, str(ours), "junitparser, reading only", str(peer))
