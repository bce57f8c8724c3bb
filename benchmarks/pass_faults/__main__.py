"""Prints each fault that survives the suites."""

from pathlib import Path

import click

from benchmarks.pass_faults import COUNT, HARMLESS, SEED, draw, map_tests, run, torch_passes
from benchmarks.pass_faults.score import score
from benchmarks.pass_faults.trial import Fault


@click.command()
@click.argument("coverage_file", type=click.Path(dir_okay=False, resolve_path=True, path_type=Path))
@click.option("--seed", default=SEED, show_default=True)
@click.option("--count", default=COUNT, show_default=True)
@click.option("--under", default="", help="Only mutate files whose path holds this text.")
def main(coverage_file: Path, seed: int, count: int, under: str) -> None:
    """COVERAGE_FILE says which tests run each line. It is made if absent, so delete a stale one."""
    subject = torch_passes()
    if not coverage_file.exists():
        map_tests(subject, coverage_file)
    outcomes: dict[Fault, bool] = {}

    def report(mutation: Fault, caught: bool) -> None:
        outcomes[mutation] = caught
        if not caught:
            click.echo(f"survived {mutation}", err=True)

    run(subject, draw(subject, seed, count, under), coverage_file, report)
    click.echo(f"caught {score(outcomes, HARMLESS)}", err=True)


main()
