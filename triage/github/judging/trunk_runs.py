"""Fetches the runs of trunk that one part of a change is compared with, and no more of them than it needs."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from qtest.triage.formats.run_file import RunFile
from qtest.triage.github.api import Api
from qtest.triage.github.checks.check import Check, Key, series
from qtest.triage.github.checks.inventory import Inventory, list_jobs
from qtest.triage.github.fetching.entries import Fetched, Fetcher
from qtest.triage.github.judging.branch import LOOK_AROUND, Branch
from qtest.triage.github.models import WorkflowRun
from qtest.triage.github.settings import Settings
from qtest.triage.history import History
from qtest.triage.model.results import ever_failed
from qtest.triage.model.run import WAITING, Run, same_commit
from qtest.triage.text import clean_id
from qtest.triage.wording import short

_MAX_POSSIBLE_FLAKES = 10


@dataclass(frozen=True)
class Needs:
    """What a part of the change asks of trunk."""

    checks: Sequence[Check]
    head: Run
    configs: dict[str, str]
    """Those of the part's jobs, by name."""
    workflows: Collection[str]
    """Whose jobs should all have run in this part."""
    others: Sequence[Check]
    """The checks of the other parts."""
    with_census: bool
    """Whether to find the tests that ran on trunk and not here, which takes all of trunk's reports."""


@dataclass
class TrunkRuns:
    files: list[RunFile] = field(default_factory=list)
    configs: dict[str, str] = field(default_factory=dict)
    """By job name."""
    due_configs: set[str] = field(default_factory=set)
    """Those that the part should have run too."""
    failed_steps: set[tuple[Key, str]] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    is_owed: bool = False
    is_unfinished: bool = False
    """A run that trunk has yet to finish can change the verdict on a failure."""


class TrunkReader:
    def __init__(
        self,
        api: Api,
        settings: Settings,
        history: History,
        trunk: Branch,
        fetcher: Fetcher,
        known: Sequence[Check],
    ) -> None:
        self._api = api
        self._settings = settings
        self._history = history
        self._trunk = trunk
        self._fetcher = fetcher
        self._known = known
        self._inventories: dict[str, Inventory] = {}

    def nearest_runs(self, base: str) -> list[WorkflowRun]:
        """Those of the base, or else of the nearest earlier commit that has any."""
        commits = [base, *self._trunk.before(base)[:LOOK_AROUND]]
        return next(filter(None, map(self._trunk.runs, commits)), [])

    def read(self, base: str, needs: Needs) -> TrunkRuns:
        """The base's runs. Where they leave something open, also the nearest ones before and after it."""
        found = TrunkRuns()
        on_base = self._inventory(base).checks
        failing = {check.key.source for check in needs.checks if check.job and check.failed}
        reporting = {job.name for job in needs.head.jobs if job.has_report and needs.with_census}
        compared = failing | {
            check.key.source for check in needs.checks if check.job and check.name in reporting
        }
        unfinished = compared - _finished(on_base)
        doubtful = (failing & unfinished) | self._may_have_flaked(on_base, needs)
        around = [
            nearest
            for commits in (self._trunk.before(base), self._trunk.after(base))
            for nearest in self._nearest(commits, unfinished | doubtful)
        ]

        self._add(found, base, needs, None, takes_census=needs.with_census)
        settled = self._settled_configs(on_base, found)
        for commit, workflows in around:
            stands_in = needs.with_census and not workflows.isdisjoint(unfinished)
            self._add(found, commit, needs, workflows, takes_census=stands_in, settled=settled)
        on_trunk = {check.key.source for check in on_base}.union(*(workflows for _, workflows in around))
        found.is_unfinished = not on_trunk.isdisjoint(failing & unfinished)
        return found

    def _inventory(self, commit: str) -> Inventory:
        """A scheduled workflow that the change does not run says nothing about it."""
        if commit not in self._inventories:
            shared = {check.key.source for check in self._known}
            runs = [run for run in self._trunk.runs(commit) if run.event == "push" or run.workflow in shared]
            self._inventories[commit] = list_jobs(self._api, runs, self._settings, self._known)
        return self._inventories[commit]

    def _may_have_flaked(self, on_base: Sequence[Check], needs: Needs) -> set[str]:
        """Workflows in which a few jobs failed on both sides. Only a history knows a test's flakes."""
        both = {check.key for check in on_base if check.failed} & {
            check.key for check in needs.checks if check.failed
        }
        return (
            {key.source for key in both}
            if self._history.runs and len(both) <= _MAX_POSSIBLE_FLAKES
            else set()
        )

    def _nearest(self, commits: Sequence[str], workflows: set[str]) -> Iterator[tuple[str, set[str]]]:
        """Each commit that is the nearest to have a finished run of some of the workflows, with those."""
        for commit in commits[:LOOK_AROUND]:
            if not workflows:
                return
            ended = {
                run.workflow
                for run in self._trunk.runs(commit)
                if run.conclusion not in (*WAITING, "skipped")
            }
            if here := workflows & ended:
                yield commit, here
                workflows = workflows - here

    def _settled_configs(self, on_base: Sequence[Check], found: TrunkRuns) -> set[str]:
        waiting = [tries[-1] for tries in series(on_base) if tries[-1].conclusion in WAITING]
        return _configs(on_base, found.configs) - _configs(waiting, found.configs)

    def _add(
        self,
        found: TrunkRuns,
        commit: str,
        needs: Needs,
        workflows: Collection[str] | None,
        *,
        takes_census: bool,
        settled: Collection[str] = (),
    ) -> None:
        """A push and a schedule are two runs of the commit."""
        inventory = self._inventory(commit)
        own = {check.key for check in needs.checks}
        elsewhere = {check.key for check in needs.others} - own
        recorded = {
            config for run in self._history.runs if same_commit(run.commit, commit) for config in run.configs
        }
        for event in sorted({check.event for check in inventory.checks}):
            checks = [
                check
                for check in inventory.checks
                if check.event == event and check.key not in elsewhere
                if workflows is None or check.key.source in workflows
            ]
            due = [check for check in checks if check.key in own or check.key.source in needs.workflows]
            unrecorded = [check for check in due if self._config(check, needs) not in recorded]
            census = {
                check for check in unrecorded if takes_census and self._config(check, needs) not in settled
            }
            wanted = census | self._counterparts(unrecorded, needs)
            fetched = self._fetcher.fetch(checks, wanted, inventory.uploaders, needs.configs)
            if siblings := self._siblings(commit, unrecorded, wanted, fetched, needs):
                fetched = self._fetcher.fetch(checks, wanted | siblings, inventory.uploaders, needs.configs)
            if not checks or (event == "schedule" and not self._tested(commit, wanted, fetched)):
                continue
            found.files.append(self._run_file(commit, event, fetched))
            found.configs |= fetched.configs
            found.due_configs |= _configs(due, fetched.configs)
            found.due_configs |= {job.config or job.name for job in fetched.jobs if job.junit or job.journal}
            found.failed_steps |= {(check.key, step) for check in checks for step in check.failed_steps}
            found.notes += [f"On trunk's {short(commit)}: {note}" for note in fetched.notes]
            found.is_owed |= fetched.is_owed

    def _config(self, check: Check, needs: Needs) -> str:
        return needs.configs.get(check.name) or self._settings.config_of(check.name) or check.name

    def _counterparts(self, checks: Sequence[Check], needs: Needs) -> set[Check]:
        """The jobs that failed here, and those that failed there and may be shards of the same config."""
        failed = [check for check in needs.checks if check.failed]
        keys = {check.key for check in failed}
        sharded = {check.key.source for check in failed if check.name in needs.configs}
        return {
            check for check in checks if check.key in keys or (check.failed and check.key.source in sharded)
        }

    def _siblings(
        self, commit: str, checks: Sequence[Check], wanted: set[Check], fetched: Fetched, needs: Needs
    ) -> set[Check]:
        """If a failed test is not in the same shard there: all jobs that may be shards of its config."""
        unread = [check for check in checks if check not in wanted]
        if not unread:
            return set()
        there = self._fetcher.read(self._run_file(commit, unread[0].event, fetched)).jobs
        moved = {
            job.name
            for job in needs.head.jobs
            if job.name in needs.configs
            for test, tries in job.results.tries.items()
            if ever_failed(tries)
            and not any(test in other.results for other in there if other.config == job.config)
        }
        workflows = {check.key.source for check in needs.checks if check.name in moved}
        configs = {needs.configs[name] for name in moved}
        return {
            check
            for check in unread
            if check.key.source in workflows and self._config(check, needs) in (*configs, check.name)
        }

    def _tested(self, commit: str, wanted: Collection[Check], fetched: Fetched) -> bool:
        """A schedule is listed under trunk's newest commit, also if its jobs check out another."""
        logs = [self._fetcher.logs.checkout([check.job]) for check in wanted if check.job and check.failed]
        return all(log.has(commit) or not log.commits for log in logs) and all(
            same_commit(commit, claimed) for claimed in fetched.claimed_commits
        )

    def _run_file(self, commit: str, event: str, fetched: Fetched) -> RunFile:
        parents = self._trunk.before(commit)
        return RunFile(
            id=f"github-{event}-{commit}",
            commit=commit,
            jobs=fetched.jobs,
            branch=clean_id(self._trunk.name),
            base=next(iter(parents), None),
            ancestors=tuple(parents[1:]),
            time=min(run.created_at for run in self._trunk.runs(commit)),
        )


def _finished(checks: Sequence[Check]) -> set[str]:
    """The workflows all of whose jobs gave their signal."""
    waiting = {tries[-1].key.source for tries in series(checks) if tries[-1].conclusion in WAITING}
    return {check.key.source for check in checks if check.conclusion != "skipped"} - waiting


def _configs(checks: Iterable[Check], configs: dict[str, str]) -> set[str]:
    return {configs.get(check.name, check.name) for check in checks}
