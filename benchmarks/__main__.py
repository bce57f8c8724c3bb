"""``python -m benchmarks [NAME...]`` prints each figure beside its peer, as a Markdown table."""

import os
import pkgutil
from importlib import import_module
from pathlib import Path

import click

NAMES = sorted(
    module.name
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if module.name not in ("__main__", "figure")
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--data", type=click.Path(exists=True, file_okay=False), help="Labelled logs and flake rates.")
def main(names: tuple[str, ...], data: str | None) -> None:
    """Run the named benchmarks, or all of them."""
    if data:
        os.environ["QTEST_BENCHMARK_DATA"] = os.path.abspath(data)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    click.echo("| Figure | qtest | Peer or baseline | Its figure |\n|---|---|---|---|")
    for name in names or NAMES:
        for figure in import_module(f"benchmarks.{name}").measure():
            click.echo(f"| {figure.name} | {figure.ours} | {figure.peer} | {figure.peer_value} |")


main()
