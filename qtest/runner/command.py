"""The command that runs one test of a job again: how it is made, and read back for ``qtest rerun``."""

import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from qtest.runner.arguments import from_here
from qtest.runner.session.sessions import HASH_SEED, PLUGINS
from qtest.triage.formats import events

_TEST = "{test}"
_NOT_FOR_ONE_TEST = re.compile(
    r"-[kn].*|-d|--(numprocesses|maxprocesses|dist|[pt]x|rsync\w+|junit\S*?|basetemp|cov\S*?|lf|last-failed"
    r"|sw\S*?|stepwise\S*?|testmon\S*?|splits|group|qtest-shard|qtest-plan)(=.*)?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Command:
    """Plain pytest on one test, in one process."""

    hash_seed: str = ""
    options: tuple[str, ...] = ()
    root: str = "."
    """The folder from which ids are paths."""

    @classmethod
    def of(cls, configured: events.Configured, seeds: Mapping[str, str], *, sorts_sets: bool) -> "Command":
        options = ["-p", "qtest.plugin.naming"] if sorts_sets else []
        options += [f"{name}={value}" for name, value in seeds.items() if name != HASH_SEED]
        for words in configured.options:
            name = words[0].partition("=")[0]
            if not (
                name in seeds or name in PLUGINS or _NOT_FOR_ONE_TEST.fullmatch(name) or name == "--pyargs"
            ):
                options += words
        return cls(seeds[HASH_SEED], tuple(options), from_here(Path(configured.root)))

    @classmethod
    def read(cls, words: Sequence[str]) -> "Command":
        """Of a job that ``qtest run`` did not run, nothing is known."""
        if len(words) < 6 or (words[0], *words[3:5]) != ("env", "-m", "pytest"):
            return cls()
        return cls(words[1].removeprefix(f"{HASH_SEED}="), tuple(words[5:-1]), str(Path(words[-1]).parent))

    @property
    def words(self) -> tuple[str, ...]:
        variable, test = f"{HASH_SEED}={self.hash_seed}", str(Path(self.root, _TEST))
        return ("env", variable, _python(), "-m", "pytest", *self.options, test)


def _python() -> str:
    """By its bare name only if that finds the same environment."""
    found, ours = shutil.which("python"), Path(sys.executable)
    return "python" if found and Path(found).parent == ours.parent else from_here(ours)
