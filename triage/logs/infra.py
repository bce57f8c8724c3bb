"""Decides whether infrastructure ended the job. That excuses the change, so every doubt says no."""

import re
from itertools import pairwise

from qtest.triage.logs import progress
from qtest.triage.logs.hits import Hit
from qtest.triage.logs.rules import Rank
from qtest.triage.model.findings import Cause

MAX_DISTANCE = 60
"""Lines that a tool may still print between giving up and its exit: a stack trace, some advice."""

_REAL = (Cause.TEST, Cause.BUILD, Cause.LINT, Cause.CRASH, Cause.TIMEOUT)
_LOCAL = re.compile(
    r"\blocalhost\b|\b127\.0\.0\.\d|\b0\.0\.0\.0\b|\[::1\]|\bexample\.(?:com|org|invalid)\b"
    r"|(?:connect to|resolve host:) [\w-]+(?: port|$)"  # A name without a dot is the job's own service.
    r"|^curl: \((?:52\)|22\).* 500)"  # How a smoke test sees a server that the change broke.
)
_REMOTE = re.compile(
    r"(?:https?|git|ssh)://(?!localhost|127\.)|\w\.(?:com|org|io|net|dev|co)(?![\w.]\w)|(?::|port[= ])443\b"
    r"|(?i:\b(?:(?:download|fetch|clon|pull|push|upload)(?:e|ed|ing)?|registry|mirror|npm|curl|wget)\b(?!\.py))"
    r"|/pip/|/conda/(?!lib|envs|bin)"
)
_IN_TEST = re.compile(
    r'File "[^"]*[/\\](?:test_\w+|\w+_test|conftest)\.py"|\bin test_\w+$|_test\.(?:go|rb|exs):\d|_spec\.rb:\d'
    r"|\.(?:test|spec)\.[cm]?[jt]sx?:\d|(?:Tests?|Spec|IT)\.(?:java|kt|scala|groovy):\d|^=== (?:RUN|CONT) "
    r"|^\[ RUN +\]|\bAssert\w*(?:Error|Exception)|\.py::\w"
)
_WRONG_REPOSITORY = re.compile(
    r"Repository not found|Confirm the import path|^package \S+: exit status|^go: "
)
"""Hosts ask for credentials when a repository does not exist."""
_WRONG_IMAGE = re.compile(
    r"(?i)manifest unknown|manifest for|not ?found|access denied|does not exist|invalid reference"
    r"|InvalidImageName|no such file|exec format error|no matching manifest|unknown flag"
    r"|invalid (?:mount|volume)|\b(?:kubectl|helm|compose|docker run)\b"
)
"""The change named an image, a command or an option that does not exist, or the pod is the project's own."""
_CURL = re.compile(r"curl: \((?!60)\d+\)")
_SETUP_STEP = re.compile(
    r"(?i)\b(?:set[ -]?up|prepare|preparing|provision|initiali[sz]e|spin up|bootstrap)\b"
    r"(?!\.py|.*\b(?:tests?|project|build|dependencies|deps)\b)"
)
_WORK_STEP = re.compile(r"(?i)test|build|lint|check|make")
_RUNNER_SCRIPT = re.compile(r"actions-runner[/\\]|work[/\\]_temp[/\\]")


def blame(hits: list[Hit]) -> Hit | None:
    """The line that shows infrastructure ending the job, if it did and nothing else went wrong."""
    if any(map(_is_real_failure, hits)):
        return None
    working = [hit for hit in hits if not hit.step.passed]
    first_failed = next((hit.step for hit in working if hit.step.failed), None)
    own = [hit for hit in working if first_failed in (hit.step, None)]
    suspects = [hit for hit in own if hit.cause is Cause.INFRA and not hit.outlived and _holds(hit)]
    if not suspects or any(hit.cause in _REAL for hit in set(working).difference(own)):
        return None
    decisive = next((hit for hit in suspects if hit.rank is Rank.DECISIVE), None)
    return decisive or (_first_of_last_burst(suspects) if _ended_step(suspects[-1], own) else None)


def in_test(hit: Hit) -> bool:
    return any(map(_IN_TEST.search, hit.line.around(25, 12).values()))


def _is_real_failure(hit: Hit) -> bool:
    """A count of failed tests is proof enough. A build's summary is not: a download can fail a build."""
    if hit.cause in (Cause.TEST, Cause.LINT):
        return hit.rank is Rank.SUMMARY or hit.at_least(Rank.ERROR)
    return hit.cause in _REAL and hit.at_least(Rank.FAILURE) and not hit.rule.fetch


def _holds(hit: Hit) -> bool:
    if hit.rule.needs == "setup":
        return _in_runner_setup(hit)
    if hit.rule.needs == "image":
        return not in_test(hit) and not any(map(_WRONG_IMAGE.search, hit.line.around(25, 10).values()))
    if hit.rank is Rank.DECISIVE:
        return True
    if _LOCAL.search(hit.line.text) or in_test(hit):
        return False
    if hit.rule.needs == "repository":
        return not any(map(_WRONG_REPOSITORY.search, hit.line.around(4, 4).values()))
    return hit.rule.needs != "remote" or _is_remote(hit)


def _is_remote(hit: Hit) -> bool:
    """Tests open connections of their own, so in their step the line itself must name the other end."""
    if hit.step.named_by_ci and "test" in hit.step.name.lower():
        return _REMOTE.search(hit.line.text) is not None
    return any(map(_REMOTE.search, hit.line.around(8, 3).values()))


def _in_runner_setup(hit: Hit) -> bool:
    """The step's title says so. Without one, the runner's own script fails before any work has begun."""
    if _SETUP_STEP.search(hit.step.name):
        return True
    if hit.step.named_by_ci or _WORK_STEP.search(hit.step.name):
        return False
    return _RUNNER_SCRIPT.search(hit.line.text) is not None


def _ended_step(last: Hit, hits: list[Hit]) -> bool:
    """Whether only its own consequences follow the line, and then the exit."""
    later = hits[hits.index(last) + 1 :]
    if any(_is_complaint(hit) and not _may_follow(hit) for hit in later):
        return False
    if _went_on(last, later):
        return False
    numbers = [hit.line.number for hit in (last, *later)] + [last.line.number + last.distance]
    return all(after - before <= MAX_DISTANCE for before, after in pairwise(numbers))


def _went_on(last: Hit, later: list[Hit]) -> bool:
    """Whether the step did something else before anything gave up."""
    verdict = next((hit for hit in later if not hit.at_least(Rank.GUESS)), None)
    lines = verdict.line.number - last.line.number if verdict else last.distance
    if progress.work_goes_on(last.line, lines):
        return True
    # Other tools add advice or a stack trace. After curl's one line, it is the script that speaks.
    return bool(_CURL.match(last.line.text)) and progress.changes_subject(last.line, lines - 1)


def _is_complaint(hit: Hit) -> bool:
    """An error, or what looks like the finding of a linter that has no rule."""
    return hit.at_least(Rank.ERROR) or (hit.rank is Rank.HINT and hit.cause is Cause.LINT)


def _may_follow(hit: Hit) -> bool:
    return hit.rule.fetch or hit.cause is Cause.INFRA or _REMOTE.search(hit.line.text) is not None


def _first_of_last_burst(suspects: list[Hit]) -> Hit:
    for later, earlier in pairwise(reversed(suspects)):
        if later.line.number - earlier.line.number > MAX_DISTANCE:
            return later
    return suspects[0]
