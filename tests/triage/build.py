"""Small runs, reports and run folders for tests."""

import json
from datetime import UTC, datetime, timedelta
from xml.sax.saxutils import quoteattr

from click.testing import CliRunner

from qtest.cli import main
from qtest.triage.assess import assess
from qtest.triage.model.findings import Cause, Explanation, Finding
from qtest.triage.model.results import Error, Outcome, Results, Try, still_fails
from qtest.triage.model.run import Job, Run

PASS = Try(Outcome.PASSED, 0.5)
SKIP = Try(Outcome.SKIPPED, reason="no GPU")
TEST = "tests/test_conv.py::TestConv::test_pad_x86"
OTHER = "tests/test_conv.py::TestConv::test_stride_x86"
START = datetime(2027, 1, 1, tzinfo=UTC)


def fail(*messages, detail=""):
    return Try(
        Outcome.FAILED, 0.5, tuple(Error(message, detail) for message in messages or ["ValueError: boom"])
    )


def results(tests, **fields):
    made = Results(**fields)
    for test, tries in tests.items():
        for attempt in tries:
            made.add(test, attempt)
    return made


def job(tests=None, conclusion="auto", name="test", config="x86", attempt=1, explanation=None, **fields):
    """A job with a report of ``tests``, or with no report if that is None."""
    if conclusion == "auto":
        conclusion = "failure" if any(map(still_fails, tests.values())) else "success"
    made = results(tests or {}, **fields)
    return Job(name, config, conclusion, made, attempt, has_report=tests is not None, explanation=explanation)


def log(text, cause=Cause.BUILD, generic=False, others=(), tests=None):
    findings = [Finding(7, line, cause, generic=generic) for line in (text, *others)]
    return Explanation(findings[0], tuple(findings[1:]), results(tests) if tests else None)


def trunk(number, *jobs, **fields):
    fields = {"id": str(number), "commit": f"c{number}", "time": START + timedelta(hours=number)} | fields
    return Run(jobs=jobs, **fields)


def trunk_of(*histories):
    """One trunk run for each list of tries of TEST."""
    return [trunk(number, job({TEST: tries, OTHER: [PASS]})) for number, tries in enumerate(histories, 1)]


def change(*jobs, base="c1", **fields):
    return Run(
        "pr", "head", jobs, pull_request=7, base=base, **({"time": START + timedelta(days=99)} | fields)
    )


def verdicts(run, runs=(), **options):
    """The status, and each failure as (test, verdict, confirmed)."""
    report = assess(run, trunk=runs, **options)
    return report.status, [(each.test, each.verdict, each.confirmed) for each in report.failures]


def junit(cases, suite='name="pytest"'):
    """A report from {name: message of its failure, or None}."""
    elements = "".join(
        f'<testcase classname="tests.test_conv.TestConv" name={quoteattr(name)} time="0.25">'
        + (f"<failure message={quoteattr(message)}/>" if message else "")
        + "</testcase>"
        for name, message in cases.items()
    )
    return f"<testsuites><testsuite {suite}>{elements}</testsuite></testsuites>"


def write_folder(folder, cases, entry=None, **fields):
    """A hand-written run folder with one job."""
    folder.mkdir(parents=True)
    (folder / "job.xml").write_text(junit(cases), "utf-8")
    conclusion = "failure" if any(cases.values()) else "success"
    jobs = [{"name": "test", "conclusion": conclusion, "junit": ["job.xml"]} | (entry or {})]
    (folder / "run.json").write_text(
        json.dumps({"id": folder.name, "commit": folder.name, "jobs": jobs} | fields)
    )
    return folder


def qtest(*arguments):
    return CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)


def triage(*arguments):
    """The exit code and the JSON of ``qtest triage``."""
    result = qtest("triage", *arguments, "--format", "json")
    assert result.stdout, result.stderr
    return result.exit_code, json.loads(result.stdout)
