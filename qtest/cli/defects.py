"""``qtest defects``: which of torch's known defects the installed torch has."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

from qtest.defects import Defect, catalog
from qtest.generation.backends import INSTALL_TORCH
from qtest.triage.errors import InputError

if TYPE_CHECKING:
    from qtest.defects.survey import Survey

COLOURS = {"reproduces": "red", "fixed": "green", "inconclusive": "yellow"}


@click.command()
@click.argument("ids", nargs=-1)
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
def command(ids: tuple[str, ...], form: str) -> None:
    """Replay each known torch defect, or those with these IDS, on the installed torch.

    Each runs in a process of its own, after a control. The exit code is 0 whatever is found.
    """
    if not (find_spec("torch") and find_spec("numpy")):
        raise InputError(f"replaying the defects needs torch and NumPy: {INSTALL_TORCH}")
    from qtest.defects.survey import survey

    surveys = map(survey, _chosen(ids))
    if form == "json":
        click.echo(json.dumps([_as_json(each) for each in surveys], indent=2))
    else:
        _show(surveys)


def _chosen(ids: Sequence[str]) -> list[Defect]:
    by_id = {defect.id: defect for defect in catalog()}
    for unknown in (each for each in ids if each not in by_id):
        similar = ", ".join(get_close_matches(unknown, by_id))
        raise InputError(f"no defect has the id {unknown!r}" + (similar and f"; similar ones: {similar}"))
    return [by_id[each] for each in dict.fromkeys(ids or by_id)]


def _as_json(survey: "Survey") -> dict[str, Any]:
    described = ("id", "op", "backends", "summary", "condition", "workaround")
    return {
        **{field: getattr(survey.defect, field) for field in described},
        "reproduces": bool(survey.affected),
        "status": survey.status,
        "findings": {backend: vars(finding) for backend, finding in survey.findings.items()},
    }


def _show(surveys: Iterable["Survey"]) -> None:
    counts: Counter[str] = Counter()
    for survey in surveys:
        defect, status = survey.defect, survey.status
        counts[status] += 1
        where = ", ".join(survey.affected or defect.backends)
        click.echo(f"{click.style(status, fg=COLOURS.get(status))}  {defect.id}  ({defect.op}; {where})")
        click.echo(f"    {defect.summary}")
        if survey.affected and defect.workaround:
            click.echo(f"    Workaround: {defect.workaround}")
        elif not survey.affected:
            for detail in dict.fromkeys(
                finding.detail for finding in survey.findings.values() if finding.detail
            ):
                click.echo(f"    {detail.splitlines()[0]}")
    click.echo(
        f"\n{counts.total()} known defects: " + ", ".join(f"{status} {n}" for status, n in counts.items())
    )
