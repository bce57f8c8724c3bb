"""``qtest defects``: which of the known defects the installed torch and torchao have."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

from qtest.defects import ENGINES, Defect, Severity, catalog
from qtest.defects.backends import ANY_BACKEND
from qtest.defects.record import OLDEST_RELEASES
from qtest.defects.selection import Selection, serious_first
from qtest.generation.backends import INSTALL_TORCH, REGISTRY
from qtest.triage.errors import InputError

if TYPE_CHECKING:
    from qtest.defects.survey import Survey

COLOURS = {"reproduces": "red", "fixed": "green", "inconclusive": "yellow"}
MANY = 5
SEVERITIES = {severity.name.lower(): severity for severity in Severity}


@click.command()
@click.argument("ids", nargs=-1)
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--script", is_flag=True, help="Print one defect as a script that fails while it is present.")
@click.option("--severity", "severities", multiple=True, type=click.Choice(list(SEVERITIES)))
@click.option("--project", "projects", multiple=True, type=click.Choice(list(OLDEST_RELEASES)))
@click.option("--release", "releases", multiple=True, help="Of torch or torchao, such as 2.14 or 0.18.")
@click.option("--backend", "backends", multiple=True, help="An engine, or a registered backend.")
@click.option("--operator", "operators", multiple=True, help="A name, or a part of one, such as conv.")
def command(
    ids: tuple[str, ...],
    form: str,
    script: bool,
    severities: tuple[str, ...],
    projects: tuple[str, ...],
    releases: tuple[str, ...],
    backends: tuple[str, ...],
    operators: tuple[str, ...],
) -> None:
    """Replay each known defect of torch and torchao, or those with these IDS, the serious ones first.

    Each runs in a process of its own, after a control. The exit code is 0 whatever is found.
    Each filter may be given several times.
    """
    if script and (len(ids) != 1 or form != "text"):
        raise InputError("--script takes the id of one defect, and no --format")
    for release in releases:
        if not re.match(r"\d+\.\d+", release):
            raise InputError(f"--release takes a number such as 2.14, not {release!r}")
    for backend in backends:
        if backend not in REGISTRY.names():
            raise InputError(f"no backend is named {backend!r}; there are {', '.join(REGISTRY.names())}")
    if not (find_spec("torch") and find_spec("numpy")):
        raise InputError(f"replaying the defects needs torch and NumPy: {INSTALL_TORCH}")
    from qtest.defects.script import script as script_of
    from qtest.defects.survey import share_slow_imports, survey

    selection = Selection([SEVERITIES[each] for each in severities], projects, releases, backends, operators)
    chosen = [defect for defect in _with_ids(ids) if selection.matches(defect)]
    if len(chosen) >= MANY:
        share_slow_imports()
    surveys = (survey(defect, selection.backends_of(defect)) for defect in chosen)
    if script and not chosen:
        raise InputError(f"the filters leave out {ids[0]}")
    if script:
        click.echo(script_of(next(surveys)).encode(), nl=False)
    elif form == "json":
        click.echo(json.dumps([_as_json(each) for each in surveys], indent=2))
    else:
        _show(surveys)


def _with_ids(ids: Sequence[str]) -> list[Defect]:
    by_id = {defect.id: defect for defect in serious_first(catalog())}
    for unknown in (each for each in ids if each not in by_id):
        similar = ", ".join(get_close_matches(unknown, by_id))
        raise InputError(f"no defect has the id {unknown!r}" + (similar and f"; similar ones: {similar}"))
    return [by_id[each] for each in dict.fromkeys(ids or by_id)]


def _as_json(survey: "Survey") -> dict[str, Any]:
    findings = {
        backend: {"status": finding.status, "detail": finding.detail}
        for name, finding in survey.findings.items()
        for backend in (ENGINES if name == ANY_BACKEND else [name])
    }
    described = ("summary", "severity", "project", "since", "fixed_in", "condition", "cpu", "workaround")
    return {
        "id": survey.defect.id,
        "op": survey.defect.op,
        "backends": list(findings),
        **{field: getattr(survey.defect, field) for field in described},
        "reproduces": bool(survey.affected),
        "status": survey.status,
        "findings": findings,
    }


def _show(surveys: Iterable["Survey"]) -> None:
    defects: Counter[str] = Counter()
    limits: Counter[str] = Counter()
    for survey in surveys:
        defect, status = survey.defect, survey.status
        (limits if defect.severity is Severity.LIMIT else defects)[status] += 1
        where = ", ".join(survey.affected or survey.findings)
        click.echo(f"{click.style(status, fg=COLOURS.get(status))}  {defect.id}  ({defect.op}; {where})")
        click.echo(f"    {defect.severity.capitalize()}: {defect.summary}")
        if survey.affected and defect.workaround:
            click.echo(f"    Workaround: {defect.workaround}")
        elif not survey.affected:
            details = (finding.detail for finding in survey.findings.values() if finding.detail)
            for detail in dict.fromkeys(details):
                click.echo(f"    {detail.splitlines()[0]}")
    click.echo(f"\n{_tally(defects, 'known defect')}")
    if limits:
        click.echo(_tally(limits, "stated limit"))


def _tally(statuses: Counter[str], noun: str) -> str:
    total = f"{statuses.total()} {noun}{'' if statuses.total() == 1 else 's'}"
    return f"{total}: {', '.join(f'{status} {n}' for status, n in statuses.items())}" if statuses else total
