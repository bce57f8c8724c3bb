"""Says which tests need further tries to show whether they flake as they do on trunk."""

from qtest.triage.assess.rates import is_too_frequent, is_too_long, record_of, recurrences
from qtest.triage.formats.run_file import RunFile
from qtest.triage.history import History
from qtest.triage.history.baseline import Baseline
from qtest.triage.incidents.evidence import Trunk
from qtest.triage.incidents.signature import all_known, signature
from qtest.triage.model.results import Outcome, Results, Try, ever_failed, still_fails
from qtest.triage.readers.folder import run_without_jobs

NEW_TEST_TRIES = 5
RARE = 0.05
"""A test that flakes in fewer trunk runs than this is not expected to flake in a given run."""
STEP = 10
FLAKE_TRIES = 30
"""They show 24 times in 25 that a test now fails one try in ten."""
MOST_TRIES = 100
MOST_RETRIES = 30


def further_retries(history: History, config: str, run_file: RunFile, results: Results) -> list[str]:
    """The failing tests whose known flake would explain one more failure. A retry can spare the job's rerun.

    Ask again once each has had that retry.
    """
    baseline = Baseline(history, config, run_without_jobs(run_file))
    failing = [test for test in baseline.troubled(results.tries) if still_fails(results.tries[test])]
    trunk = baseline.evidence(failing, counted=())
    return [test for test in failing if _may_yet_pass(results.tries[test], trunk[test])]


def _may_yet_pass(tries: list[Try], trunk: Trunk) -> bool:
    errors = [signature(error) for error in tries[-1].errors]
    alike = [flake for flake in trunk.flakes if all_known(errors, flake.signatures)]
    record = record_of(alike, trunk)
    return bool(alike) and len(tries) < MOST_RETRIES and not is_too_long(len(tries) + 1, record)


def extra_tries(history: History, config: str, run_file: RunFile, results: Results) -> dict[str, int]:
    """Per test, how many more tries are wanted, the most urgent first. Ask again once they have run."""
    baseline = Baseline(history, config, run_without_jobs(run_file))
    if not baseline.commit or results.repeats:
        return {}
    recovered = [
        test
        for test, tries in results.tries.items()
        if ever_failed(tries)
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
    record = record_of(trunk.flakes, trunk)
    rate = record.episodes / record.runs
    if trunk.lacks or not trunk.runs or rate >= RARE or is_too_frequent(here, record):
        return 0
    is_suspect = here.failures > 2 * rate * here.chances
    return min(STEP, (MOST_TRIES if is_suspect else FLAKE_TRIES) - done)
