"""The record of one known defect."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from qtest.defects.symptoms import Symptom

ENGINES = ("x86", "fbgemm", "qnnpack", "onednn")
OLDEST_RELEASE = "2.13"

Replay = Callable[[bool], None]


@dataclass(frozen=True, kw_only=True, eq=False)
class Defect:
    """A fault of torch, stated narrowly enough that any other fault still fails its test.

    ``replay(True)`` shows the defect by failing with one of the ``symptoms``. ``replay(False)`` is its
    control: the same code without the trigger, which must pass.

    ``op``, ``condition``, ``cpu`` and ``workaround`` are for readers. The operator suites go by
    ``operators``, which are shell patterns over record names, and by ``when``, which sees each
    `qtest.operators.Case`. A defect that ``corrupts`` memory has its samples run in a throwaway child.

    ``needs`` names a module of an optional package that the replay uses. It is imported before the fork.
    """

    id: str
    summary: str
    replay: Replay
    op: str
    backends: tuple[str, ...]
    condition: str
    symptoms: tuple[Symptom, ...]
    workaround: str = ""
    since: str = OLDEST_RELEASE
    fixed_in: str | None = None
    cpu: str = ""
    report: str = ""
    operators: tuple[str, ...] = ()
    when: Callable[[Any], object] | None = None
    corrupts: bool = False
    needs: str = ""

    def __post_init__(self) -> None:
        for field in ("summary", "backends", "condition", "symptoms"):
            if not getattr(self, field):
                raise ValueError(f"defect {self.id} has no {field}")
        if unknown := set(self.backends) - set(ENGINES):
            raise ValueError(f"defect {self.id} names {sorted(unknown)}, which are not among {ENGINES}")
        if bool(self.operators) != bool(self.when):
            raise ValueError(f"defect {self.id} needs both `operators` and `when` to excuse samples")

    def concerns(self, operator: str) -> bool:
        return any(fnmatchcase(operator, pattern) for pattern in self.operators)

    def is_in_release(self, version: str) -> bool:
        """Whether the record names this release of torch, such as ``2.14.1+cpu``, as affected."""
        is_fixed = self.fixed_in is not None and _release(self.fixed_in) <= _release(version)
        return not is_fixed and not self.starts_after(version)

    def starts_after(self, version: str) -> bool:
        return _release(self.since) > _release(version)


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])


def defect(*, symptom: Symptom | tuple[Symptom, ...], **fields: Any) -> Callable[[Replay], Defect]:
    """Makes a `Defect` of its replay function, whose name is the id and whose docstring is the summary."""

    def record(replay: Replay) -> Defect:
        return Defect(
            id=replay.__name__,
            summary=" ".join((inspect.getdoc(replay) or "").split()),
            replay=replay,
            symptoms=symptom if isinstance(symptom, tuple) else (symptom,),
            **fields,
        )

    return record
