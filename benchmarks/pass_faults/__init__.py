"""The share of mechanical faults in torch's quantization Python that the suites catch.

``python -m benchmarks.pass_faults`` tries other seeds and lists what was missed.
"""

import contextlib
import os
import random
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pytest

from benchmarks.figure import Figure
from benchmarks.pass_faults.mutations import Mutation, mutations
from benchmarks.pass_faults.trial import Trial
from benchmarks.suite_coverage import ROOT, WITHOUT_TORCHAO, packages, run_covered

SEED = 1
COUNT = 80


def choose(seed: int, count: int, under: str = "") -> list[Mutation]:
    """An even draw from all mutations of the files whose path holds ``under``."""
    paths = sorted(path for folder in packages() for path in folder.rglob("*.py") if under in path.as_posix())
    every = [mutation for path in paths for mutation in mutations(path)]
    return random.Random(seed).sample(every, min(count, len(every)))


def map_tests(data_file: Path) -> None:
    """Records the lines that each test runs. Replays of known defects run in forks, and so record none."""
    run_covered(data_file, "-p", "benchmarks.pass_faults.contexts", "-k", "not test_replay", *WITHOUT_TORCHAO)


def run(chosen: Sequence[Mutation], data_file: Path, report: Callable[[Mutation, bool], None]) -> None:
    with open(os.devnull, "w") as quiet, contextlib.redirect_stdout(quiet), contextlib.chdir(ROOT):
        status = pytest.main([*WITHOUT_TORCHAO, "--tb=no"], plugins=[Trial(chosen, data_file, report)])
    if status != pytest.ExitCode.OK:
        raise RuntimeError(f"pytest ended with {status!r}")


def measure() -> Iterable[Figure]:
    caught: dict[Mutation, bool] = {}
    with tempfile.TemporaryDirectory() as folder:
        map_tests(Path(folder, "coverage"))
        run(choose(SEED, COUNT), Path(folder, "coverage"), caught.__setitem__)
    share = f"{sum(caught.values())} of {len(caught)}"
    yield Figure("Faults in torch's passes caught, counting those that change nothing", share, "", "")
