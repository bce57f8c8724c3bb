"""What all text for a terminal shares. rich is imported only once something is drawn."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import TYPE_CHECKING

from qtest.triage.text import clean

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table
    from rich.text import Text

_UNLIMITED = 100_000


def plain(text: str) -> str:
    """One line of foreign text that neither a terminal nor a CI runner takes for a command."""
    line = clean(text).replace("\n", " ")
    return re.sub(r"^(\s*):(?=:)", r"\1: ", line).replace("##[", "## [")


def styled(text: str, style: str = "") -> "Text":
    """A `plain` line, which rich does not read as markup."""
    from rich.text import Text

    return Text(plain(text), style)


def table(headings: Iterable[str], rows: Iterable[Iterable["str | Text"]]) -> "Table":
    """A column whose heading starts with ``>`` holds figures. No cell is ever cut short."""
    from rich.table import Table

    result = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for heading in headings:
        if heading.startswith(">"):
            result.add_column(styled(heading[1:]), justify="right", no_wrap=True)
        else:
            result.add_column(styled(heading), overflow="fold")
    for row in rows:
        result.add_row(*(styled(cell) if isinstance(cell, str) else cell for cell in row))
    return result


def drawn(parts: Iterable["RenderableType"]) -> str:
    """The text for standard output: in colour on a terminal, where tables are also fitted to its width.

    Lines are never broken, so that a command can be copied and a log can be searched.
    """
    from rich.console import Console
    from rich.text import Text

    console = Console()
    if not console.file.isatty():
        console.width = _UNLIMITED
    with console.capture() as capture:
        for are_lines, run in groupby(parts, key=lambda part: isinstance(part, str | Text)):
            shown = [styled(part) if isinstance(part, str) else part for part in run]
            # One call for all lines in a row, since rich's cost is mostly per call.
            console.print(*shown, sep="\n", soft_wrap=are_lines)
    text = "".join(f"{line.rstrip()}\n" for line in capture.get().splitlines())
    return text.encode(console.encoding, "backslashreplace").decode(console.encoding)
