"""Recording, reading and pruning the runs of a history."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from qtest.triage.formats.version import refuse_newer
from qtest.triage.history.files import OBJECTS, RUNS, Objects, digest_of, object_name, pack, unpack
from qtest.triage.history.lineage import trunk_of
from qtest.triage.history.order import mark, places, unused_marks
from qtest.triage.history.roster import Rosters
from qtest.triage.history.store import FolderStore, Overlay, Store
from qtest.triage.history.summary import FORMAT, RunSummary, summarise, time_of
from qtest.triage.history.timeline import Timeline
from qtest.triage.model.run import Run, same_commit

RECENT_RUNS = 5
"""How many runs planning looks back on."""
# Also one that is mistyped, which must not become a folder with a password in its name.
_MEANT_AS_URL = re.compile(
    r"""(?is).*://|[\s"']*[a-z][\w+]+:|(?:postgres|sqlite)[\w+]*;?//"""
    r"|.*:[^/\\]*@|(?:.* )?(?:host|dbname|password)="
)


class _Versioned(msgspec.Struct):
    format: int


class History:
    """A run is one immutable file, written after the objects that it refers to.

    A writer that is killed therefore leaves at most some unused objects, which ``prune`` removes.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._objects = Objects(store)
        self._summaries: dict[str, RunSummary] | None = None
        self._decoded: dict[str, RunSummary | None] = {}
        self.damaged_runs: list[str] = []

    @property
    def problems(self) -> list[str]:
        """A sentence for each damaged file that has been met so far."""
        return [
            f"The history file {self._store.location}/{name} is damaged or absent, and was left out."
            for name in (*self.damaged_runs, *self._objects.damaged)
        ]

    def _decode(self, name: str, packed: bytes | None) -> RunSummary | None:
        content = unpack(packed) or b""
        try:
            found = msgspec.json.decode(content, type=_Versioned).format
            refuse_newer(f"{self._store.location}/{name}", "format", found, FORMAT)
            return msgspec.json.decode(content, type=RunSummary)
        except msgspec.DecodeError:
            return None

    def _whole_runs(self) -> dict[str, RunSummary]:
        """By file name, as the store has them now. No file is decoded twice."""
        names = sorted(self._store.names(RUNS))
        files = self._store.read(name for name in names if not self._decoded.get(name))
        self._decoded |= {name: self._decode(name, packed) for name, packed in files.items()}
        self.damaged_runs = [name for name in sorted(files) if not self._decoded[name]]
        return {name: summary for name in names if (summary := self._decoded.get(name))}

    def _load(self) -> dict[str, RunSummary]:
        """By file name, oldest first."""
        if self._summaries is None:
            runs, placed = self._whole_runs(), places(self._store)
            runs |= {name: replace(runs[name], recorded=placed[name]) for name in placed.keys() & runs.keys()}
            self._summaries = dict(
                sorted(runs.items(), key=lambda pair: (time_of(pair[1]), str(pair[1].recorded)))
            )
        return self._summaries

    @property
    def runs(self) -> list[RunSummary]:
        return list(self._load().values())

    def record(self, run: Run) -> bool:
        """Add a trunk run, mending any damaged file of it. False if nothing changed."""
        if run.pull_request is not None:
            return False
        summary, objects = summarise(run)
        encoded = msgspec.json.encode(summary)
        name = f"{RUNS}/{digest_of(encoded)}.json.gz"
        with self._store.writing():
            stored = self._store.read([*objects, name])
            files = {
                key: pack(content) for key, content in objects.items() if unpack(stored.get(key)) != content
            }
            if summary.time is None and name not in (placed := places(self._store)):
                earlier = [*placed.values(), *map(time_of, self._whole_runs().values())]
                files[mark(name, after=earlier)] = pack(b"")
            if not self._decode(name, stored.get(name)):
                files[name] = pack(encoded)
            if files:
                self._store.write(files)
        self._summaries = None
        return bool(files)

    def including(self, runs: Iterable[Run]) -> "History":
        """A view with further trunk runs, for the configs and commits that it lacks. Nothing is stored."""
        view = History(Overlay(self._store))
        for run in runs:
            alike = [each for each in self.runs if same_commit(each.commit, run.commit)]
            known = {name for each in alike for name in each.configs}
            view.record(replace(run, jobs=tuple(job for job in run.jobs if job.config not in known)))
        return view

    def prune(self, keep: int) -> int:
        """Keep each config's last ``keep`` runs and what they use. Returns how many runs were dropped."""
        with self._store.writing():
            self._summaries = None
            kept_runs = {
                (run.id, run.commit)
                for config in self.configs()
                for run in self.timeline(config).runs[-keep:]
            }
            dropped = {
                name: run for name, run in self._load().items() if (run.id, run.commit) not in kept_runs
            }
            parts = [
                part
                for run in self.runs
                if (run.id, run.commit) in kept_runs
                for part in run.configs.values()
            ]
            rosters = {roster for part in parts for roster in part.rosters}
            used = {each for part in parts for each in (part.durations, part.setup, part.sources) if each}
            used.update(rosters, Rosters(self._objects).pages(rosters))
            self._store.delete([*dropped, *self.damaged_runs])
            self._store.delete(unused_marks(self._store))
            self._store.delete(set(self._store.names(OBJECTS)) - set(map(object_name, used)))
        self._summaries = None
        return len({(run.id, run.commit) for run in dropped.values()})

    def configs(self) -> list[str]:
        return sorted({config for run in self.runs for config in run.configs})

    def timeline(self, config: str, without: Run | None = None) -> Timeline:
        """With ``without``, only the runs that can be evidence for that run."""
        return Timeline(config, trunk_of(without, self.runs) if without else self.runs, self._objects)

    def durations(self, config: str) -> dict[str, list[float]]:
        """Per test, its seconds in each recent run, oldest first."""
        return self.timeline(config).durations(RECENT_RUNS)

    def setup_costs(self, config: str) -> dict[str, list[float]]:
        return self.timeline(config).setup_costs(RECENT_RUNS)

    def recent_failures(self, config: str) -> set[str]:
        return self.timeline(config).recent_failures(RECENT_RUNS)


def open_history(location: str | Path | None) -> History:
    """A folder (created by the first recording), a database URL, or with ``None`` an empty history."""
    if location is None:
        return History(Overlay(None))
    if _MEANT_AS_URL.match(str(location)) and not os.path.isdir(location):
        from qtest.triage.history.database import DatabaseStore

        return History(DatabaseStore(str(location)))
    return History(FolderStore(Path(location)))
