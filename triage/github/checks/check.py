"""One attempt of one check: a job of Actions, an outside check run, or a commit status."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, cast, get_args

from qtest.triage.formats.run_file import Conclusion
from qtest.triage.github.models import CheckRun, WorkflowJob, WorkflowRun
from qtest.triage.model.run import FAILED

ABOUT_TESTS = re.compile(r"(?<!la)test|unit(?!y)", re.IGNORECASE)
"""In a name. Not in ``ubuntu-latest``."""


class Key(NamedTuple):
    """What makes a check the same one across attempts, events and commits. Names alone are not unique."""

    source: str
    """Its workflow or app."""
    name: str
    twin: int = 1
    """Sets it apart from others of that name and source."""


@dataclass(frozen=True, eq=False)
class Check:
    key: Key
    conclusion: Conclusion | None
    url: str = ""
    name: str = ""
    """As the comment shows it, and unique among the commit's checks."""
    attempt: int = 1
    """Counted on through all runs of its workflow on the commit."""
    run: WorkflowRun | None = None
    job: WorkflowJob | None = None
    last_id: int = 0
    """The id under which the job was last listed. A rerun takes no other."""
    check_run: CheckRun | None = None

    @property
    def event(self) -> str:
        return self.run.event if self.run else ""

    @property
    def failed(self) -> bool:
        return self.conclusion in FAILED

    @property
    def failed_steps(self) -> list[str]:
        return [step.name for step in self.job.steps if step.conclusion in FAILED] if self.job else []


def pending(name: str) -> Check:
    """Stands for a signal that is still owed, and so keeps the change from passing."""
    return Check(Key("", name), None, name=name)


def conclusion_of(word: str | None) -> Conclusion | None:
    """A word that GitHub adds some day must not pass for success."""
    return cast(Conclusion | None, word) if word is None or word in get_args(Conclusion) else "failure"


def series(checks: Iterable[Check]) -> list[list[Check]]:
    """The attempts of each check, in the given order. Two events tested different code, and stay apart."""
    attempts: dict[tuple[str, Key], list[Check]] = defaultdict(list)
    for check in checks:
        attempts[check.event, check.key].append(check)
    return list(attempts.values())
