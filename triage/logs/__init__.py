"""Finds the line of a CI log that explains its failure, and the failed tests that it names.

One streaming pass gathers evidence (``reading``, ``scanner``, ``steps``, ``failed_tests``).
``infra``, ``scoring`` and ``ranking`` then judge it without touching the file again.
"""

from functools import lru_cache
from pathlib import Path

from qtest.triage.config import Config
from qtest.triage.logs.excerpts import counted_by_line_feeds
from qtest.triage.logs.failed_tests import TEXTS, FailedTests
from qtest.triage.logs.passing import without_usual
from qtest.triage.logs.ranking import rank
from qtest.triage.logs.reading import Literals, Log
from qtest.triage.logs.rules import UserRule, user_rules
from qtest.triage.logs.scanner import Scanner
from qtest.triage.logs.steps import StepFollower
from qtest.triage.model.findings import Explanation

_DEFAULTS = Config()


def explain(
    path: Path, config: Config = _DEFAULTS, passing: Path | None = None, step: str = ""
) -> Explanation:
    """Read one log, plain or gzip. ``passing`` is a passing log of that job, ``step`` the failed step."""
    scanner, literals = _prepared(user_rules(config.rules))
    steps, tests = StepFollower(scanner), FailedTests()
    log = Log(path)
    for window in log.windows():
        for line, found in window.lines_with(literals):
            steps.read(line, found)
            tests.read(line, found)
        tests.read_passes(window)
    hits, ledger = steps.finish(window.last_line(), step), tests.finish()
    if passing:
        hits = without_usual(hits, passing)
    best, others = rank(hits, ledger)
    results, lines = ledger.results(), ledger.lines()
    if log.returns:
        best = best and counted_by_line_feeds(best, log.returns)
        others = tuple(counted_by_line_feeds(finding, log.returns) for finding in others)
        lines = {test: counted_by_line_feeds(finding, log.returns) for test, finding in lines.items()}
    return Explanation(best, others, results, ledger.stopped, lines, ledger.counted)


@lru_cache(1)
def _prepared(own: tuple[UserRule, ...]) -> tuple[Scanner, Literals]:
    scanner = Scanner(own)
    return scanner, Literals([*TEXTS.union(scanner.by_text)])
