"""What a check has found on one backend."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from qtest.triage.errors import InputError
from qtest.triage.render.console import plain
from qtest.triage.wording import count

Line = tuple[str, str]
"""Text, and its style on a terminal."""

_COSTLIEST = 3
_MOST_NAMED = 6


class UsageError(InputError, ValueError):
    """The models or batches cannot be checked as they were given."""


class Status(StrEnum):
    """From best to worst."""

    PASS = "pass"
    INCOMPLETE = "incomplete"
    FAIL = "fail"

    @property
    def exit_code(self) -> int:
        return {Status.PASS: 0, Status.FAIL: 1, Status.INCOMPLETE: 3}[self]


_STYLES = {Status.PASS: "bold green", Status.INCOMPLETE: "bold yellow", Status.FAIL: "bold red"}


@dataclass(frozen=True)
class Finding:
    """A wrong result, where it arises. `summary` and `workaround` are those of the known `defect`.

    `script` is the path of a program that repeats the call, for a finding that no defect explains.
    """

    layer: str
    op: str
    kind: str
    message: str
    defect: str | None = None
    summary: str | None = None
    workaround: str | None = None
    script: str | None = None


@dataclass(frozen=True)
class LayerCost:
    """`sqnr` is the model's, in dB, with only this layer quantized. `cause` names a grid that fits badly.

    `position` counts the layers in the order in which they run.
    """

    layer: str
    sqnr: float
    position: int
    cause: str | None = None


@dataclass(frozen=True, repr=False)
class Result:
    """True only if every quantized call was checked and is right.

    `unchecked_ops` counts the calls that no record could judge, by operator. `layers` has the costliest
    first. `notes` say what the figures leave out, and why the check was `cut_short` if it was.
    """

    backend: str
    sqnr: float | None = None
    checked: int = 0
    unchecked_ops: dict[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    layers: list[LayerCost] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    cut_short: bool = False

    @property
    def unchecked(self) -> int:
        return sum(self.unchecked_ops.values())

    @property
    def status(self) -> Status:
        if self.findings or not (self.checked or self.unchecked):
            return Status.FAIL
        return Status.INCOMPLETE if self.unchecked or self.cut_short else Status.PASS

    @property
    def headline(self) -> str:
        if not (self.findings or self.checked or self.unchecked):
            return "nothing quantized ran"
        facts = [count(len(self.findings), "finding") if self.findings else "no finding"]
        facts.append(f"{count(self.checked, 'call')} checked")
        if self.unchecked:
            facts.append(f"{self.unchecked:,} unchecked")
        if self.sqnr is not None:
            facts.append(f"SQNR {self.sqnr} dB")
        return ", ".join(facts)

    @property
    def by_cause(self) -> list[list[Finding]]:
        """The findings with one cause together. Those that no defect explains come first."""
        groups = defaultdict(list)
        for finding in self.findings:
            groups[finding.defect or (finding.op, finding.kind)].append(finding)
        return sorted(groups.values(), key=lambda group: group[0].defect is not None)

    def lines(self) -> Iterator[Line]:
        """The summary."""
        yield f"{self.status.upper()} {self.backend}: {self.headline}", _STYLES[self.status]
        for group in self.by_cause:
            yield from _group_lines(*group)
        if self.unchecked_ops:
            listed = ", ".join(f"{op} ({count(calls, 'call')})" for op, calls in self.unchecked_ops.items())
            yield f"  No record can judge {listed}", "yellow"
        if costliest := self.layers[:_COSTLIEST]:
            yield "  Costliest layers, by the SQNR with only that one quantized:", "dim"
            width = max(len(each.layer) for each in costliest)
            for each in costliest:
                yield f"    {each.layer:{width}} {each.sqnr:5.1f} dB  {each.cause or ''}".rstrip(), ""
        yield from ((f"  {note}", "dim") for note in self.notes)

    def assert_right(self) -> None:
        """Fails with the whole summary unless the status is a pass."""
        __tracebackhide__ = True
        if not self:
            raise AssertionError(repr(self))

    def __bool__(self) -> bool:
        return self.status is Status.PASS

    def __repr__(self) -> str:
        return "\n".join(plain(text) for text, _ in self.lines())


def _group_lines(first: Finding, *others: Finding) -> Iterator[Line]:
    yield f"  {first.layer} ({first.op}): {first.kind}", "bold"
    yield f"    {first.message}", ""
    if others:
        more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
        yield f"    Also in {', '.join(each.layer for each in others[:_MOST_NAMED])}{more}", ""
    if first.summary:
        yield f"    {f'Known defect {first.defect}' if first.defect else 'Stated limit'}: {first.summary}", ""
    if first.workaround:
        yield f"    Workaround: {first.workaround}", "green"
    if first.script:
        yield f"    No known defect explains it. To repeat the call: python {first.script}", ""


def worst(results: Iterable[Result]) -> Status:
    return max((result.status for result in results), key=list(Status).index, default=Status.FAIL)
