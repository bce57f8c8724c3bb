"""How much of torchao its suites run, and the share of mechanical faults in it that they catch.

The faults are drawn evenly, so some lie in code that only a GPU runs, and some change nothing.
``python -m benchmarks.torchao_faults SEED`` lists the missed ones of another draw.
"""

import io
import sys
import tempfile
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import coverage

from benchmarks.figure import Figure
from benchmarks.pass_faults import choose, map_tests, run
from benchmarks.pass_faults.trial import Fault, Subject

SEED = 1
COUNT = 120
PEER = "torchao 0.18's own tests on a CPU (stated)"
COVERED_BY_PEER = {"quantization": "61%", "float8": "54%", "prototype/mx_formats": "30%"}


def torchao() -> Subject:
    spec = find_spec("torchao")
    assert spec and spec.origin, "the benchmark needs torchao"
    folders = [Path(spec.origin).parent / name for name in COVERED_BY_PEER]
    return Subject(folders, ("suites/torchao", "suites/passes/pt2e"))


def draw(subject: Subject, seed: int, count: int = COUNT) -> list[Fault]:
    """Without the script that prints tables of the formats, which needs another package to be imported."""
    return [fault for fault in choose(subject, seed, count) if fault.path.name != "fp_format_spec.py"]


def measure() -> Iterable[Figure]:
    subject = torchao()
    caught: dict[Fault, bool] = {}
    with tempfile.TemporaryDirectory() as folder:
        data_file = Path(folder, "coverage")
        map_tests(subject, data_file)
        measured = coverage.Coverage(data_file)
        measured.load()
        for path, (name, theirs) in zip(subject.folders, COVERED_BY_PEER.items(), strict=True):
            share = measured.report(include=[f"{path}/*"], file=io.StringIO())
            yield Figure(f"Statements of torchao/{name} covered", f"{share:.1f}%", PEER, theirs)
        run(subject, draw(subject, SEED), data_file, caught.__setitem__)
    name = "Faults in torchao caught, counting those that change nothing on a CPU"
    yield Figure(name, f"{sum(caught.values())} of {len(caught)}", "", "")


def list_missed(seed: int) -> None:
    def report(fault: Fault, caught: bool) -> None:
        if not caught:
            print(f"missed {fault}", file=sys.stderr)

    subject = torchao()
    with tempfile.TemporaryDirectory() as folder:
        map_tests(subject, Path(folder, "coverage"))
        run(subject, draw(subject, seed), Path(folder, "coverage"), report)


if __name__ == "__main__":
    list_missed(int(sys.argv[1]))
