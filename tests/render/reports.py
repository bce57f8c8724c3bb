"""Reports for the tests of the comment and of the HTML page."""

from qtest.triage.assess import assess
from qtest.triage.model.findings import Cause, Explanation, Finding
from qtest.triage.model.report import (
    Changes,
    Commit,
    Counts,
    Failure,
    Group,
    Numbers,
    Past,
    Report,
    Skips,
    Status,
    Verdict,
)
from qtest.triage.model.results import Error, KnownDefect, Outcome, Results, Try
from qtest.triage.model.run import Job, Run

TOKEN = "ghp_" + "a1B2" * 9
HOSTILE = [
    "@everyone and @acme/admins, see #1, GH-2 and acme/quant#3 :tada:",
    "![x](https://evil.example/x.png) <img src=x onerror=alert(1)> [a](javascript:alert(1))",
    "</details></summary></code></pre></script><script>alert(1)</script><!--",
    "```\n# heading\n@everyone\n````\n~~~\n<h1>",
    "`" * 300 + " @everyone <b>",
    "\r# heading\r\n> quote\u2028- item\x00\x1b[31m\u202e",
    "https://evil.example www.evil.example me@evil.example $x$ &#64;everyone \\",
    '" onmouseover="alert(1)" \' {{ 7 * 7 }} \ud800',
    "1. item",
    " ",
]


def failed(message, detail=""):
    return Try(Outcome.FAILED, 0.5, (Error(message, detail),))


def report_of(results, **job):
    """The real triage of one job of a pull request."""
    jobs = (Job("test", "cpu", "failure", results, **job),)
    return assess(Run("1", "9919fd9", jobs, pull_request=7))


def saturated(text, size=1, url="https://ci.example/1", verdicts=Verdict):
    """A report with every verdict and section, in which ``text`` fills every field that a run can set."""
    error = Error(text, text, text)
    attempt = Try(Outcome.FAILED, 1.0, (error,), text, text)
    labels = {"op": text, "backend": text, "known_defect": "wrong"}
    environment = {text: text}
    results = Results(
        passed={"known": 1.0},
        tries={text: [attempt]},
        labels={text: labels, "known": labels | {"op": f"{text}2"}},
        environment=environment,
        defects={"wrong": KnownDefect(text, text, text, text)},
    )
    before = Results(passed={"known": 1.0}, environment=environment)
    job = Job(text, text, "failure", results, step=text, url=url)
    texts = dict.fromkeys(("reason", "headline", "warning", "reproduce"), text)
    texts |= {
        "owners": (text,),
        "numbers": (Numbers(text, text),),
        "began": (text, text),
        "suspects": (Commit(text, text, text),),
    }
    evidence = (
        {"test": text, "tries": (attempt,), "error": error, "past": (Past(text, "passed"),)},
        {"test": None, "finding": Finding(2, text, Cause.OTHER, (text,) * 3, 1, text)},
    )
    groups = [
        Group(
            (Failure(job, verdict=verdict, confirmed=False, status=Status.FAIL, **texts, **each),) * 5,
            (text,),
            text,
        )
        for verdict in verdicts
        for each in evidence
    ]
    tests = ((text, text),) * size
    return Report(
        Run(text, text, (job,), text, 7, text),
        Status.FAIL,
        Counts(100_000, 95_000, 5_000, 0, 0),
        tuple(groups) * size,
        waiting=(Job(text, text, None, Results(), url=url),) * size,
        changes=Changes(tests, tests, tests, (text,) * size, tests),
        against=Run(text, text, (Job(text, text, "success", before),)),
        skips=(Skips(text, text, 1, (text,)),),
        notes=(text,) * size,
    )


PASSED = Try(Outcome.PASSED, 2.0)
WRONG = KnownDefect("cat_strides", "It ignores strides.", "silent wrong result", "Call contiguous().")
REFUSED = KnownDefect("pad_refused", "It refuses to pad.", "refusal")
LONG_JOB = "linux-jammy-py3.11-gcc11 / test (default, 1, 5, linux.2xlarge)"


def operator_results(defects=None, **tries):
    """Each keyword is ``OP_BACKEND``, and so is each key of ``defects``."""
    results = Results()
    for name, attempts in tries.items():
        test = f"test_ops.py::test_{name}"
        results.labels[test] = dict(zip(("op", "backend"), name.rsplit("_", 1), strict=True))
        for attempt in attempts:
            results.add(test, attempt)
    for name, defect in (defects or {}).items():
        results.labels[f"test_ops.py::test_{name}"]["known_defect"] = defect.id
        results.defects[defect.id] = defect
    return results


def everyday():
    """A pull request with a new failure, a flake, a failed build, two defects and some skips."""
    error = Error("AssertionError: off by one", f"in requantize, after add\n{'x' * 300}")
    results = operator_results(
        add_x86=[PASSED],
        add_qnnpack=[failed("KeyError: 'axis'"), PASSED],
        mul_x86=[Try(Outcome.FAILED, 0.5, (error,), output="calibrating")] * 2,
        mul_qnnpack=[Try(Outcome.SKIPPED, reason="unsupported: no kernel")],
        cat_x86=[Try(Outcome.XFAILED, reason="known")],
        cat_qnnpack=[Try(Outcome.SKIPPED, reason="slow")],
        embedding_bag_4bit_rowwise_offsets_with_padding_x86=[PASSED],
        defects={"cat_x86": WRONG, "embedding_bag_4bit_rowwise_offsets_with_padding_x86": REFUSED},
    )
    line = "a.c:1: error: no such type"
    explanation = Explanation(Finding(8, line, Cause.BUILD, ("cc a.c", line), 7))
    jobs = (
        Job("test (2)", "cpu", "success", Results(passed={"test_other.py::test_a": 1.5})),
        Job(LONG_JOB, "cpu", "failure", results),
        Job("build", "build", "failure", Results(), has_report=False, explanation=explanation),
    )
    steady = operator_results(mul_x86=[PASSED], add_qnnpack=[PASSED])
    trunk = [Run(commit, commit, (Job("test", "cpu", "success", steady),)) for commit in ("older", "base")]
    return assess(Run("1", "head", jobs, pull_request=7, base="base"), trunk=trunk)
