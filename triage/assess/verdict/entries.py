"""The rules for a failure that quarantine entries cover."""

from qtest.triage.assess import sameness
from qtest.triage.assess.numbers import Agreement, NumberCheck
from qtest.triage.assess.verdict.ruling import Evidence, Ruling, blame, both_sides
from qtest.triage.model.report import Status, Verdict


def quarantined(evidence: Evidence) -> Ruling | None:
    if not evidence.entries or (numbers := _against_entries(evidence)).agreement is not Agreement.SAME:
        return None
    return Ruling(Verdict.QUARANTINED, Status.PASS, _quarantine(evidence), numbers=numbers.numbers)


def quarantined_with_other_numbers(evidence: Evidence) -> Ruling | None:
    if not evidence.entries:
        return None
    check = _against_entries(evidence)
    reason = f"{_quarantine(evidence)}, but with other numbers{both_sides(check, 'in the entry')}"
    if check.agreement is Agreement.DIFFERENT:
        return blame(reason, check.numbers)
    reason += "; more tries would tell whether they vary"
    return Ruling(Verdict.QUARANTINED, Status.RERUN, reason, numbers=check.numbers)


def _against_entries(evidence: Evidence) -> NumberCheck:
    runs = evidence.trunk.breakage or evidence.trunk.flakes
    return sameness.with_entries(evidence.signatures, evidence.entries, runs)


def _quarantine(evidence: Evidence) -> str:
    return f"quarantined until {evidence.entries[0].expires}: {evidence.entries[0].reason}"
