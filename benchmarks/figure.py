"""What a benchmark reports, and how whole processes are timed."""

import os
import subprocess
import sys
import time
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


def cost(command: Sequence[str | Path], cwd: Path | None = None, repeat: int = 3, expect: int = 0) -> Cost:
    """The fastest of ``repeat`` runs of a command that must exit with ``expect``."""
    costs = []
    for _ in range(repeat):
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != expect:
            raise subprocess.CalledProcessError(process.returncode, command)
        costs.append(
            Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
        )
    return min(costs, key=lambda run: run.wall)


def data_folder() -> Path | None:
    """The labelled logs, JUnit samples and flake rates, which are not part of the repository."""
    folder = os.environ.get("QTEST_BENCHMARK_DATA")
    return Path(folder) if folder else None
