"""The rules for a job whose log blames the infrastructure."""

import re

from qtest.triage.assess.verdict.ruling import Evidence, Ruling, blame
from qtest.triage.model.report import Status, Verdict
from qtest.triage.wording import listing

_ABSENT_THING = re.compile(r"(?i)not found|not recognized|\b404\b|manifest unknown|does not exist|no such")
_SETS_UP_CI = re.compile(
    r"(?i)(?:^|/)(?:\.github/(?:workflows|actions)/|\.ci/|\.circleci/|[^/]*(?:dockerfile|jenkinsfile)"
    r"|\.gitlab-ci\.yml|\.travis\.yml|\.gitmodules|action\.ya?ml|environment\.ya?ml|[^/]*requirements[^/]*\.txt"
    r"|pyproject\.toml|package(?:-lock)?\.json)"
)


def infra_passed_afterwards(evidence: Evidence) -> Ruling | None:
    if not (evidence.incident.is_infra and evidence.incident.passed_on):
        return None
    return Ruling(Verdict.INFRA, Status.PASS, "the infrastructure failed, and a rerun passed", True)


def infra(evidence: Evidence) -> Ruling | None:
    if not evidence.incident.is_infra:
        return None
    finding = evidence.incident.findings[0]
    suspects = [path for path in evidence.changed_files if _SETS_UP_CI.search(path)]
    if suspects and _ABSENT_THING.search(finding.text):
        return blame(f"the job could not find something, and the change edits {listing(suspects)}")
    reason = f"line {finding.line} of the log shows that the infrastructure failed; a rerun would confirm it"
    return Ruling(Verdict.INFRA, Status.RERUN, reason)
