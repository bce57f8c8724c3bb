"""An explanation as ``qtest explain`` prints it."""

import json

from msgspec.structs import asdict

from qtest.triage.model.findings import Cause, Explanation, Finding
from qtest.triage.model.results import Results, Try
from qtest.triage.text import clean

_LISTED = 20
_NO_FINDING = {"line": None, "text": None, "cause": Cause.OTHER}


def as_json(name: str, explanation: Explanation) -> str:
    results = _results(explanation)
    tests = [
        {"test": test, "tries": [attempt.outcome for attempt in tries], "message": _message(tries)}
        | _place(explanation.lines.get(test))
        for test, tries in results.tries.items()
    ]
    best = asdict(explanation.best) if explanation.best else _NO_FINDING
    others = [asdict(finding) for finding in explanation.others]
    roster = {"tests": tests, "gaps": results.gaps, "stopped": explanation.stopped}
    return json.dumps({"file": clean(name), **best, "others": others, **roster})


def unreadable_as_json(name: str, problem: str) -> str:
    return json.dumps({"file": clean(name), **_NO_FINDING, "error": clean(problem)})


def as_text(name: str, explanation: Explanation) -> str:
    name = clean(name).replace("\n", " ")
    best, results = explanation.best, _results(explanation)
    lines = _finding_lines(name, best) if best else [f"{name}: no line explains a failure"]
    lines += _listed("Also failed", [f"line {other.line}: {other.text}" for other in explanation.others])
    lines += _listed(
        "Failed tests",
        [_test_line(test, tries, explanation.lines.get(test)) for test, tries in results.tries.items()],
    )
    lines += _listed("Incomplete", list(filter(None, [*results.gaps, explanation.stopped])))
    return "\n".join([*lines, ""])


def _results(explanation: Explanation) -> Results:
    return Results() if explanation.tests is None else explanation.tests


def _place(finding: Finding | None) -> dict[str, object]:
    if finding is None:
        return {"line": None}
    return {"line": finding.line, "context": finding.context, "context_start": finding.context_start}


def _message(tries: list[Try]) -> str:
    return next(
        (error.message for attempt in reversed(tries) for error in attempt.errors if error.message), ""
    )


def _finding_lines(name: str, finding: Finding) -> list[str]:
    lines = [f"{name}:{finding.line}: {finding.cause}: {finding.text}"]
    if finding.step:
        lines.append(f"  Step: {finding.step}")
    if finding.generic:
        lines.append("  No line says for certain why the job failed.")
    for number, text in enumerate(finding.context, finding.context_start):
        lines.append(f"  {'>' if number == finding.line else ' '} {number:>6} | {text}".rstrip())
    return lines


def _test_line(test: str, tries: list[Try], finding: Finding | None) -> str:
    place = f"line {finding.line}: " if finding else ""
    ending = "" if tries[-1].outcome.failing else " (passed on retry)"
    headline = _message(tries).partition("\n")[0]
    return f"{place}{test}{ending}: {headline}" if headline else place + test + ending


def _listed(title: str, items: list[str]) -> list[str]:
    if not items:
        return []
    rest = [f"and {len(items) - _LISTED} more, which --format json lists"] if len(items) > _LISTED else []
    return [f"  {title} ({len(items)}):", *(f"    {item}" for item in (*items[:_LISTED], *rest))]
