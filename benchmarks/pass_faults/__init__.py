"""The share of mechanical faults in torch's quantization Python that the suites catch.

``python -m benchmarks.pass_faults`` tries other seeds and lists what was missed.
"""

import contextlib
import os
import random
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pytest

from benchmarks.figure import Figure, cost
from benchmarks.pass_faults.mutations import mutations
from benchmarks.pass_faults.score import score
from benchmarks.pass_faults.tables import table_mutations
from benchmarks.pass_faults.trial import Fault, Subject, Trial
from benchmarks.suite_coverage import ROOT, WITHOUT_TORCHAO, packages

SEED = 3
COUNT = 300
HARMLESS = Path(__file__).with_name("harmless.toml")


def torch_passes() -> Subject:
    """The operator suites call the converted modules and the decomposed operators in child processes."""
    in_children = {
        "fx/_decomposed.py": r"ops/test_decomposed.py::.*test_(values|invalid)_.*_fbgemm$",
        "/quantized/": r"ops/test_(unweighted_)?modules.py::.*test_values_.*_fbgemm$",
    }
    readers = ("test_default_arguments", "test_defaults.py", "test_mappings.py", "configs/test_tables.py")
    return Subject(packages(), WITHOUT_TORCHAO, readers, in_children)


def choose(subject: Subject, seed: int, count: int, under: str = "") -> list[Fault]:
    """An even draw from all mutations, of functions and tables, in the files whose path holds ``under``."""
    paths = sorted(path for folder in subject.folders for path in folder.rglob("*.py"))
    every: list[Fault] = []
    for path in (path for path in paths if under in path.as_posix()):
        every += [*mutations(path), *table_mutations(path, paths)]
    return random.Random(seed).sample(every, min(count, len(every)))


def draw(subject: Subject, seed: int, count: int, under: str = "") -> list[Fault]:
    """As ``choose``, from all mutations in shuffled order.

    The default seed and count give the draw that was set aside while the suites were tried on the rest.
    """
    shuffled = choose(subject, 0, sys.maxsize, under)
    return random.Random(seed).sample(shuffled, min(count, len(shuffled)))


def map_tests(subject: Subject, data_file: Path) -> None:
    """Records the lines that each test runs. Replays of known defects run in forks, and so record none."""
    source = ",".join(map(str, subject.folders))
    covered = [sys.executable, "-m", "coverage", "run", f"--data-file={data_file}", f"--source={source}"]
    tests = ["-p", "benchmarks.pass_faults.contexts", "-k", "not test_replay", *subject.arguments]
    cost([*covered, "-m", "pytest", *tests], cwd=ROOT, repeat=1)


def run(
    subject: Subject, chosen: Sequence[Fault], data_file: Path, report: Callable[[Fault, bool], None]
) -> None:
    run_pytest(subject.arguments, Trial(subject, chosen, data_file, report))


def run_pytest(arguments: Sequence[str], plugin: object) -> None:
    with open(os.devnull, "w") as quiet, contextlib.redirect_stdout(quiet), contextlib.chdir(ROOT):
        status = pytest.main([*arguments, "--tb=no"], plugins=[plugin])
    if status != pytest.ExitCode.OK:
        raise RuntimeError(f"pytest ended with {status!r}")


def trials(subject: Subject, seed: int, count: int) -> dict[Fault, bool]:
    """Whether each of the drawn faults is caught."""
    caught: dict[Fault, bool] = {}
    with tempfile.TemporaryDirectory() as folder:
        map_tests(subject, Path(folder, "coverage"))
        run(subject, draw(subject, seed, count), Path(folder, "coverage"), caught.__setitem__)
    return caught


def measure() -> Iterable[Figure]:
    result = score(trials(torch_passes(), SEED, COUNT), HARMLESS)
    yield Figure("Behaviour-changing faults in torch's passes caught", str(result), "", "")
