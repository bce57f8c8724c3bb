"""The ``qtest`` command. Each subcommand is the ``command`` of the module with its name."""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from qtest.triage.errors import InputError

# The summaries stand here so that ``qtest --help`` imports no subcommand.
COMMANDS = {
    "run": "Run tests, write a run folder and print its triage.",
    "rerun": "Run the blocking failures of a run folder again.",
    "plan": "Freeze one shard plan for all hosts.",
    "triage": "Judge run folders, JUnit reports and logs.",
    "explain": "Find the line that explains each failed log.",
    "record": "Add trunk runs to the history.",
    "history": "Show flaky, slow and broken tests, or prune old runs.",
    "quarantine": "Propose quarantine additions and releases.",
    "bot": "Triage a pull request and keep its one comment current.",
    "check": "Check a quantized model, and rank its layers by the accuracy they cost.",
    "defects": "Replay each known torch defect on the installed torch.",
    "doctor": "Show torch, engines, CPU features and optional parts.",
}


class Refusal(click.ClickException):
    """Prints its message and exits like a usage error."""

    exit_code = 2


class Commands(click.Group):
    """Imports a subcommand only when it is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        # Imports and reports make many objects and hardly any garbage, and looking for it costs a tenth.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has gone.
        except (InputError, OSError) as error:
            raise Refusal(_cleaned(str(error))) from error
        except click.UsageError as error:  # It may quote an argument, such as a database's URL.
            raise click.UsageError(_cleaned(error.format_message()), error.ctx) from error


def _cleaned(message: str) -> str:
    from qtest.triage.text import clean

    return clean(message)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="qtest")
def main() -> None:
    """Run quantization tests, and sort real failures from flaky ones."""
