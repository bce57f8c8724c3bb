"""What ``run``, ``rerun`` and ``plan`` share: their options, and that all other arguments are pytest's."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import click

from qtest.cli.options import HISTORY_HELP
from qtest.runner.origin.provenance import Stated
from qtest.runner.session.budget import DEFAULT_RETRIES, DEFAULT_TIMEOUT, Limits
from qtest.triage.render import FORMATS

CONFIG_HELP = "The environment's name in the history.  [default: from the platform, Python, torch and tier]"

_SECONDS = click.FloatRange(0, 10**7)
_Command = TypeVar("_Command", bound=Callable[..., None])


class PytestCommand(click.Command):
    ignore_unknown_options = True

    def get_help_option_names(self, ctx: click.Context) -> list[str]:
        """Without ``-h``: click would find it inside pytest's ``-kshape``."""
        return ["--help"]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, ["--help" if word == "-h" else word for word in args])


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    out: Path | None
    limits: Limits
    outputs: tuple[str, ...]
    suspects_first: bool
    history: str | None
    output_format: str
    config: str | None
    job: str | None
    attempt: int | None
    stated: Stated

    @classmethod
    def read(cls, values: dict[str, Any]) -> "RunOptions":
        limits = Limits(**{field.name: values.pop(field.name) for field in fields(Limits)})
        stated = Stated(**{field.name: values.pop(field.name) for field in fields(Stated)})
        return cls(limits=limits, stated=stated, **values)


def _budget(name: str, purpose: str) -> Callable[[_Command], _Command]:
    return click.option(
        name, type=_SECONDS, metavar="SECONDS", help=f"For {purpose}.  [default: from the first pass]"
    )


def run_options(command: _Command) -> _Command:
    """Those that ``RunOptions`` reads."""
    options = [
        click.option(
            "--out",
            type=click.Path(file_okay=False, path_type=Path),
            help="The run folder.  [default: a new one under qtest-runs]",
        ),
        click.option(
            "--retries",
            type=click.IntRange(min=0),
            metavar="N",
            help=f"Further tries of a failed test.  [default: {DEFAULT_RETRIES}, more for a frequent flake]",
        ),
        click.option(
            "--repeat",
            type=click.IntRange(min=1),
            metavar="N",
            help="Run each test exactly N times, excuse no failure, and print the rates.",
        ),
        click.option(
            "--timeout",
            type=_SECONDS,
            default=DEFAULT_TIMEOUT,
            show_default=True,
            metavar="SECONDS",
            help="For each setup, call and teardown; 0 for none.",
        ),
        _budget("--retry-budget", "all retries"),
        _budget("--replay-budget", "the search for polluters"),
        _budget("--extra-budget", "extra tries of new tests and first flakes"),
        click.option(
            "--test-output",
            "outputs",
            multiple=True,
            metavar="PATTERN",
            help="Files that tests write and never read, which cast no doubt on a retry.",
        ),
        click.option(
            "--suspects-first",
            is_flag=True,
            help="Run recent failures and changed files first, for runs that stop early.",
        ),
        click.option("--history", metavar="H", help=HISTORY_HELP),
        click.option(
            "--format", "output_format", type=click.Choice(list(FORMATS)), default="text", show_default=True
        ),
        click.option("--config", metavar="NAME", help=CONFIG_HELP),
        click.option("--job", metavar="NAME", help="The CI job's name.  [default: the config and shard]"),
        click.option(
            "--attempt", type=click.IntRange(min=1), metavar="N", help="Which attempt of that job this is."
        ),
        click.option("--run-id", metavar="ID", help="Shared by the jobs of one CI run."),
        click.option("--commit", metavar="SHA", help="The commit under test."),
        click.option("--branch", metavar="NAME", help="Its branch."),
        click.option("--base", metavar="SHA", help="The trunk commit that the change is tested on."),
        click.option("--pull-request", type=click.IntRange(min=0), metavar="N", help="The change's number."),
        click.option("--trunk", is_flag=True, help="This is a trunk run, whatever git says."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def shard_options(command: _Command) -> _Command:
    shard = click.option(
        "--shard", "shard_spec", metavar="I/N", help="Run only shard I of N, counting from 1."
    )
    plan = click.option("--plan", "plan_path", metavar="FILE", help="The file that 'qtest plan' wrote.")
    return shard(plan(command))
