"""Says which tests need further tries to show whether the change made them flaky."""

from qtest.triage.formats.run_file import RunFile
from qtest.triage.history import History
from qtest.triage.history.baseline import Baseline
from qtest.triage.model.results import Results
from qtest.triage.model.run import Run

NEW_TEST_TRIES = 5


def extra_tries(history: History, config: str, run_file: RunFile, results: Results) -> dict[str, int]:
    """Per test, how many more tries are wanted."""
    run = Run(str(run_file.id), run_file.commit, (), base=run_file.base, ancestors=run_file.ancestors)
    roster = Baseline(history, config, run).roster()
    if not roster or not roster.ran:
        return {}
    new = (test for test in results.passed if test not in roster.ran)
    return dict.fromkeys(new, NEW_TEST_TRIES)
