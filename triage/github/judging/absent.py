"""Tells why a workflow that ran on trunk did not run on a change, and whether anything tested the change."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from qtest.triage.github.api import Api
from qtest.triage.github.changes import Change
from qtest.triage.github.checks.check import Check, Key, pending
from qtest.triage.github.checks.workflows import read_workflow
from qtest.triage.github.models import WorkflowRun
from qtest.triage.text import clean_id


@dataclass
class Absences:
    workflows: set[str] = field(default_factory=set)
    """Those whose tests are not ``missing``: the change does not start them, or they are still to come."""
    checks: list[Check] = field(default_factory=list)
    """A pending one for each signal that is owed, and a skipped one for what ``paths`` left out."""
    notes: list[str] = field(default_factory=list)

    def owe(self, name: str, note: str) -> None:
        self.checks.append(pending(name))
        self.notes.append(note)


def explain_absences(
    api: Api,
    change: Change,
    files: Sequence[str],
    trunk_runs: Sequence[WorkflowRun],
    base: str | None,
    *,
    is_tested: bool,
) -> Absences:
    """``is_tested`` says whether any check of the change can have run its code."""
    here = {run.workflow for run in change.runs}
    absent = {run.workflow: run for run in trunk_runs if run.event == "push" and run.workflow not in here}
    found = Absences()
    events = {run.event for run in change.runs}
    is_blocked = change.pull.conflicts and not change.is_queued and "pull_request" not in events
    if is_blocked and (absent or "push" not in events):
        found.workflows.update(absent)
        found.owe("merge conflict", "GitHub starts no pull_request workflow until the conflict is resolved.")
        return found
    for run in absent.values():
        _explain(found, api, change, files, run, base or change.pull.base.ref)
    if not is_tested and not found.checks:
        found.owe("tests (not started)", "Nothing has tested this commit.")
    return found


def _explain(
    found: Absences, api: Api, change: Change, files: Sequence[str], run: WorkflowRun, ref: str
) -> None:
    name = clean_id(f"{run.name or run.workflow} (workflow)")
    workflow = read_workflow(api, run.path, ref)
    events = ("merge_group",) if change.is_queued else ("pull_request", "pull_request_target")
    triggers = [
        trigger
        for event, trigger in (workflow.triggers.items() if workflow else ())
        if event in events and trigger.covers_branch(change.pull.base.ref)
    ]
    is_due = any(trigger.covers_files(files) for trigger in triggers)
    if workflow is None:
        # GitHub starts all workflows of an event together, so once one has run, the rest were left out.
        is_due = run.path in files or all(each.event == "pull_request_target" for each in change.runs)
    if is_due and run.path in files:
        return  # The change's own edit has stopped it, so its tests are missing.
    found.workflows.add(run.workflow)
    if is_due:
        found.owe(name, f"{name} should run for this change, and has not started.")
    elif triggers:
        found.checks.append(Check(Key(run.workflow, name), "skipped", name=name))
        found.notes.append(f"{name} did not run, as its paths leave this change out.")
