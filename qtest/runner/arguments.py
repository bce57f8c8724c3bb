"""Tells, before pytest has parsed them, whether its arguments name the quantization suites."""

import os
import re
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

from qtest.generation.backends import INSTALL_TORCH
from qtest.triage.errors import InputError
from qtest.triage.model.ids import file_of

SUITES = (Path(__file__).parents[1] / "suites").resolve()
MAX_DEFAULT_WORKERS = 16
MAX_WORKERS_FOR_KEYWORD = 4
_ISOLATION = ("--import-mode=importlib", f"--config-file={os.devnull}", "-pno:cacheprovider")

# Options whose value can look like a path. Any other option's value is told apart by not being one.
_TAKES_A_VALUE = re.compile(
    r"-[ckmnoprW]|--(basetemp|config-file|confcutdir|cov|cov-config|cov-report|deselect|doctest-glob|html"
    r"|ignore|ignore-glob|junit-?xml|log-file|override-ini|qtest-plan|rootdir|rsyncdir|rsyncignore|[pt]x)"
)


def _is_path(previous: str, word: str) -> bool:
    if word.startswith("-") or _TAKES_A_VALUE.fullmatch(previous):
        return False
    may_be_a_value = previous.startswith("-") and "=" not in previous and previous not in ("--", "--pyargs")
    is_flag = previous[:2] in ("-q", "-v", "-x", "-s")
    file = file_of(word)
    return (
        not may_be_a_value or is_flag or file.startswith("@") or file.endswith(".py") or os.path.exists(file)
    )


@dataclass(frozen=True)
class Arguments:
    words: tuple[str, ...]

    @property
    def paths(self) -> list[str]:
        return [word for previous, word in pairwise(("", *self.words)) if _is_path(previous, word)]

    @property
    def options(self) -> list[str]:
        return [word for previous, word in pairwise(("", *self.words)) if not _is_path(previous, word)]

    def value(self, option: str) -> str | None:
        """The last value given to a long option."""
        found = None
        for previous, word in pairwise(("", *self.words)):
            if previous == option or word.startswith(f"{option}="):
                found = word.removeprefix(f"{option}=")
        return found

    def with_suites(self) -> "Arguments":
        """These, with the quantization suites in place of ``suites/...``, which works from any folder."""
        if not self.paths or not all(map(_in_suites, self.paths)):
            return self
        if not (find_spec("torch") and find_spec("numpy")):
            raise InputError(
                f"the quantization suites need torch: {INSTALL_TORCH}\nTo run other tests, give their path."
            )
        return Arguments((*_suite_options(), *map(_in_suites, self.paths), *self.options))

    def default_workers(self) -> int:
        """A worker per core for our suites. Other projects may not be safe in parallel, so they have to ask.

        Each worker pays seconds for its imports, which a single file or a few named tests do not repay.
        """
        paths = [Path(path).resolve() for path in self.paths if "::" not in path]
        if not all(path.is_relative_to(SUITES) for path in paths):
            return 1
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        worthwhile = MAX_DEFAULT_WORKERS if any(map(Path.is_dir, paths)) else len(paths)
        if any(word.startswith("-k") for word in self.words):
            worthwhile = min(worthwhile, MAX_WORKERS_FOR_KEYWORD)
        return max(min(cores, worthwhile), 1)


def from_here(path: Path) -> str:
    is_near = path.is_relative_to(Path.cwd()) or Path.cwd().is_relative_to(path)
    return os.path.relpath(path) if is_near else str(path)


def _in_suites(argument: str) -> str:
    """The argument as a path from here if it lies in the quantization suites, or else nothing."""
    file = file_of(argument)
    path = (Path(file) if os.path.exists(file) else SUITES.parent / file).resolve()
    return from_here(path) + argument.removeprefix(file) if path.is_relative_to(SUITES) else ""


def _suite_options() -> tuple[str, ...]:
    """Ids start with ``suites/`` wherever the suites lie, so that all installations share one history."""
    if (SUITES.parent / "pyproject.toml").is_file() and not SUITES.parent.name.endswith("-packages"):
        return ()
    # An installed copy takes no settings from the folders above it, and writes no cache there.
    return (f"--rootdir={SUITES.parent}", f"--confcutdir={SUITES}", *_ISOLATION)


def is_suite_option(word: str) -> bool:
    """Whether another host may have added it for its own copy of the suites."""
    return word in _ISOLATION or word.startswith(("--rootdir=", "--confcutdir="))
