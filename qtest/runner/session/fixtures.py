"""Remembers the shared fixtures that end a process, so that not each of their tests has to find out."""

from collections import defaultdict

from qtest.triage.model.results import Error

DEATHS = 2
"""One may be chance."""


class FixtureDeaths:
    def __init__(self) -> None:
        self._errors: dict[str, list[Error]] = defaultdict(list)
        """Per fixture: its deaths since it last came to an end."""

    def died(self, fixture: str, error: Error) -> None:
        self._errors[fixture].append(error)

    def survived(self, fixture: str) -> None:
        self._errors.pop(fixture, None)

    @property
    def fatal(self) -> dict[str, Error]:
        return {fixture: errors[-1] for fixture, errors in self._errors.items() if len(errors) >= DEATHS}

    def is_fatal(self, error: Error) -> bool:
        return any(error in self._errors[fixture] for fixture in self.fatal)
