"""Chooses defects by what a reader knows of them, and puts the serious ones first."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from qtest.defects.backends import ANY_BACKEND, backend_named
from qtest.defects.record import OLDEST_RELEASES, Defect, Project, Severity, release_number
from qtest.defects.symptoms import Accepts


def serious_first(defects: Iterable[Defect]) -> list[Defect]:
    """By severity. Within one, those that take invalid input come last."""

    def rank(defect: Defect) -> tuple[int, bool]:
        takes_invalid_input = any(isinstance(symptom, Accepts) for symptom in defect.symptoms)
        return list(Severity).index(defect.severity), takes_invalid_input

    return sorted(defects, key=rank)


@dataclass(frozen=True)
class Selection:
    """A defect must match one value of each field that has any."""

    severities: Sequence[Severity] = ()
    projects: Sequence[str] = ()
    releases: Sequence[str] = ()
    backends: Sequence[str] = ()
    operators: Sequence[str] = ()

    def matches(self, defect: Defect) -> bool:
        return bool(
            (not self.severities or defect.severity in self.severities)
            and (not self.projects or defect.project in self.projects)
            and (not self.releases or any(_is_in_release(defect, each) for each in self.releases))
            and (not self.operators or any(_names_operator(defect, each) for each in self.operators))
            and self.backends_of(defect)
        )

    def backends_of(self, defect: Defect) -> list[str]:
        """The defect's backends that were asked for. A vendor's backend has the defects of its engine."""
        wanted = {ANY_BACKEND, *self.backends, *(backend_named(name).engine for name in self.backends)}
        return [name for name in defect.backends if not self.backends or name in wanted]


def _is_in_release(defect: Defect, release: str) -> bool:
    return defect.project == _project_of(release) and defect.is_in_release(release)


def _project_of(release: str) -> Project:
    """The numbers of torchao's releases lie below those of torch's."""
    return "torchao" if release_number(release)[0] < release_number(OLDEST_RELEASES["torch"])[0] else "torch"


def _names_operator(defect: Defect, text: str) -> bool:
    """``text`` is an operator's full name, or a shell pattern for a part of one."""
    names = [*re.split(r",\s*", defect.op), *defect.operators]
    return defect.concerns(text) or any(fnmatchcase(name.lower(), f"*{text.lower()}*") for name in names)
