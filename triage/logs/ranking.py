"""Chooses the line that explains a failure, and the further failures that it does not explain."""

import re
from itertools import pairwise

from msgspec.structs import replace

from qtest.triage.logs import infra, progress
from qtest.triage.logs.excerpts import finding_at
from qtest.triage.logs.failed_tests.ledger import Ledger
from qtest.triage.logs.hits import Hit, Step
from qtest.triage.logs.rules import Rank
from qtest.triage.logs.scoring import best_of
from qtest.triage.logs.statuses import beyond_the_tests
from qtest.triage.model.findings import Cause, Finding
from qtest.triage.text import clean

MAX_OTHERS = 100

_HEADING_REACH = 80
"""Lines between a failed test's name and its error."""
_HINT_REACH = 30
"""Further than this from the exit, a hint is too uncertain to be matched with another job's."""
_POINTS_AT_SOURCE = re.compile(r"\s*(?:-->|┌─|╭─\[?) ?\S+:\d+:\d+")


def rank(hits: list[Hit], ledger: Ledger) -> tuple[Finding | None, tuple[Finding, ...]]:
    """The best line and the independent others."""
    if ledger.all_passed_on_retry():
        hits = [hit for hit in hits if hit.line.number not in ledger.claimed]
    hits = _without_preambles(hits)
    _promote_diagnostics(hits)
    _attribute_to_tests(hits, ledger)
    best = None if ledger.any_failed() else infra.blame(hits)
    _demote_infra([hit for hit in hits if hit is not best], exonerated=best is not None)
    best = best or best_of(hits)
    if best is None:
        return None, ()
    others = [hit for hit in _others(best, hits) if hit.line.number not in ledger.claimed]
    others = others or beyond_the_tests(best, hits, ledger)
    findings = [_finding(hit) for hit in others[:MAX_OTHERS]]
    if len(others) > MAX_OTHERS:
        line = others[MAX_OTHERS].line.number
        findings.append(Finding(line, "more failures follow than can be listed", Cause.OTHER, generic=True))
    return _finding(best), tuple(findings)


def _without_preambles(hits: list[Hit]) -> list[Hit]:
    """The first output of a failed hook stands for it only if no rule knows a failure in the rest."""
    failures = [hit for hit in hits if hit.at_least(Rank.FAILURE)]
    preambles = {
        hit
        for hit, later in pairwise(failures)
        if hit.rule.until and not later.rule.until and later.step is hit.step
    }
    return [hit for hit in hits if hit not in preambles]


def _promote_diagnostics(hits: list[Hit]) -> None:
    """An error is a compiler's, whatever its words, if the next line points into the source."""
    for hit in hits:
        if hit.rank is Rank.ERROR and hit.cause is Cause.OTHER:
            below = next(hit.line.following(), None)
            if below and _POINTS_AT_SOURCE.match(below.text):
                hit.rank, hit.cause = Rank.FAILURE, Cause.BUILD


def _attribute_to_tests(hits: list[Hit], ledger: Ledger) -> None:
    """An error in a failed test's report is that test's, whatever it would mean elsewhere."""
    heading = None
    for hit in hits:
        inside = hit.line.number in ledger.claimed
        if inside and hit.at_least(Rank.ERROR) and ledger.is_headline(hit.line.text):
            hit.rank, heading = Rank.DETAIL, None
        elif hit.rule.opens:
            heading = hit
        elif heading and hit.at_least(Rank.ERROR) and hit.line.number > heading.line.number:
            if _is_under(heading, hit):
                hit.rank, inside = Rank.DETAIL, True
            heading = None
        elif hit.is_totals:
            heading = None
        if inside and hit.cause not in (Cause.CRASH, Cause.TIMEOUT):
            hit.cause = Cause.TEST


def _is_under(heading: Hit, hit: Hit) -> bool:
    lines = hit.line.number - heading.line.number
    near = lines <= _HEADING_REACH and hit.step is heading.step
    return near and not progress.a_test_passes(heading.line, lines)


def _demote_infra(hits: list[Hit], exonerated: bool) -> None:
    """Infrastructure that did not end the job, or that only repeats the line which did, is a plain error."""
    for hit in hits:
        if hit.cause is Cause.INFRA:
            hit.rank = Rank.SUMMARY if exonerated else Rank.ERROR
            hit.cause = Cause.TEST if infra.in_test(hit) else Cause.OTHER


def _others(best: Hit, hits: list[Hit]) -> list[Hit]:
    live = [hit for hit in hits if not hit.step.passed]
    chosen = [hit for hit in live if hit.at_least(Rank.FAILURE) and not _follows_from(hit, best)]
    steps: dict[Step, list[Hit]] = {}
    for hit in live:
        steps.setdefault(hit.step, []).append(hit)
    for step, own in steps.items():
        if step is best.step:
            chosen += _last_word(best, own)
        elif step.failed and step.name and not step.cleanup:
            chosen += filter(None, [best_of(own)])
    distinct = {best.line.text.strip(): best}
    for hit in sorted(chosen, key=lambda hit: hit.line.number):
        distinct.setdefault(hit.line.text.strip(), hit)
    return list(distinct.values())[1:]


def _follows_from(hit: Hit, best: Hit) -> bool:
    return best.cause is Cause.INFRA and hit.rule.fetch and hit.step is best.step


def _last_word(best: Hit, hits: list[Hit]) -> list[Hit]:
    """A plain error that ends the step after a failure, as when a script breaks once the tests are done."""
    last = next((hit for hit in reversed(hits) if hit.at_least(Rank.ERROR)), best)
    is_new = best.at_least(Rank.FAILURE) and best.cause is not Cause.INFRA and last.cause is not Cause.TEST
    return [last] if is_new and not last.outlived and not last.rule.fetch else []


def _finding(hit: Hit) -> Finding:
    return replace(
        finding_at(hit.line, hit.cause),
        step=clean(hit.step.name if hit.step.named_by_ci else hit.running),
        rule="" if hit.rank in (Rank.HINT, Rank.GUESS) else hit.rule.name,
        generic=not _is_specific(hit),
    )


def _is_specific(hit: Hit) -> bool:
    """Whether another job with this line has failed the same way. A survived error is no such sign."""
    if hit.step.passed or (hit.outlived and not hit.at_least(Rank.FAILURE)):
        return False
    return hit.at_least(Rank.ERROR) or (hit.rank is Rank.HINT and hit.distance <= _HINT_REACH)
