"""Follows a job through its steps and keeps a bounded number of the lines that look like failures."""

import re
from collections import defaultdict
from itertools import islice

from qtest.triage.logs import actions, progress
from qtest.triage.logs.hits import Hit, Step
from qtest.triage.logs.lines import Line
from qtest.triage.logs.rules import WEIGHTS, Rank, Role, Rule
from qtest.triage.logs.scanner import Scanner
from qtest.triage.model.findings import Cause

_KEPT_PER_END = 110
"""More than ``others`` lists, so that what is dropped here is reported there as too many."""
_KEPT_PER_END_IF_DOUBTFUL = 15
_PRUNE_AT = 2000
_BELOW_LINES = 40
_HINT_LINES = 80
_HINT_ANCHORS = 12
_LAST_WORDS_LINES = 30
_FAR_LINES = 100
"""A program that prints this much after a plain error, and no stack, has gone on with its work."""
_LAST_WORDS = Rule("last-words", rank=Rank.GUESS)


class StepFollower:
    """Give ``read`` each line that holds a rule's text, in order, and then call ``finish``."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._hits: list[Hit] = []
        self._prune_at = _PRUNE_AT
        self._step = Step()
        self._working = self._step  # The latest step that was not cleaning up.
        self._first_failed: Step | None = None
        self._job_passed = False

    def read(self, line: Line, found: frozenset[str]) -> None:
        if line.number <= self._step.script_end:
            return
        rule, marks = self._scanner.read(line.text, found)
        if rule:
            # What ends the job is printed after the cleanup, and is about the work before it.
            late = any(role is Role.JOB_FAILED for role, _ in marks)
            self._add(line, self._culprit if late else self._step, rule)
        for role, name in marks:
            self._follow(role, name, line)
        if len(self._hits) > self._prune_at:
            self._hits = _pruned(self._hits)
            self._prune_at = len(self._hits) + _PRUNE_AT // 2

    def finish(self, end: Line, failed_step: str) -> list[Hit]:
        """The hits in the order of the log, with hints from just before each failure."""
        self._step.end = self._step.end if self._step.failed else end
        culprit = self._culprit
        if failed_step:
            culprit.name, culprit.named_by_ci = failed_step, True
        if self._first_failed or not self._job_passed:
            self._add_hints(culprit)
            self._add_last_words(culprit)
        for hit in self._hits:
            hit.step.passed = not hit.step.failed and (hit.step.passed or self._first_failed is not None)
        return sorted(self._hits, key=lambda hit: hit.line.number)

    @property
    def _culprit(self) -> Step:
        return self._first_failed or self._working

    def _add(self, line: Line, step: Step, rule: Rule) -> None:
        if rule.below:
            line = _below(line, rule)
        if rule.rank and not (rule.unless and re.search(rule.unless, line.text)):
            self._hits.append(Hit(line.detached(), step, rule, rule.rank, rule.cause, step.name))

    def _follow(self, role: Role, name: str, line: Line) -> None:
        step = self._step
        match role:
            case Role.STEP | Role.CLEANUP:
                self._begin_step(line, name, cleanup=role is Role.CLEANUP)
            case Role.LABEL:
                step.name = name
            case Role.ANNOTATION:
                self._fail(step, line)
            case Role.STEP_FAILED:
                self._fail(step, line)
                self._begin(line)
            case Role.STEP_PASSED:
                step.passed = True
                self._working = self._begin(line)
            case Role.JOB_FAILED if not self._first_failed:
                self._fail(self._working, self._working.end or line)
                self._begin(line).cleanup = True
            case Role.JOB_PASSED if not self._first_failed:
                self._hits.clear()
                self._job_passed = True
                self._working = self._begin(line)
            case Role.RECOVERED:
                step.recovered = line.number

    def _begin_step(self, line: Line, name: str, cleanup: bool) -> None:
        script_end = actions.script_end(line) if actions.is_group(line) else 0
        if actions.is_group(line) and self._step.script_end and not script_end:
            return  # The running script has opened a group of its own.
        step = self._begin(line, name)
        step.cleanup, step.script_end = cleanup, script_end
        if not cleanup:
            self._working = step

    def _begin(self, line: Line, name: str = "") -> Step:
        self._step.end = self._step.end or line.detached()
        self._step = Step(name, line.number)
        return self._step

    def _fail(self, step: Step, line: Line) -> None:
        step.failed, step.end = True, line.detached()
        self._first_failed = self._first_failed or step

    def _add_hints(self, culprit: Step) -> None:
        """Look for the output of unknown tools before the step's end, and before each bare summary."""
        summaries = [hit.line for hit in self._hits if hit.step is culprit and not hit.at_least(Rank.HINT)]
        seen = {(hit.line.number, hit.line.text) for hit in self._hits}
        for anchor in filter(None, [*summaries[-_HINT_ANCHORS:], culprit.end]):
            for line in culprit.own(islice(anchor.preceding(), _HINT_LINES)):
                if (line.number, line.text) not in seen:
                    seen.add((line.number, line.text))
                    rule = self._scanner.hint(line.text)
                    # With no sign at all that the job failed, mere unhappy words are just words.
                    if rule and (culprit.failed or summaries or rule.rank is Rank.HINT):
                        self._add(line, culprit, rule)

    def _add_last_words(self, culprit: Step) -> None:
        """A script may give up in words that sound like nothing. They still say more than its exit code."""
        if not (culprit.failed and culprit.end):
            return
        near = [hit for hit in self._hits if hit.step is culprit and hit.distance <= _LAST_WORDS_LINES]
        if any(hit.is_totals or (hit.at_least(Rank.GUESS) and not hit.survived) for hit in near):
            return
        if not any(hit.at_least(Rank.SUMMARY) for hit in near):
            self._doubt_far_errors(culprit)
        taken = {hit.line.number for hit in near}
        for line in culprit.own(islice(culprit.end.preceding(), _LAST_WORDS_LINES)):
            if line.has_words and line.number not in taken and not self._scanner.is_chatter(line.text):
                self._add(line, culprit, _LAST_WORDS)
                return

    def _doubt_far_errors(self, culprit: Step) -> None:
        """Nothing near its end says why the step died, nor does an error that it long outlasted."""
        if any(hit.step is culprit and hit.is_totals for hit in self._hits):
            return
        for hit in self._hits:
            is_plain = hit.step is culprit and hit.rank is Rank.ERROR and hit.cause is Cause.OTHER
            if is_plain and hit.distance > _FAR_LINES and not progress.only_details_follow(hit.line):
                hit.rank = Rank.HINT


def _below(heading: Line, rule: Rule) -> Line:
    """The first line with words under a heading, or the heading itself if nothing stands under it."""
    for line in islice(heading.following(), _BELOW_LINES if rule.skip else 4):
        if rule.until and re.search(rule.until, line.text):
            break
        if line.has_words and not (rule.skip and re.search(rule.skip, line.text)):
            return line
    return heading


def _pruned(hits: list[Hit]) -> list[Hit]:
    """Keep the first and the last few of each kind, and of a step's equal lines only the latest."""
    kinds: defaultdict[tuple[Rank, Cause, bool], dict[tuple[Step, str], Hit]] = defaultdict(dict)
    for hit in hits:
        kind = kinds[hit.rank, hit.cause, hit.step.failed or hit.step.end is None]
        kind.pop((hit.step, hit.line.text), None)
        kind[hit.step, hit.line.text] = hit
    kept: set[Hit] = set()
    for (rank, _, live), kind in kinds.items():
        count = (
            _KEPT_PER_END if live and WEIGHTS[rank] >= WEIGHTS[Rank.FAILURE] else _KEPT_PER_END_IF_DOUBTFUL
        )
        distinct = list(kind.values())
        kept.update(distinct[:count], distinct[-count:])
    return [hit for hit in hits if hit in kept]
