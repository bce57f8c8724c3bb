"""The whole triage of a run, kept as a balance.

On one side stand the signs of failure: each incident that a job's reports, log and conclusion show, each
test that the run or its base had and that is not accounted for, and each job that has yet to answer.
Every one of them gets exactly one verdict with a status, and the run has the worst of these. So a run
passes only if nothing is left open, and no verdict can make up for another.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime

from qtest.triage.assess.census import cut_short, lost_tests, no_test
from qtest.triage.assess.comparison import BaseComparison
from qtest.triage.assess.counting import count_tests
from qtest.triage.assess.failures import finished, is_unstable, judged
from qtest.triage.assess.grouping import group
from qtest.triage.assess.quarantine import Entry, stale
from qtest.triage.config import Config
from qtest.triage.history import History, open_history
from qtest.triage.history.baseline import Baseline
from qtest.triage.incidents.tally import tally
from qtest.triage.model.report import Report, Status, worst_status
from qtest.triage.model.results import Results
from qtest.triage.model.run import WAITING, Job, Run
from qtest.triage.wording import listing, short


def assess(
    run: Run,
    *,
    history: History | None = None,
    trunk: Sequence[Run] = (),
    config: Config | None = None,
    quarantine: Sequence[Entry] = (),
    today: date | None = None,
    own_shard: bool = False,
    expect_tests: bool = True,
) -> Report:
    """Judge a run against ``history`` and any further ``trunk`` runs.

    With ``own_shard`` the run is one job of a larger one, and the other shards and configs are not
    its concern. Without ``expect_tests``, jobs that list no report at all can pass on their own.
    """
    settings, today = config or Config(), today or datetime.now(UTC).date()
    has_history, history = bool(history or trunk), history or open_history(None)
    history = history.including(trunk) if trunk else history
    configs = tally(run)
    baselines = {
        name: Baseline(history, name, run) for name in {*history.configs(), *(c.config for c in configs)}
    }
    comparison = BaseComparison(run, configs, baselines, settings, own_shard)

    live = [entry for entry in quarantine if entry.expires >= today]
    failures = [*comparison.failures, *lost_tests(configs, own_shard)]
    for each in configs:
        if each.incidents:
            failures += judged(run, each, baselines[each.config], live, comparison.gone(each))
    failures = [finished(failure, settings) for failure in failures]
    failures += [finished(failure, settings) for failure in cut_short(configs, failures, own_shard)]

    waiting = [each.job for c in configs for each in c.latest if each.job.conclusion in WAITING]
    statuses = [failure.status for failure in failures]
    statuses += [Status.RERUN for job in waiting if not is_unstable(job, settings)]
    counts, skips = count_tests(configs)
    untested = (
        not counts.total and not any(job.has_report for job in run.jobs) and (expect_tests or not run.jobs)
    )
    if untested and all(status is Status.PASS for status in statuses):
        failures.append(no_test(next(iter(run.jobs), Job("run", "run", None, Results()))))
        statuses.append(Status.FAIL)
    compared = [baselines[each.config] for each in configs if baselines[each.config].commit]
    hides_tests = any(each.hides_tests for c in configs for each in c.latest)
    notes = [
        *run.notes,
        *(_base_notes(run, compared, history) if has_history else ()),
        *(
            f"{test} left global state changed: {leak}"
            for c in configs
            for test, leak in c.results.leaks.items()
        ),
        *stale(quarantine, configs, today, whole_run=not own_shard and not hides_tests),
        *history.problems,
    ]
    return Report(
        run=run,
        status=worst_status(statuses),
        counts=counts,
        groups=group(failures, configs),
        waiting=tuple(waiting),
        compared_with=max(compared, key=lambda each: each.is_exact).commit if compared else None,
        nothing_compared=has_history and not compared,
        changes=comparison.changes,
        not_selected=comparison.not_selected,
        nightly=comparison.nightly,
        skips=skips,
        notes=tuple(dict.fromkeys(notes)),
    )


def _base_notes(run: Run, compared: Sequence[Baseline], history: History) -> Iterator[str]:
    stand_ins = sorted({short(each.commit or "") for each in compared if not each.is_exact})
    if run.base and stand_ins:
        earlier = f"the nearest earlier trunk run, {listing(stand_ins)}"
        yield f"The base {short(run.base)} has no run; {earlier}, stands in."
    elif not history.runs:
        yield "The history holds no run, so nothing was compared."
    elif not compared:
        what = (
            f"No trunk run was found for the base {short(run.base)}" if run.base else "The base is not known"
        )
        yield f"{what}, so nothing was compared."
