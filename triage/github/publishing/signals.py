"""What the bot publishes on the commit itself: a status for merge rules, and annotations."""

import hashlib
import re
from itertools import islice

import msgspec

from qtest.triage.github.api import Api
from qtest.triage.github.models import CommitStatus
from qtest.triage.model.ids import bare_name, file_of
from qtest.triage.model.report import Failure, Report, Status
from qtest.triage.render.phrases import TITLES, headline, totals
from qtest.triage.text import clean

MAX_ANNOTATIONS = 50

_STATES = {Status.PASS: "success", Status.RERUN: "pending", Status.FAIL: "failure"}
_DESCRIPTION_LIMIT = 140
# `path:12`, `path(12,3)` and Python's `"path", line 12`.
_LOCATION = re.compile(r"(?<![\w./-])([\w./-]++)(?::|\(|\", line )([1-9]\d{0,6})\b")


def publish_status(api: Api, report: Report, name: str, url: str | None) -> None:
    """A commit takes a limited number of statuses, so one that says nothing new is not sent."""
    status = CommitStatus(name, _STATES[report.status], headline(report)[:_DESCRIPTION_LIMIT], url)
    if status not in api.statuses(report.run.commit):
        api.create_status(report.run.commit, status)


def published_status(api: Api, commit: str, name: str) -> Status | None:
    states = {each.state for each in api.statuses(commit) if each.context.casefold() == name.casefold()}
    return next((status for status, state in _STATES.items() if state in states), None)


def publish_annotations(api: Api, report: Report, name: str) -> None:
    """As a check run, because those that a workflow prints would land on trunk's commit, not on the head."""
    placed = (
        _annotation(failure, *place)
        for failure in report.failures
        if failure.status is Status.FAIL and (place := _place(failure, report.run.changed_files))
    )
    annotations = list(islice(placed, MAX_ANNOTATIONS))
    output = {"title": headline(report), "summary": totals(report.counts), "annotations": annotations}
    digest = hashlib.sha256(msgspec.json.encode(output)).hexdigest()
    commit = report.run.commit
    if not any(check.name == name and check.external_id == digest for check in api.check_runs(commit)):
        api.create_check_run(
            {
                "name": name,
                "head_sha": commit,
                "external_id": digest,
                "conclusion": "neutral",
                "output": output,
            }
        )


def _place(failure: Failure, changed_files: tuple[str, ...]) -> tuple[str, int] | None:
    """The innermost line that the failure names in a changed file or in its test's file."""
    test_file = file_of(failure.test or "")
    known = {*changed_files, test_file}
    texts = [error.detail for attempt in failure.tries[:1] for error in attempt.errors]
    texts.append(failure.finding.text if failure.finding else "")
    for path, line in reversed(_LOCATION.findall("\n".join(texts))):
        parts = path.split("/")[-30:]
        for start in range(len(parts)):
            if (candidate := "/".join(parts[start:])) and candidate in known:
                return candidate, int(line)
    return (test_file, 1) if test_file.endswith(".py") else None


def _annotation(failure: Failure, path: str, line: int) -> dict[str, object]:
    subject = bare_name(failure.test) if failure.test else failure.job.name
    return {
        "path": clean(path, 1000),
        "start_line": line,
        "end_line": line,
        "annotation_level": "failure",
        "title": f"{TITLES[failure.verdict]}: {clean(subject, 200)}",
        "message": clean(f"{failure.headline}\n{failure.reason}", 2000),
    }
