"""Says which tests need further tries to show whether the change made them flaky."""

from qtest.triage.assess.rates import is_too_frequent, recurrences
from qtest.triage.formats.run_file import RunFile
from qtest.triage.history import History
from qtest.triage.history.baseline import Baseline
from qtest.triage.incidents.evidence import Trunk
from qtest.triage.model.results import Outcome, Results, Try, still_fails
from qtest.triage.readers.folder import run_without_jobs

NEW_TEST_TRIES = 5
RARE = 0.05
"""A test that flakes in fewer trunk runs than this is not expected to flake in a given run."""
STEP = 10
FLAKE_TRIES = 30
"""They show 24 times in 25 that a test now fails one try in ten."""
MOST_TRIES = 100


def extra_tries(history: History, config: str, run_file: RunFile, results: Results) -> dict[str, int]:
    """Per test, how many more tries are wanted, the most urgent first. Ask again once they have run."""
    baseline = Baseline(history, config, run_without_jobs(run_file))
    if not baseline.commit or results.repeats:
        return {}
    recovered = [
        test
        for test, tries in results.tries.items()
        if any(each.outcome.failing for each in tries)
        and not (still_fails(tries) or test in results.polluters or test in results.doubts)
    ]
    trunk = baseline.evidence(recovered, counted=set(recovered))
    wanted = {test: _for_flake(results.tries[test], trunk[test]) for test in recovered}
    passing = [
        t for t, tries in results.tries.items() if all(each.outcome is Outcome.PASSED for each in tries)
    ]
    for test in baseline.unseen([*passing, *results.passed]):
        wanted[test] = NEW_TEST_TRIES + 1 - len(results.tries_of(test))
    return {test: tries for test, tries in wanted.items() if tries > 0}


def _for_flake(tries: list[Try], trunk: Trunk) -> int:
    here, done = recurrences([tries]), sum(each.extra for each in tries)
    flakes = len(trunk.flakes)
    if trunk.lacks or flakes >= RARE * trunk.runs or is_too_frequent(here, flakes, trunk.runs):
        return 0
    is_suspect = here.failures * trunk.runs > 2 * flakes * here.chances
    return min(STEP, (MOST_TRIES if is_suspect else FLAKE_TRIES) - done)
