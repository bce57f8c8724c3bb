"""What a benchmark reports, and how whole processes are timed."""

import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

QTEST = (sys.executable, "-m", "qtest")


@dataclass(frozen=True)
class Figure:
    """One measured value beside its peer or stated baseline, both with their units."""

    name: str
    ours: str
    peer: str
    peer_value: str


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.wall:.2f} s, {self.megabytes:.0f} MB"


# A child's peak memory starts from its parent's, so a bare interpreter stands between it and the benchmark.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
cpu = usage.ru_utime + usage.ru_stime
print(os.waitstatus_to_exitcode(status), time.perf_counter() - start, cpu, usage.ru_maxrss / 1024)
"""


def cost(command: Sequence[str | Path], cwd: Path | None = None, repeat: int = 3, expect: int = 0) -> Cost:
    """The fastest of ``repeat`` runs of a command that must exit with ``expect``."""
    costs = []
    for _ in range(repeat):
        code, *figures = subprocess.check_output(
            [sys.executable, "-S", "-c", _LAUNCHER, *command], cwd=cwd
        ).split()
        if int(code) != expect:
            raise subprocess.CalledProcessError(int(code), command)
        costs.append(Cost(*map(float, figures)))
    return min(costs, key=lambda run: run.wall)


def data_folder() -> Path | None:
    """The labelled logs, JUnit samples and flake rates, which are not part of the repository."""
    folder = os.environ.get("QTEST_BENCHMARK_DATA")
    return Path(folder) if folder else None
