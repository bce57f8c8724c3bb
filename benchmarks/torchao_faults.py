"""How much of torchao its suites run, and the share of mechanical faults in it that they catch.

The faults are drawn evenly, so some lie in code that only a GPU runs, and some change nothing. Both count as
harmless if ``torchao_harmless.toml`` lists them. ``python -m benchmarks.torchao_faults`` tries other seeds.
"""

import io
import tempfile
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import click
import coverage
import torch

from benchmarks.figure import Figure
from benchmarks.pass_faults import choose, map_tests, run
from benchmarks.pass_faults.score import Score, score
from benchmarks.pass_faults.trial import Fault, Subject
from qtest.graph import pt2e

SEED = 2027
COUNT = 300
HARMLESS = Path(__file__).with_name("torchao_harmless.toml")
CANNOT_BE_IMPORTED = ("fp_format_spec.py", "mx_funcs.py")  # They import tabulate, and a module that is gone.
PEER = "torchao 0.18's own tests on a CPU (stated)"
COVERED_BY_PEER = {"quantization": "61%", "float8": "54%", "prototype/mx_formats": "30%"}


def torchao() -> Subject:
    spec = find_spec("torchao")
    assert spec and spec.origin, "the benchmark needs torchao"
    folders = [Path(spec.origin).parent / name for name in COVERED_BY_PEER]
    return Subject(folders, ("suites/torchao", "suites/passes/pt2e"))


def draw(subject: Subject, seed: int, count: int) -> list[Fault]:
    return [fault for fault in choose(subject, seed, count) if fault.path.name not in CANNOT_BE_IMPORTED]


def trials(subject: Subject, data_file: Path, seed: int = SEED, count: int = COUNT) -> Score:
    caught: dict[Fault, bool] = {}
    pt2e.export(torch.nn.Linear(1, 1), (torch.ones(1),))  # The first export is slow. Now no fork pays for it.
    run(subject, draw(subject, seed, count), data_file, caught.__setitem__)
    return score(caught, HARMLESS)


def measure() -> Iterable[Figure]:
    subject = torchao()
    with tempfile.TemporaryDirectory() as folder:
        data_file = Path(folder, "coverage")
        map_tests(subject, data_file)
        measured = coverage.Coverage(data_file)
        measured.load()
        for path, (name, theirs) in zip(subject.folders, COVERED_BY_PEER.items(), strict=True):
            share = measured.report(include=[f"{path}/*"], file=io.StringIO())
            yield Figure(f"Statements of torchao/{name} covered", f"{share:.1f}%", PEER, theirs)
        yield Figure("Faults in torchao caught on a CPU", str(trials(subject, data_file)), "", "")


@click.command()
@click.argument("coverage_file", type=click.Path(dir_okay=False, resolve_path=True, path_type=Path))
@click.option("--seed", default=SEED, show_default=True)
@click.option("--count", default=COUNT, show_default=True)
def main(coverage_file: Path, seed: int, count: int) -> None:
    """COVERAGE_FILE says which tests run each line. It is made if absent, so delete a stale one."""
    subject = torchao()
    if not coverage_file.exists():
        map_tests(subject, coverage_file)
    result = trials(subject, coverage_file, seed, count)
    for fault in result.missed:
        click.echo(f"missed {fault}")
    click.echo(f"caught {result}")


if __name__ == "__main__":
    main()
