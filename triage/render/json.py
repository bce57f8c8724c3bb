"""The report for scripts and merge bots. Within one ``schema``, fields are only ever added."""

import json
from typing import Any

from msgspec import to_builtins

from qtest.triage.model.report import Failure, Report
from qtest.triage.text import clean

SCHEMA = 1


def _failure(failure: Failure, group: int) -> dict[str, Any]:
    job = failure.job
    return {
        "job": job.name,
        "test": failure.test,
        "verdict": failure.verdict,
        "confirmed": failure.confirmed,
        "reason": failure.reason,
        "headline": failure.headline,
        "status": failure.status,
        "config": job.config,
        "attempt": job.attempt,
        "step": job.step or (failure.finding.step if failure.finding else ""),
        "url": job.url,
        "line": failure.finding.line if failure.finding else None,
        "signature": failure.signature,
        "warning": failure.warning,
        "tries": [attempt.outcome for attempt in failure.tries],
        "reproduce": failure.reproduce,
        "group": group,
    }


def render(report: Report) -> str:
    run = report.run
    groups = list(enumerate(report.groups))
    document = {
        "schema": SCHEMA,
        "status": report.status,
        "tests": to_builtins(report.counts),
        "failures": [_failure(failure, index) for index, group in groups for failure in group.failures],
        "groups": [{"size": len(group.failures), "shared": group.shared} for group in report.groups],
        "run": {"id": run.id, "commit": run.commit, "base": run.base, "compared_with": report.compared_with},
        "waiting": [{"job": job.name, "conclusion": job.conclusion} for job in report.waiting],
        "changes": to_builtins(report.changes),
        "skips": [
            {"reason": clean(each.reason), "backend": each.backend, "count": each.count}
            for each in report.skips
        ],
        "notes": [clean(note) for note in report.notes],
    }
    return json.dumps(document) + "\n"
