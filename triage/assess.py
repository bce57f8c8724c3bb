"""The whole triage of a run: gather the evidence, ask for each verdict, and add them up."""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
from itertools import chain

from msgspec.structs import replace

from triage import census
from triage.comparison import Comparison
from triage.config import Config
from triage.counting import count_tests
from triage.grouping import group
from triage.history import History, open_history
from triage.history.baseline import Baseline
from triage.ids import reproduce
from triage.masking import mask
from triage.quarantine import Entry, excuse, stale
from triage.records import WAITING, Error, Job, Results, Run
from triage.report import Failure, Report, Status, Verdict
from triage.signature import Signature, lines_of
from triage.tally import Incident, Tally, tally
from triage.verdict import Evidence, Ruling, judge
from triage.wording import listing, short

_HEADLINE_LIMIT = 500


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
    history = history or open_history(None)
    history = history.including(trunk) if trunk else history
    configs = tally(run)
    baselines = {
        name: Baseline(history, name, run) for name in {*history.configs(), *(c.config for c in configs)}
    }
    comparison = _compare(run, configs, baselines, settings, own_shard)

    failures = [*comparison.failures, *_lost_tests(configs, own_shard)]
    for each in configs:
        failures += _judged(run, each, baselines[each.config], quarantine, today)
    failures += _without_tests(run, configs, failures, own_shard, expect_tests)
    failures = [_finished(failure, settings) for failure in failures]

    waiting = [each.job for c in configs for each in c.latest if each.job.conclusion in WAITING]
    statuses = [failure.status for failure in failures]
    statuses += [Status.RERUN for job in waiting if not _is_unstable(job, settings)]
    counts, skips = count_tests(configs)
    compared = [baselines[each.config] for each in configs if baselines[each.config].commit]
    notes = [
        *run.notes,
        *_base_notes(run, compared, history),
        *(
            f"{test} left global state changed: {leak}"
            for c in configs
            for test, leak in c.results.leaks.items()
        ),
        *stale(quarantine, configs, today, whole_run=not own_shard and not waiting),
        *history.problems,
    ]
    return Report(
        run=run,
        status=max(statuses, key=list(Status).index, default=Status.PASS),
        counts=counts,
        groups=group(failures, configs),
        waiting=tuple(waiting),
        compared_with=max(compared, key=lambda each: each.is_exact).commit if compared else None,
        changes=comparison.changes,
        skips=skips,
        notes=tuple(dict.fromkeys(notes)),
    )


def _judged(
    run: Run, config: Tally, baseline: Baseline, entries: Sequence[Entry], today: date
) -> Iterator[Failure]:
    trunk = baseline.evidence({incident.test for incident in config.incidents})
    for incident in config.incidents:
        signatures = incident.signatures()
        quarantined = excuse(entries, config.config, incident.test or "", chain(*signatures), today)
        evidence = Evidence(incident, signatures, trunk[incident.test], quarantined, run.changed_files)
        known = evidence.trunk.base.signatures if evidence.trunk.base else ()
        yield replace(
            _failure(incident, judge(evidence), signatures[-1], known), past=baseline.past(incident.test)
        )


def _failure(
    incident: Incident, ruling: Ruling, last: Sequence[Signature], known: Sequence[Signature]
) -> Failure:
    """Of several errors, the headline is the first that the base does not have."""
    index = next((index for index, each in enumerate(last) if not any(map(each.matches, known))), 0)
    error = (incident.failed_tries[-1].errors or (Error(""),))[index]
    lines = lines_of(error.message or error.detail)
    headline = lines[0] if lines else "Failed without a message"
    finding = next((each for each in incident.findings if each.text.strip() == headline), None)
    return Failure(
        job=incident.job,
        test=incident.test,
        verdict=ruling.verdict,
        confirmed=ruling.confirmed,
        status=ruling.status,
        reason=ruling.reason,
        headline=mask(headline[: 4 * _HEADLINE_LIMIT])[:_HEADLINE_LIMIT],
        signature=last[index].text,
        warning=ruling.warning,
        tries=incident.tries,
        error=error,
        finding=finding or next(iter(incident.findings), None),
        reproduce=reproduce(incident.test, _command(incident.job), incident.polluters)
        if incident.test
        else "",
    )


def _command(job: Job) -> Sequence[str]:
    logged = job.explanation.tests if job.explanation else None
    return job.results.rerun_command or (logged.rerun_command if logged else ())


def _lost_tests(configs: Sequence[Tally], own_shard: bool) -> Iterator[Failure]:
    # A job that has reported nothing has not said which shard it is, nor perhaps which config.
    silent = [each.job for c in configs for each in c.latest if each.is_lost and not each.job.results.shard]
    for config in configs:
        yield from census.never_reported(config)
        if not own_shard:
            yield from census.absent_shards(
                config, sum(job.config in (config.config, job.name) for job in silent)
            )


def _compare(
    run: Run, configs: Sequence[Tally], baselines: dict[str, Baseline], settings: Config, own_shard: bool
) -> Comparison:
    comparison = Comparison(run, settings.optional_configs)
    present = [c for c in configs if any(each.job.conclusion != "skipped" for each in c.attempts)]
    lost = {config.config for config in present if any(each.is_lost for each in config.latest)}
    for config in present:
        if config.config not in lost and census.is_whole(config):
            comparison.add_config(config, baselines[config.config])
    if not own_shard:
        absent = sorted(baselines.keys() - {config.config for config in present})
        comparison.add_absent({name: baselines[name] for name in absent}, present, final=not lost)
    return comparison


def _without_tests(
    run: Run, configs: Sequence[Tally], failures: Sequence[Failure], own_shard: bool, expect_tests: bool
) -> Iterator[Failure]:
    """No test never passes. Only an empty shard does, and jobs that nobody expects tests of."""
    spoken_for = {failure.job.config for failure in failures if failure.status is not Status.PASS}
    spoken_for |= {c.config for c in configs if any(each.is_lost for each in c.latest)}
    headline, reason = "No test ran", "a run or a report with no test in it never passes"
    for config in configs:
        reporting = [
            each.job for each in config.latest if each.job.has_report and each.job.conclusion != "skipped"
        ]
        empty_shard = own_shard and not census.is_whole(config)
        if reporting and not len(config.results) and config.config not in spoken_for and not empty_shard:
            yield census.missing(reporting[0], None, headline, reason)
    nothing_judged = not failures and not spoken_for and not any(job.has_report for job in run.jobs)
    if nothing_judged and (expect_tests or not run.jobs):
        yield census.missing(next(iter(run.jobs), Job("run", "run", None, Results())), None, headline, reason)


def _is_unstable(job: Job, settings: Config) -> bool:
    return any(job.name == pattern or fnmatchcase(job.name, pattern) for pattern in settings.unstable_jobs)


def _finished(failure: Failure, settings: Config) -> Failure:
    if failure.test and not failure.reproduce:
        failure = replace(failure, reproduce=reproduce(failure.test, _command(failure.job)))
    if failure.status is Status.PASS or not _is_unstable(failure.job, settings):
        return failure
    reason = f"the job is marked unstable; otherwise {failure.verdict}: {failure.reason}"
    return replace(failure, verdict=Verdict.QUARANTINED, status=Status.PASS, confirmed=False, reason=reason)


def _base_notes(run: Run, compared: Sequence[Baseline], history: History) -> Iterator[str]:
    if run.base and (
        stand_ins := sorted({short(each.commit or "") for each in compared if not each.is_exact})
    ):
        earlier = f"the nearest earlier trunk run, {listing(stand_ins)}"
        yield f"The base {short(run.base)} has no run; {earlier}, stands in."
    elif not compared and (run.pull_request or (run.base and history.runs)):
        what = (
            f"No trunk run was found for the base {short(run.base)}" if run.base else "The base is not known"
        )
        yield f"{what}, so no failure is excused as broken on trunk."
