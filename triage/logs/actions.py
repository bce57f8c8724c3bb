"""Tells the steps of a GitHub Actions log from the groups that a script prints, which look the same."""

import re

from qtest.triage.logs.lines import Line

_MAX_SCRIPT_BYTES = 100_000
_GROUP_EDGE = re.compile(rb"##\[(end)?group\]")
_SETTINGS = (b"shell: ", b"with:\n", b"env:\n")


def is_group(line: Line) -> bool:
    return line.text.startswith("##[group]")


def script_end(heading: Line) -> int:
    """The last line of the group if it is the runner's echo of a step's script and settings, else 0."""
    edge = _GROUP_EDGE.search(heading.data, heading.end, heading.end + _MAX_SCRIPT_BYTES)
    if not edge or not edge[1]:
        return 0
    group = heading.data[heading.end : edge.start()]
    length = group.count(b"\n")
    return heading.number + length if length == 1 or any(setting in group for setting in _SETTINGS) else 0
