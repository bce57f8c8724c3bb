"""Makes one run the base of another, whatever their commits are."""

from collections.abc import Collection
from itertools import takewhile

from msgspec.structs import replace

from qtest.triage.model.run import Run, same_commit


def as_change_and_base(new: Run, old: Run, old_name: str, recorded: Collection[str]) -> tuple[Run, Run]:
    """The base goes by its commit, unless the ``recorded`` commits or the change could be taken for it."""
    is_taken = any(same_commit(old.commit, commit) for commit in (new.commit, *recorded))
    commit = f"run {old_name}" if is_taken or not old.commit else old.commit
    names = _counterparts(_configs(old), _configs(new))
    jobs = tuple(replace(job, config=names.get(job.config, job.config)) for job in old.jobs)
    base = replace(old, id=old_name, commit=commit, jobs=jobs, pull_request=None, base=None, branch="")
    return replace(new, pull_request=new.pull_request or 0, base=commit, ancestors=()), base


def _configs(run: Run) -> list[str]:
    return list(dict.fromkeys(job.config for job in run.jobs))


def _counterparts(old: list[str], new: list[str]) -> dict[str, str]:
    """Two single configs are each other's. So are loose reports that lie alike in their two folders."""
    if len(old) == len(new) == 1:
        return {old[0]: new[0]}
    if set(old) & set(new):
        return {}
    ours = _without_common_folder(new)
    return {name: ours[rest] for rest, name in _without_common_folder(old).items() if rest in ours}


def _without_common_folder(names: list[str]) -> dict[str, str]:
    levels = zip(*(name.split("/")[:-1] for name in names), strict=False)
    common = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
    return {name.split("/", common)[-1]: name for name in names}
