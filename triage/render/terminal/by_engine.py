"""How a run of the suites ends: for each engine, what passed and which serious defects are present."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from qtest.triage.render.console import styled, table
from qtest.triage.render.engines import ANY, SERIOUS, Engine
from qtest.triage.render.phrases import outcomes
from qtest.triage.wording import listing

_NAMED = 4
_HEADINGS = ("Engine", ">Passed", ">Failed", ">Flaky", ">Skipped", ">Expected failures", ">Serious defects")
_COLOURS = {"passed": "green", "failed": "bold red", "flaky": "yellow"}


def engine_summary(engines: Sequence[Engine]) -> Iterator[RenderableType]:
    if not engines:
        return
    yield from (table(_HEADINGS, map(_row, engines)), "")
    if rows := list(_serious(engines)):
        yield styled("Serious known defects that are present here; 'qtest defects ID' describes one:", "bold")
        yield from (table(["Engine", "Severity", "Defects"], rows), "")


def _row(engine: Engine) -> Iterator[str | Text]:
    yield engine.name
    for name, number in outcomes(engine.counts).items():
        yield styled(f"{number:,}", _COLOURS.get(name, "") if number else "dim")
    yield f"{sum(defect.severity in SERIOUS for defect in engine.defects):,}"


def _serious(engines: Sequence[Engine]) -> Iterator[tuple[str, str, str]]:
    """What all engines share is said once, so that each engine's own defects stand out."""
    named = {engine.name for engine in engines} - {ANY}
    ids: dict[tuple[str, str], list[str]] = defaultdict(list)
    for engine in engines:
        for defect in engine.defects:
            if defect.severity in SERIOUS:
                is_common = ANY in defect.backends or (len(named) > 1 and named <= defect.backends)
                where = "all" if is_common else engine.name
                ids[where, defect.severity].append(defect.record.id)
    for where, severity in sorted(ids, key=lambda key: (key[0] != "all", key[0], SERIOUS.index(key[1]))):
        yield where, severity, listing(list(dict.fromkeys(ids[where, severity])), _NAMED)
