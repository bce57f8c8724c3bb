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
from benchmarks.pass_faults import choose, map_tests, run, trials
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
        run(subject, choose(subject, SEED, COUNT), data_file, caught.__setitem__)
    name = "Faults in torchao caught, counting those that change nothing on a CPU"
    yield Figure(name, f"{sum(caught.values())} of {len(caught)}", "", "")


if __name__ == "__main__":
    outcomes = trials(torchao(), int(sys.argv[1]), COUNT)
    print(*(f"missed {fault}" for fault, caught in outcomes.items() if not caught), sep="\n")
