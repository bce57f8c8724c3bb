"""A report as GitHub's Markdown, small enough to be a comment."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from qtest.triage.model.report import Group, Report, Status, Verdict
from qtest.triage.render.against import Differences, differences
from qtest.triage.render.markdown_failures import bullets, details, in_brief, in_full, job_link
from qtest.triage.render.markdown_text import code, prose
from qtest.triage.render.phrases import (
    TITLES,
    changed_tests,
    commits,
    headline,
    standing,
    totals,
    waiting_state,
)
from qtest.triage.wording import count

COMMENT_BYTES = 65_536

_STATUS_ICONS = {Status.PASS: "✅", Status.RERUN: "⏳", Status.FAIL: "❌"}
_ICONS = {
    Verdict.NEW: "❌",
    Verdict.ORDER_DEPENDENT: "🔀",
    Verdict.MISSING: "🕳️",
    Verdict.UNKNOWN: "❓",
    Verdict.FLAKY: "🎲",
    Verdict.INFRA: "🔌",
    Verdict.BROKEN_TRUNK: "🚧",
    Verdict.QUARANTINED: "🔒",
}
# How many items each list may have. At 0 only totals are left, and they hold no text of unbounded length.
_ROOMS = (48, 32, 24, 16, 12, 8, 6, 4, 3, 2, 1, 0)
_BRIEF_PER_ROOM = 4
_WARNINGS = 5


def render(report: Report, *, banners: Sequence[str] = (), limit: int = COMMENT_BYTES) -> str:
    """The most detailed rendering that fits ``limit`` bytes. ``banners`` are lines of Markdown."""
    title = f"### {_STATUS_ICONS[report.status]} {headline(report)}"
    sections: dict[Verdict, list[Group]] = defaultdict(list)
    for group in report.groups:
        sections[group.failures[0].verdict].append(group)
    against = differences(report)
    for room in _ROOMS:
        parts = chain(
            [title, _alert("IMPORTANT", banners[:room]), _overview(report), _warnings(report, room)],
            (
                _section(report, verdict, sections[verdict], room)
                for verdict in Verdict
                if verdict in sections
            ),
            _waiting(report, room),
            _changes(report, room),
            _differences(against, room) if against else (),
            [_notes(report, room)],
        )
        if text := _joined(parts, limit if room else None):
            break
    return text


def _joined(parts: Iterable[str], limit: int | None) -> str:
    """Nothing if they do not fit, and then the later parts are not even written."""
    text = ""
    for part in filter(None, parts):
        text += f"\n{part}\n" if text else f"{part}\n"
        if limit is not None and len(text.encode()) > limit:
            return ""
    return text


def _alert(kind: str, lines: Sequence[str]) -> str:
    return f"> [!{kind}]\n> " + "\\\n> ".join(lines) if lines else ""


def _overview(report: Report) -> str:
    parts = [f"{role.capitalize()} {code(sha, 40)}" for role, sha in commits(report)]
    parts.append(count(len({job.name for job in report.run.jobs}), "job"))
    if report.counts.total:
        parts.append(totals(report.counts))
    return " · ".join(parts)


def _warnings(report: Report, room: int) -> str:
    """They stand above the sections, because the section of an excused failure is collapsed."""
    warned = [failure for failure in report.failures if failure.warning]
    lines = [
        f"{code(failure.test or failure.job.name)}: {prose(failure.warning)}"
        for failure in warned[: min(room, _WARNINGS)]
    ]
    if len(warned) > len(lines):
        lines.append(f"… and {count(len(warned) - len(lines), 'more warning')}")
    return _alert("WARNING", lines)


def _section(report: Report, verdict: Verdict, groups: list[Group], room: int) -> str:
    failures = [failure for group in groups for failure in group.failures]
    blocking = any(failure.status is Status.FAIL for failure in failures)
    room = room if blocking else (room + 1) // 2
    full, brief = groups[:room], groups[room : room * _BRIEF_PER_ROOM]
    lines = [in_brief(group) for group in brief]
    if left_out := sum(len(group.failures) for group in groups[len(full) + len(brief) :]):
        lines.append(f"- … and {count(left_out, 'more failure')}")
    parts = [in_full(report, group, room, expanded=group is groups[0]) for group in full]
    body = "\n\n---\n\n".join(filter(None, [*parts, "\n".join(lines)]))

    facts = [f"{number:,} {state}" for state, number in Counter(map(standing, failures)).items() if state]
    if 1 < len(groups) < len(failures):
        facts.append(count(len(groups), "cause"))
    summary = f"{_ICONS[verdict]} <b>{TITLES[verdict]}: {len(failures):,}</b>"
    return details(summary + (f" ({', '.join(facts)})" if facts else ""), body, expanded=blocking)


def _waiting(report: Report, room: int) -> Iterator[str]:
    if jobs := report.waiting:
        states = Counter(map(waiting_state, jobs))
        summary = ", ".join(f"{states[state]:,} {state}" for state in sorted(states))
        items = [f"{job_link(job)}: {waiting_state(job)}" for job in jobs[:room]]
        yield details(f"⏳ <b>Unfinished jobs: {len(jobs):,}</b> ({summary})", bullets(items, len(jobs)))


def _changes(report: Report, room: int) -> Iterator[str]:
    changes = report.changes
    if absent := changes.absent_configs:
        items = [code(config, 120) for config in absent[:room]]
        summary = f"👻 <b>Ran on the base but not here: {len(absent):,}</b>"
        yield details(summary, bullets(items, len(absent)), expanded=len(absent) <= _WARNINGS)
    if kinds := changed_tests(changes):
        summary = ", ".join(f"{len(tests):,} {kind}" for kind, tests in kinds.items())
        lists = [
            f"**{kind.capitalize()}**\n\n"
            + bullets([f"{code(test)} in {code(config, 120)}" for config, test in tests[:room]], len(tests))
            for kind, tests in kinds.items()
        ]
        yield details(f"🧮 <b>Tests:</b> {summary}", "\n\n".join(lists), expanded=bool(report.against))


def _differences(against: Differences, room: int) -> Iterator[str]:
    for kind, defects in against.defects.items():
        items = [
            f"{code(each.record.id, 120)} ({each.severity}, on {code(each.where, 120)}): "
            + prose(each.record.summary)
            for each in defects[:room]
        ]
        summary = f"🐛 <b>Known defects that {kind}: {len(defects):,}</b>"
        yield details(summary, bullets(items, len(defects)), expanded=True)
    facts = [
        f"{code(fact, 40)}: {code(before, 120)}"
        + (" in both" if now == before else f" before, {code(now, 120)} now")
        for fact, (before, now) in against.environment.items()
    ]
    if facts:
        yield details("🖥️ <b>Environment</b>", bullets(facts[:room], len(facts)), expanded=True)


def _notes(report: Report, room: int) -> str:
    return bullets([prose(note) for note in report.notes[:room]], len(report.notes))
