"""``qtest check``: is a quantized model right, and where does it lose accuracy?"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

import click

from qtest.checking import render
from qtest.checking.result import worst
from qtest.generation.backends import INSTALL_TORCH, REGISTRY, Backend
from qtest.triage.errors import InputError
from qtest.triage.render.console import styled

_SECONDS_PER_UPDATE = 0.1


@click.command()
@click.argument("target", metavar="FILE:FUNCTION")
@click.option(
    "--backend", "names", multiple=True, metavar="NAME", help="Repeatable. Default: every engine here."
)
@click.option("--flow", metavar="NAME", help="Quantize a float model with this flow, such as fx_static.")
@click.option(
    "--format", "form", type=click.Choice(["text", "json", "html"]), default="text", show_default=True
)
def command(target: str, names: tuple[str, ...], flow: str | None, form: str) -> None:
    """Check a quantized model, and rank its layers by the accuracy they cost.

    FILE is a path or a module's name. FUNCTION is called once for each backend, with its engine set, and
    returns (quantized, batches, float_model), where float_model may be None. With --flow it returns
    (float_model, batches).

    Exit codes: 0 if every quantized call was checked and is right, 1 if there is a finding or nothing
    quantized ran, 3 if some calls could not be checked, 2 for wrong usage.
    """
    if not (find_spec("torch") and find_spec("numpy")):
        raise InputError(f"checking a model needs torch and NumPy: {INSTALL_TORCH}")
    from qtest.checking.target import check_on, load, printing_to_stderr

    _require_flow(flow)
    with printing_to_stderr():
        function = load(target)
        backends = _backends(names)  # The user's module may register some.
        with _progress() as show:
            results = [check_on(each, function, flow, partial(show, each.name)) for each in backends]
    if form == "html":
        click.echo(render.as_html(results, target), nl=False)
    else:
        click.echo(render.as_json(results) if form == "json" else render.as_text(results), nl=False)
    sys.exit(worst(results).exit_code)


def _require_flow(name: str | None) -> None:
    from qtest.graph.flows import flow

    try:
        if name is not None:
            flow(name)
    except (ValueError, ImportError) as error:
        raise InputError(f"--flow: {error}") from None


def _backends(names: Sequence[str]) -> list[Backend]:
    known = {name: each for name, each in REGISTRY.all().items() if each.device_type == "cpu"}
    for name in names:
        if name not in known:
            raise InputError(f"unknown backend {name!r}; choose from {', '.join(known)}")
        if reason := known[name].missing():
            raise InputError(f"the backend {name} cannot run: {reason}")
    present = [name for name, each in known.items() if each.default and not each.missing()]
    return [known[name] for name in dict.fromkeys(names or present)]


@contextmanager
def _progress() -> Iterator[Callable[[str, str], None]]:
    """One line on a terminal. Child processes redraw it, so no thread may do so."""
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda backend, text: None
        return
    live = Live(
        " ", console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    shown_at = 0.0

    def show(backend: str, text: str) -> None:
        nonlocal shown_at
        if time.monotonic() > shown_at + _SECONDS_PER_UPDATE:
            shown_at = time.monotonic()
            line = styled(f"{backend}: {text}", "dim")
            line.truncate(console.width, overflow="ellipsis")
            live.update(line, refresh=True)

    with live:
        yield show
