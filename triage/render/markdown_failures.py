"""One group of failures in Markdown: in full, or as a single line."""

import re
from collections.abc import Iterator

from qtest.triage.model.findings import Finding
from qtest.triage.model.report import Failure, Group, Report
from qtest.triage.model.results import Error
from qtest.triage.model.run import Job
from qtest.triage.render.markdown_text import block, code, link, prose
from qtest.triage.render.phrases import (
    around_error,
    commit_range,
    log_lines,
    other_side,
    owners_of,
    standing,
    web_address,
)
from qtest.triage.text import clean
from qtest.triage.wording import count, listing, short

_EXCERPT_LINES = 10
_TRACEBACK_LIMIT = 20_000
_LINE_LIMIT = 200
_COMMAND_LIMIT = 2000
_OPEN_MEMBERS = 3
_LISTED = 5
_ACTIONS_JOB = re.compile(r"(.+/actions/runs/\d+)/jobs?/\d+")


def in_full(report: Report, group: Group, members: int, *, expanded: bool) -> str:
    """The first failure with all its evidence, then up to ``members`` of the others."""
    first, *others = group.failures
    lines = [_place(first), _evidence(first), *_numbers(report, first), *_whom_to_ask(group)]
    if others:
        lines.append(" · ".join([f"**{count(len(group.failures), 'failure')} alike**", *_shared(group)]))
    blocks = {"excerpt": _excerpt(first), "command": _reproduction(group)}
    parts = [f"**{_subject(first)}**", f"> {code(first.headline, 400)}", "\\\n".join(lines)]
    if blocks := {name: text for name, text in blocks.items() if text}:
        parts.append(
            details(" and ".join(blocks).capitalize(), "\n\n".join(blocks.values()), expanded=expanded)
        )
    if others:
        parts.append(_members(first, others, members))
    return "\n\n".join(parts)


def in_brief(group: Group) -> str:
    first, *others = group.failures
    alike = f" and {len(others):,} alike" if others else ""
    return f"- {_member(first)}{alike}: {code(first.headline or first.reason, 120)}"


def job_link(job: Job) -> str:
    return link(code(job.name, 120), job.url)


def bullets(items: list[str], total: int) -> str:
    """A list that says how many of ``total`` items it leaves out."""
    more = [f"… and {total - len(items):,} more"] if total > len(items) else []
    return "\n".join(f"- {item}" for item in [*items, *more])


def details(summary: str, body: str, *, expanded: bool = False) -> str:
    """``summary`` is HTML, and must hold no untrusted text."""
    return f"<details{' open' if expanded else ''}>\n<summary>{summary}</summary>\n\n{body}\n\n</details>"


def _subject(failure: Failure) -> str:
    return code(failure.test or failure.job.name)


def _shared(group: Group) -> list[str]:
    return [prose(trait, 120) for trait in group.shared[:4]]


def _place(failure: Failure) -> str:
    job = failure.job
    parts = [f"Job {code(job.name, 120)}"]
    if job.attempt > 1:
        parts.append(f"attempt {job.attempt}")
    if step := job.step or (failure.finding.step if failure.finding else ""):
        parts.append(f"step {code(step, 120)}")
    if web_address(job.url):
        parts.append(link("log", job.url))
        # GitHub has no address that reruns a job. The button is on the page of its workflow run.
        if actions_job := _ACTIONS_JOB.fullmatch(job.url):
            parts.append(link("rerun", actions_job[1]))
    return " · ".join(parts)


def _evidence(failure: Failure) -> str:
    state = standing(failure)
    return f"Evidence{f' ({state})' if state else ''}: {prose(failure.reason)}"


def _numbers(report: Report, failure: Failure) -> list[str]:
    sides = [
        f"{code(each.here, 60)} here, {code(each.there, 60)} {other_side(report, failure)}"
        for each in failure.numbers[:_LISTED]
    ]
    return [f"Numbers: {'; '.join(sides)}"] if sides else []


def _whom_to_ask(group: Group) -> Iterator[str]:
    """Names are set as code, which notifies nobody."""
    if owners := owners_of(group):
        yield "Owner: " + listing([code(owner, 100) for owner in owners], _LISTED)
    first = group.failures[0]
    if first.began:
        yield f"Began in {code(commit_range(*first.began), 100)}"
        for each in first.suspects[:_LISTED]:
            yield f"Suspect {code(short(each.sha))} {code(each.subject, 120)} by {code(each.author, 60)}"
        if rest := first.suspects[_LISTED:]:
            yield f"… and {count(len(rest), 'earlier commit')}"


def _excerpt(failure: Failure) -> str:
    error = failure.error or Error("")
    if failure.finding and not error.detail:
        return block(_numbered(failure.finding))
    text = clean(error.detail or error.message, _TRACEBACK_LIMIT).strip("\n")
    if text.strip() in ("", failure.headline):
        return ""
    lines = text.split("\n")
    shown = around_error(lines, failure.headline, _EXCERPT_LINES // 2, _EXCERPT_LINES)
    return block("\n".join(clean(line, _LINE_LIMIT) for line in lines[shown]))


def _numbered(finding: Finding) -> str:
    """The numbered lines around the finding, which is marked."""
    numbered = log_lines(finding)
    width = len(str(max(numbered)))
    return "\n".join(
        f"{'>' if number == finding.line else ' '} {number:>{width}}  {clean(line, _LINE_LIMIT)}"
        for number, line in sorted(numbered.items())
        if abs(number - finding.line) <= _EXCERPT_LINES // 2
    )


def _reproduction(group: Group) -> str:
    """A command cut short would run something else, so one that is too long is left out."""
    fits = 0 < len(group.reproduce) <= _COMMAND_LIMIT
    return block(group.reproduce, "sh", _COMMAND_LIMIT) if fits else ""


def _member(failure: Failure, named_owners: tuple[str, ...] = ()) -> str:
    is_news = failure.owners and failure.owners != named_owners
    owner = f" ({code(', '.join(failure.owners), 100)})" if is_news else ""
    return f"{_subject(failure)}{owner} in {job_link(failure.job)}" if failure.test else job_link(failure.job)


def _members(first: Failure, others: list[Failure], limit: int) -> str:
    items = [
        _member(other, first.owners)
        + ("" if other.reason == first.reason else f": {prose(other.reason, 200)}")
        for other in others[:limit]
    ]
    text = bullets(items, len(others))
    return details(f"The other {len(others):,}", text) if len(items) > _OPEN_MEMBERS else text
