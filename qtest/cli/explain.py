"""``qtest explain``: the line that explains each failed log."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from triage.archive import unpack
from triage.config import load_config
from triage.errors import InputError
from triage.logs import explain
from triage.logs.rules import user_rules
from triage.records import Explanation, Finding, Results

_LISTED = 20
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("logs", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="LOG...")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--passing", type=_FILE, help="A passing log of the same job. Its errors are discounted.")
@click.option("--step", default="", help="The name of the step that failed.")
@click.option(
    "--config", "config_file", type=_FILE, help="Settings to use instead of the nearest qtest.toml."
)
def command(
    logs: tuple[Path, ...], form: str, passing: Path | None, step: str, config_file: Path | None
) -> None:
    """Find the line that explains each failed log.

    A LOG is a text file, plain or gzip, or a folder or zip of them.
    """
    config = load_config(config_file)
    user_rules(config.rules)  # A bad rule is one error, not one for each log.
    show = _json if form == "json" else _text
    read_any = False
    for name, source in (found for path in logs for found in _files(path, str(path))):
        try:
            if isinstance(source, Exception):
                raise source
            explanation = explain(source, config, passing, step)
        except (InputError, OSError) as error:
            _complain(
                name, str(error).replace(str(source), name) if isinstance(source, Path) else str(error), form
            )
        else:
            click.echo(show(name, explanation))
            read_any = True
    if not read_any:
        raise InputError("no log could be read")


def _files(path: Path, name: str, in_archive: bool = False) -> Iterator[tuple[str, Path | Exception]]:
    """Each log under a path, by the name that its user knows, or else why it cannot be had."""
    if path.is_dir():
        files = sorted(
            file for file in path.rglob("*") if file.is_file() and not _hidden(file.relative_to(path))
        )
        if not files:
            yield name, InputError(f"{name}: holds no files")
        for file in files:
            yield from _files(file, str(name / file.relative_to(path)), in_archive)
    elif path.suffix.lower() != ".zip":
        yield name, path
    elif in_archive:
        yield name, InputError(f"{name}: a zip inside a zip is not opened")
    else:
        with TemporaryDirectory(prefix="qtest-") as folder:
            try:
                unpack(path, Path(folder))
            except (InputError, OSError) as error:
                yield name, error
            else:
                yield from _files(Path(folder), name, in_archive=True)


def _hidden(path: Path) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def _complain(name: str, problem: str, form: str) -> None:
    click.echo(f"Error: {problem}", err=True)
    if form == "json":
        click.echo(json.dumps({"file": name, **_fields(None), "error": problem}))


def _json(name: str, explanation: Explanation) -> str:
    tests = explanation.tests or Results()
    return json.dumps(
        {
            "file": name,
            **_fields(explanation.best),
            "others": [_fields(finding) for finding in explanation.others],
            "tests": [
                {
                    "test": test,
                    "tries": [attempt.outcome for attempt in tries],
                    "message": _message(tests, test),
                }
                for test, tries in tests.tries.items()
            ],
            "gaps": tests.gaps,
        }
    )


def _fields(finding: Finding | None) -> dict[str, object]:
    if finding is None:
        return {"line": None, "text": None, "cause": "other"}
    return {field: getattr(finding, field) for field in finding.__struct_fields__}


def _message(tests: Results, test: str) -> str:
    messages = (error.message for attempt in reversed(tests.tries[test]) for error in attempt.errors)
    return next(filter(None, messages), "")


def _text(name: str, explanation: Explanation) -> str:
    name = "".join(char if char.isprintable() else "?" for char in name)
    best, tests = explanation.best, explanation.tests or Results()
    lines = _finding_lines(name, best) if best else [f"{name}: no line explains a failure"]
    lines += _listed("Also failed", [f"line {other.line}: {other.text}" for other in explanation.others])
    lines += _listed("Failed tests", [_test_line(tests, test) for test in tests.tries])
    lines += _listed("Not named", tests.gaps)
    return "\n".join([*lines, ""])


def _finding_lines(name: str, finding: Finding) -> list[str]:
    lines = [click.style(f"{name}:{finding.line}: {finding.cause}: {finding.text}", bold=True)]
    if finding.step:
        lines.append(f"  Step: {finding.step}")
    if finding.generic:
        lines.append("  No line says for certain why the job failed.")
    for number, text in enumerate(finding.context, finding.context_start):
        lines.append(f"  {'>' if number == finding.line else ' '} {number:>6} | {text}".rstrip())
    return lines


def _test_line(tests: Results, test: str) -> str:
    ending = "" if tests.tries[test][-1].outcome.failing else " (passed on retry)"
    headline = _message(tests, test).partition("\n")[0]
    return f"{test}{ending}: {headline}" if headline else test + ending


def _listed(title: str, items: list[str]) -> list[str]:
    if not items:
        return []
    rest = [f"    ... and {len(items) - _LISTED} more in --format json"] if len(items) > _LISTED else []
    return [f"  {title} ({len(items)}):", *(f"    {item}" for item in items[:_LISTED]), *rest]
