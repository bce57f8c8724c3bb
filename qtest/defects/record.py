"""The record of one known defect, and of one limit."""

import fnmatch
import inspect
import platform
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal

from qtest.defects.backends import ANY_BACKEND, check_backends
from qtest.defects.symptoms import Crashes, Raises, Symptom

Project = Literal["torch", "torchao"]
OLDEST_RELEASES: dict[Project, str] = {"torch": "2.13", "torchao": "0.18"}
X86, ARM = "x86.", "Arm."
"""Values of ``cpu`` for a defect of a whole architecture. Any other text is for readers alone."""
ARCHITECTURES = {"x86_64": X86, "amd64": X86, "aarch64": ARM, "arm64": ARM}

Replay = Callable[[bool], None] | Callable[[bool, bool], None]
Symptoms = Symptom | tuple[Symptom, ...]


class Severity(StrEnum):
    """The most serious first."""

    SILENT = "silent wrong result"
    CRASH = "crash"
    REFUSAL = "refusal"
    LIMIT = "stated limit"
    """What torch does not promise, the last digit of a rounding included. It does not count as a defect."""


@dataclass(frozen=True)
class Limit:
    """Something that a backend does not promise, by design: on these cases it may show this symptom."""

    reason: str
    symptom: Symptom
    when: Callable[[Any], object] = lambda case: True
    backends: tuple[str, ...] | None = None


@dataclass(frozen=True)
class InModels:
    """The models in which a defect shows, and how. ``when`` sees a model in a flow, from `qtest.graph`."""

    when: Callable[[Any], object]
    symptom: Symptoms

    @property
    def symptoms(self) -> tuple[Symptom, ...]:
        return _each(self.symptom)


@dataclass(frozen=True, kw_only=True, eq=False)
class Defect:
    """A fault of torch or torchao, stated narrowly enough that any other fault still fails its test.

    `defect` makes one, and describes the fields.
    """

    id: str
    summary: str
    replay: Callable[..., None]
    op: str
    backends: tuple[str, ...]
    condition: str
    symptoms: tuple[Symptom, ...]
    severity: Severity = Severity.SILENT
    workaround: str = ""
    control_is_workaround: bool = False
    project: Project = "torch"
    since: str = OLDEST_RELEASES["torch"]
    fixed_in: str | None = None
    cpu: str = ""
    report: str = ""
    operators: tuple[str, ...] = ()
    when: Callable[[Any], object] | None = None
    models: tuple[InModels, ...] = ()
    corrupts: bool = False
    needs: str = ""
    slow: bool = False

    def __post_init__(self) -> None:
        for field in ("summary", "backends", "condition", "symptoms"):
            if not getattr(self, field):
                raise ValueError(f"defect {self.id} has no {field}")
        check_backends(f"defect {self.id}", self.backends)
        if bool(self.operators) != bool(self.when):
            raise ValueError(f"defect {self.id} needs both `operators` and `when` to excuse samples")
        if self.tests_workaround and not self.workaround:
            raise ValueError(f"defect {self.id} tests a workaround that it does not describe")

    @property
    def replays_workaround(self) -> bool:
        return "workaround" in inspect.signature(self.replay).parameters

    @property
    def tests_workaround(self) -> bool:
        return self.control_is_workaround or self.replays_workaround

    @property
    def is_due_on_this_cpu(self) -> bool:
        """Whether a replay that passes here shows a fix, and not just another kind of CPU."""
        return self.cpu in ("", ARCHITECTURES.get(platform.machine().lower()))

    def concerns(self, operator: str) -> bool:
        return bool(self.operators and self._operator_pattern.match(operator))

    @cached_property
    def _operator_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(fnmatch.translate, self.operators)))

    def is_in_release(self, version: str) -> bool:
        """Whether the record names this release of its project, such as ``2.14.1+cpu``, as affected."""
        is_fixed = self.fixed_in is not None and release_number(self.fixed_in) <= release_number(version)
        return not is_fixed and not self.starts_after(version)

    def starts_after(self, version: str) -> bool:
        return release_number(self.since) > release_number(version)


def release_number(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:2])


def _each(symptom: Symptoms) -> tuple[Symptom, ...]:
    return symptom if isinstance(symptom, tuple) else (symptom,)


def _severity_of(symptoms: tuple[Symptom, ...]) -> Severity:
    if not all(isinstance(symptom, Crashes | Raises) for symptom in symptoms):
        return Severity.SILENT
    return Severity.CRASH if any(isinstance(symptom, Crashes) for symptom in symptoms) else Severity.REFUSAL


def defect(
    *,
    op: str,
    condition: str,
    symptom: Symptoms,
    backends: tuple[str, ...] = (ANY_BACKEND,),
    severity: Severity | None = None,
    workaround: str = "",
    control_is_workaround: bool = False,
    project: Project | None = None,
    since: str | None = None,
    fixed_in: str | None = None,
    cpu: str = "",
    report: str = "",
    operators: tuple[str, ...] = (),
    when: Callable[[Any], object] | None = None,
    models: InModels | tuple[InModels, ...] = (),
    corrupts: bool = False,
    needs: str = "",
    slow: bool = False,
) -> Callable[[Replay], Defect]:
    """Makes a `Defect` of its replay function, whose name is the id and whose docstring is the summary.

    ``replay(True)`` shows the defect by failing with one of the symptoms. ``replay(False)`` is its control:
    the same code without the trigger, which must pass. The ``workaround`` runs too: either the control is
    it, or the replay has a second parameter, ``workaround``, and must pass when both are true.

    ``severity`` is by default that of the worst symptom. ``since`` and ``fixed_in`` are releases of the
    ``project``, which is torchao if the replay ``needs`` a module of that, and otherwise torch.

    The operator suites go by ``operators``, which are shell patterns over record names, and by ``when``,
    which sees each `qtest.operators.Case`. The flows go by ``models``. A defect that ``corrupts`` memory
    has its cases run in a throwaway child. A ``slow`` replay, such as one that compiles, is tested nightly.
    """
    owner: Project = project or ("torchao" if needs.startswith("torchao") else "torch")

    def record(replay: Replay) -> Defect:
        return Defect(
            id=replay.__name__,
            summary=" ".join((inspect.getdoc(replay) or "").split()),
            replay=replay,
            op=op,
            backends=backends,
            condition=condition,
            symptoms=_each(symptom),
            severity=severity or _severity_of(_each(symptom)),
            workaround=workaround,
            control_is_workaround=control_is_workaround,
            project=owner,
            since=since or OLDEST_RELEASES[owner],
            fixed_in=fixed_in,
            cpu=cpu,
            report=report,
            operators=operators,
            when=when,
            models=models if isinstance(models, tuple) else (models,),
            corrupts=corrupts,
            needs=needs,
            slow=slow,
        )

    return record
