"""What a workflow's file says: which changes start it, and which of its jobs only sum up others."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import yaml
from msgspec import Struct

from qtest.triage.github.api import Api
from qtest.triage.github.errors import ApiError

_Names = str | list[str] | None
_EVENTS = ("pull_request", "pull_request_target", "merge_group")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "?", "+": "+"}
_PATTERN_PART = re.compile(r"\*\*/?|\*|(?<=[\w\]])[?+]|\[[\w-]+\]|\\?.", re.DOTALL)
_READS_RESULTS = re.compile(r"needs\.[\w*-]+\.result|tojson\(needs\)", re.IGNORECASE)
_SUMMING_ACTION = "re-actors/alls-green@"
# All that a script needs to compare results.
_SUMMING_WORDS = {
    "if",
    "then",
    "elif",
    "else",
    "fi",
    "[",
    "[[",
    "test",
    "echo",
    "exit",
    "jq",
    "true",
    "false",
}


class Trigger(Struct, frozen=True, rename="kebab"):
    types: _Names = None
    branches: _Names = None
    branches_ignore: _Names = None
    paths: _Names = None
    paths_ignore: _Names = None

    def covers_branch(self, branch: str) -> bool:
        """Whether each new commit of a change to that branch is an occasion for it."""
        on_commits = self.types is None or not {"synchronize", "checks_requested"}.isdisjoint(
            _list(self.types)
        )
        return on_commits and _passes(branch, self.branches, self.branches_ignore)

    def covers_files(self, files: Sequence[str]) -> bool:
        unfiltered = self.paths is None and self.paths_ignore is None
        return unfiltered or any(_passes(file, self.paths, self.paths_ignore) for file in files)


class _Step(Struct, frozen=True):
    uses: str = ""
    run: str = ""

    @property
    def only_compares(self) -> bool:
        script = re.sub(r"\$\{\{.*?\}\}|\"[^\"$`]*\"|'[^']*'|(?m:^\s*#.*)", "", self.run)
        commands = (command.split() for command in re.split(r"[;&|\n`]|\$\(|\b(?:if|then|else)\b", script))
        is_simple = all(words[0] in _SUMMING_WORDS for words in commands if words)
        return self.uses.startswith(_SUMMING_ACTION) or (not self.uses and is_simple)


class _Job(Struct, frozen=True):
    name: str = ""
    needs: _Names = None
    steps: list[_Step] = []


class _File(Struct, frozen=True):
    on: str | list[str] | dict[str, Any]
    jobs: dict[str, Any] = {}


class Workflow(Struct, frozen=True):
    triggers: dict[str, Trigger]
    """Those of the events that a change causes."""
    summing_jobs: frozenset[str]
    """The jobs that do nothing but look at how those that they need have ended."""


def read_workflow(api: Api, path: str, ref: str) -> Workflow | None:
    """``None`` if it cannot be had or understood."""
    try:
        # This loader makes only strings, lists and dicts. The others read the key `on` as true.
        file = msgspec.convert(yaml.load(api.file(path, ref) or b"", yaml.BaseLoader), _File)
        filters = file.on if isinstance(file.on, dict) else dict.fromkeys(_list(file.on))
        return Workflow(
            {event: _trigger(filters[event]) for event in _EVENTS if event in filters},
            frozenset(_summing_jobs(file.jobs)),
        )
    except (ApiError, yaml.YAMLError, msgspec.ValidationError):
        return None


def _trigger(filters: object) -> Trigger:
    return msgspec.convert(filters, Trigger) if isinstance(filters, dict) else Trigger()


def _summing_jobs(jobs: Mapping[str, object]) -> Iterator[str]:
    for key, fields in jobs.items():
        job = msgspec.convert(fields, _Job)
        only_compares = bool(job.steps) and all(step.only_compares for step in job.steps)
        if job.needs and only_compares and _READS_RESULTS.search(str(fields)):
            yield job.name or key


def _list(names: _Names) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def _passes(name: str, included: _Names, ignored: _Names) -> bool:
    return (included is None or _matches(name, included)) and not _matches(name, ignored)


def _matches(name: str, patterns: _Names) -> bool:
    """The last pattern that fits decides, and ``!`` turns one around."""
    for pattern in reversed(_list(patterns)):
        if re.fullmatch(_PATTERN_PART.sub(_as_regex, pattern.removeprefix("!")), name):
            return not pattern.startswith("!")
    return False


def _as_regex(part: re.Match[str]) -> str:
    is_set = len(part[0]) > 2 and part[0].startswith("[")
    return part[0] if is_set else _WILDCARDS.get(part[0]) or re.escape(part[0][-1])
