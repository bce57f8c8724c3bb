"""Weighs lines against each other by evidence that needs no knowledge of the tool that printed them."""

from math import inf, log2

from qtest.triage.logs.hits import Hit, Step
from qtest.triage.logs.rules import WEIGHTS, Rank
from qtest.triage.model.findings import Cause

_PASSED_STEP = -48
_CLEANUP_STEP = -20
_SURVIVED = -22
_FIRST_FAILED_STEP = 6
_AGREES_WITH_TOTALS = 12


def best_of(hits: list[Hit]) -> Hit | None:
    """The hit that most likely explains why its job failed."""
    first_failed = next((hit.step for hit in hits if hit.step.failed), None)
    if first_failed is None:
        hits = [
            hit for hit in hits if not hit.step.passed and (hit.at_least(Rank.FAILURE) or not hit.outlived)
        ]
    if not hits:
        return None
    totals = _closing_totals(hits)
    best = _highest({hit: _score(hit, totals) + _step_score(hit, first_failed) for hit in hits})
    if totals.get(best.step) is best.cause:
        hits = [hit for hit in hits if hit.cause is best.cause]
    return _first_of_run(best, hits)


def _closing_totals(hits: list[Hit]) -> dict[Step, Cause]:
    """What each step last counted as failed, unless a failure of another kind came after that."""
    totals: dict[Step, Cause] = {}
    for hit in hits:
        if hit.is_totals:
            totals[hit.step] = hit.cause
        elif hit.at_least(Rank.FAILURE) and totals.get(hit.step, hit.cause) is not hit.cause:
            del totals[hit.step]
    return totals


def _score(hit: Hit, totals: dict[Step, Cause]) -> float:
    """A plain error that ends a step does so at once. A failure may be reported long before the exit."""
    lasting = hit.at_least(Rank.FAILURE) or hit.cause is Cause.TEST
    score = WEIGHTS[hit.rank] - (1.5 if lasting else 4.5) * log2(1 + hit.distance / 8)
    if hit.at_least(Rank.ERROR) and totals.get(hit.step) is hit.cause:
        score += _AGREES_WITH_TOTALS
    return score


def _step_score(hit: Hit, first_failed: Step | None) -> float:
    step = hit.step
    score: float = _PASSED_STEP if step.passed else 0
    if step.cleanup and step is not first_failed:
        score += _CLEANUP_STEP
    if step is first_failed and hit.rank is not Rank.EXIT:
        score += _FIRST_FAILED_STEP
    if step.failed:  # Steps that are allowed to fail tend to be small chores.
        score += 2 * log2(1 + min(step.length, 500))
    return score


def _highest(scores: dict[Hit, float]) -> Hit:
    """Finding out what survived takes time, so only the hits that can still win are asked."""
    ordered = sorted(scores, key=scores.__getitem__, reverse=True)
    best, highest = ordered[0], -inf
    for hit in ordered:
        if scores[hit] <= highest:
            break
        score = scores[hit]
        if hit.survived:
            score += _SURVIVED / 2 if hit.at_least(Rank.FAILURE) else _SURVIVED
        if score > highest:
            best, highest = hit, score
    return best


def _first_of_run(best: Hit, hits: list[Hit]) -> Hit:
    """Errors come in runs, and the first of a run tends to cause the rest."""
    gap = 200 if best.at_least(Rank.FAILURE) else 15 if best.at_least(Rank.ERROR) else 2
    survived = best.survived
    for hit in reversed(hits[: hits.index(best)]):
        if best.line.number - hit.line.number > gap or hit.step is not best.step:
            break
        if hit.rank is best.rank and hit.outlived == best.outlived and (survived or not hit.survived):
            best = hit
    return best
