"""The marks that pytest's processes put into their output for the supervisor, which takes them out again."""

from enum import StrEnum

VARIABLES = "\x1e[qtest] variables "
"""Followed by a line of JSON: what has been added to the environment, and may have to be masked."""


class Section(StrEnum):
    """Each mark ends a line, and holds until the next."""

    LOGGED = "\x1e[qtest] logged\n"
    """Only for ``pytest.log``, since the triage says it better."""
    LIVE = "\x1e[qtest] live\n"
    """What the user wants to see as it happens, as with ``-s``."""
    SUMMARY = "\x1e[qtest] summary\n"
    """Warnings, durations, and what plugins have to say at the end."""
