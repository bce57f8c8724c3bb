"""Finds the line of a CI log that explains its failure, and the failed tests that it names.

One streaming pass gathers evidence (``reading``, ``scanner``, ``evidence``, ``failed_tests``).
``infra`` and ``ranking`` then judge it without touching the file again.
"""

from pathlib import Path

from triage.config import Config
from triage.logs.evidence import Evidence
from triage.logs.failed_tests import FailedTests
from triage.logs.passing import without_usual
from triage.logs.ranking import rank
from triage.logs.reading import windows
from triage.logs.rules import user_rules
from triage.logs.scanner import Scanner, default_scanner
from triage.records import Explanation

_DEFAULTS = Config()


def explain(
    path: Path, config: Config = _DEFAULTS, passing: Path | None = None, step: str = ""
) -> Explanation:
    """Read one log, plain or gzip. ``passing`` is a passing log of that job, ``step`` the failed step."""
    scanner = Scanner(user_rules(config.rules)) if config.rules else default_scanner()
    evidence, tests = Evidence(scanner), FailedTests()
    for window in windows(path):
        evidence.read(window)
        tests.read(window)
    hits, ledger = evidence.finish(window.last_line(), step), tests.finish()
    if passing:
        hits = without_usual(hits, passing)
    best, others = rank(hits, ledger)
    return Explanation(best, others, ledger.results())
