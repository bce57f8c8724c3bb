"""``qtest doctor``: what this environment can run, and why not the rest."""

import platform
from collections.abc import Iterable, Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import click

from qtest.generation.backends import INSTALL_TORCH, REGISTRY
from qtest.graph.availability import FLOWS
from qtest.runner.origin.environment import describe_cpu

Line = tuple[str, str]

IMPORT_NAMES = ("qtest", "parametrize")
OPTIONAL = {"numpy": INSTALL_TORCH, "torchao": INSTALL_TORCH, "psycopg": "pip install 'qtest[postgres]'"}


@click.command()
@click.pass_context
def command(context: click.Context) -> None:
    """Show torch, its engines and flows, CPU features, optional parts, and who owns our import names.

    A missing part is information. The exit code is 1 only if another package has taken an import name.
    """
    owners = metadata.packages_distributions()
    conflicts = {name: _conflict(name, owners.get(name, ())) for name in IMPORT_NAMES}
    sections = {
        "Versions": _versions(),
        "Backends": _backends(),
        "CPU": _cpu(),
        "Quantization flows": _flows(),
        "Optional parts": ((name, _version(name, advice)) for name, advice in OPTIONAL.items()),
        "Import names": ((name, conflict or "ours") for name, conflict in conflicts.items()),
    }
    for title, lines in sections.items():
        click.secho(title, bold=True)
        for name, text in lines:
            click.echo(f"  {name:<28} {text}")
    context.exit(int(any(conflicts.values())))


def _version(distribution: str, advice: str = "") -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return f"not installed: {advice}" if advice else "not installed"


def _versions() -> Iterator[Line]:
    yield "Python", platform.python_version()
    for distribution in ("qtest", "pytest", "pytest-xdist"):
        yield distribution, _version(distribution)
    yield "torch", _version("torch", INSTALL_TORCH)


def _backends() -> Iterator[Line]:
    for name, backend in REGISTRY.all().items():
        reason = backend.missing()
        yield name, f"missing: {reason}" if reason else "available"


def _cpu() -> Iterator[Line]:
    cpu = describe_cpu()
    yield "architecture", platform.machine()
    yield "model", cpu["cpu"]
    yield "int8 features", cpu.get("cpu_features", "unknown")
    try:
        import torch
    except (ImportError, OSError):
        return  # The backends have said why.
    yield "torch's vector kernels", torch.backends.cpu.get_cpu_capability()


def _flows() -> Iterator[Line]:
    for flow in FLOWS.values():
        try:
            yield flow.title, flow.why_missing() or "available"
        except Exception as error:  # A broken installation is just what this command is asked about.
            yield flow.title, f"fails to import: {type(error).__name__}: {error}"


def _conflict(name: str, distributions: Iterable[str]) -> str | None:
    """Why ``import name`` may not give our package. pip lets distributions overwrite each other."""
    if others := sorted(set(distributions) - {"qtest"}):
        return f"also installed by {', '.join(others)}: import its names from qtest instead"
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        return "missing: reinstall qtest"
    found = Path(spec.origin).resolve()
    return None if found.parent == Path(__file__).resolve().parents[2] / name else f"hidden by {found}"
