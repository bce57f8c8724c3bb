"""Places a run's base among the trunk runs: which of them are its own, and which came before and after."""

from collections.abc import Sequence

from qtest.triage.history.summary import RunSummary, time_of
from qtest.triage.model.run import Run, same_commit


def _branch(name: str) -> str:
    return name.removeprefix("refs/heads/").removeprefix("origin/")


def trunk_of(run: Run, runs: Sequence[RunSummary]) -> list[RunSummary]:
    """The runs that can be evidence: not the run itself, nor those of a branch that it does not build on."""
    others = [each for each in runs if (each.id, each.commit) != (run.id, run.commit)]
    on_base = (each.branch for each in others if run.base and same_commit(each.commit, run.base))
    branch = _branch(run.branch if run.pull_request is None else run.base_branch or next(on_base, ""))
    lineage = [run.base or "", *run.ancestors]
    return [
        each
        for each in others
        if not branch
        or _branch(each.branch) in ("", branch)
        or any(same_commit(each.commit, commit) for commit in lineage)
    ]


class Lineage:
    """``runs`` are those of one config, and ``all_runs`` those of every config. Both are oldest first."""

    def __init__(
        self, run: Run, base: str, runs: Sequence[RunSummary], all_runs: Sequence[RunSummary]
    ) -> None:
        self._run, self._base, self._all_runs = run, base, all_runs
        # A commit's first run places it: an old commit may be run again at any time.
        first_runs: dict[str, RunSummary] = {}
        for each in runs:
            first_runs.setdefault(each.commit, each)
        self._first_runs = first_runs

    def find(self, commit: str) -> str | None:
        """The commit as the history spells it, if it has a run."""
        if commit in self._first_runs:
            return commit
        return next((each for each in self._first_runs if same_commit(each, commit)), None)

    def earlier(self) -> list[str]:
        """The commits before the base that have a run, nearest first."""
        run = self._run
        if run.ancestors:
            return list(filter(None, map(self.find, run.ancestors)))
        # Without ancestry, time decides. Runs of the base in other configs, or of its children, bound it.
        bounds = [run.time] if run.time and all(each.time for each in self._all_runs) else []
        not_earlier = {run.commit}
        for each in self._all_runs:
            is_bound = same_commit(each.commit, self._base) or same_commit(each.base or "", self._base)
            if is_bound and (each.id, each.commit) != (run.id, run.commit):
                bounds.append(time_of(each))
                not_earlier.add(each.commit)
        return [
            commit
            for commit, first in reversed(self._first_runs.items())
            if commit not in not_earlier and all(time_of(first) <= bound for bound in bounds)
        ]

    def later(self, earlier: Sequence[str]) -> list[str]:
        """The commits after the base that have a run, nearest first, given those before it."""
        if not earlier:
            return []
        before, commits = self._first_runs[earlier[0]], list(self._first_runs)
        branch = _branch(self._run.base_branch or before.branch)
        # A commit whose parent lies before the base is the base itself, or on another line.
        not_later = {self._run.commit, self.find(self._base), *earlier}
        later = []
        for commit in commits[commits.index(before.commit) + 1 :]:
            first = self._first_runs[commit]
            forks = first.base and self.find(first.base) in earlier
            if (
                commit not in not_later
                and not forks
                and _branch(first.branch) in ("", branch or first.branch)
            ):
                later.append(commit)
        return later
