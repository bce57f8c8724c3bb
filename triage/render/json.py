"""The report for scripts and merge bots. Within one ``schema``, fields are only ever added."""

import json
from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict

from qtest.triage.model.report import Failure, Report
from qtest.triage.render.against import differences
from qtest.triage.render.engines import MetDefect, defects_met, labelled
from qtest.triage.text import clean

SCHEMA = 1
_SUSPECTS = 50


def _failure(failure: Failure, group: int) -> dict[str, Any]:
    job = failure.job
    last_good, first_bad = failure.began or (None, None)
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
        "numbers": to_builtins(failure.numbers),
        "owners": failure.owners,
        "last_good": last_good or None,
        "first_bad": first_bad,
        "suspects": to_builtins(failure.suspects[:_SUSPECTS]),
        "group": group,
    }


def _defect(defect: MetDefect) -> dict[str, Any]:
    record = {name: clean(text) for name, text in asdict(defect.record).items()}
    return {**record, "backends": sorted(defect.backends)}


def _against(report: Report) -> dict[str, Any] | None:
    against = differences(report)
    if against is None:
        return None
    return {
        "environment": {
            fact: {"before": clean(before), "now": clean(now)}
            for fact, (before, now) in against.environment.items()
        },
        "defects_came": [_defect(each) for each in against.came],
        "defects_went": [_defect(each) for each in against.went],
    }


def render(report: Report) -> str:
    run = report.run
    groups = list(enumerate(report.groups))
    document = {
        "schema": SCHEMA,
        "status": report.status,
        "tests": to_builtins(report.counts),
        "failures": [_failure(failure, index) for index, group in groups for failure in group.failures],
        "groups": [
            {"size": len(group.failures), "shared": group.shared, "reproduce": group.reproduce}
            for group in report.groups
        ],
        "run": {"id": run.id, "commit": run.commit, "base": run.base, "compared_with": report.compared_with},
        "waiting": [{"job": job.name, "conclusion": job.conclusion} for job in report.waiting],
        "changes": to_builtins(report.changes),
        "skips": [
            {
                "reason": clean(f"expected to fail: {each.reason}" if each.expected else each.reason),
                "backend": each.backend,
                "count": each.count,
                "expected": each.expected,
            }
            for each in report.skips
        ],
        "nothing_compared": report.nothing_compared,
        "not_selected": report.not_selected,
        "defects": [_defect(each) for each in defects_met(labelled(report.run)).values()],
        "against": _against(report),
        "notes": [clean(note) for note in report.notes],
    }
    return json.dumps(document) + "\n"
