"""What ``run`` and ``plan`` share: arguments that they do not know are pytest's."""

import click

CONFIG_HELP = "The environment's name in the history.  [default: from the platform, Python, torch and tier]"


class PytestCommand(click.Command):
    ignore_unknown_options = True

    def get_help_option_names(self, ctx: click.Context) -> list[str]:
        """Without ``-h``: click would find it inside pytest's ``-kshape``."""
        return ["--help"]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, ["--help" if word == "-h" else word for word in args])
