"""Turns a line of a log into a finding. Its text leaves the reader here, so this is where it is masked."""

from msgspec.structs import replace

from qtest.triage.logs.lines import Line
from qtest.triage.model.findings import Cause, Finding
from qtest.triage.text import clean

CONTEXT_BEFORE = 6
CONTEXT_AFTER = 8


def finding_at(line: Line, cause: Cause) -> Finding:
    """The lines are masked together, since a private key spans several."""
    nearby = line.around(CONTEXT_BEFORE, CONTEXT_AFTER)
    context = clean("\n".join(nearby.values())).split("\n")
    return Finding(line.number, clean(line.text.strip()), cause, tuple(context), min(nearby))


def counted_by_line_feeds(finding: Finding, returns: int) -> Finding:
    """The finding in a log whose first ``returns`` lines end in a carriage return, and so are all line 1."""
    line = max(1, finding.line - returns)
    context = {
        number - returns: text
        for number, text in enumerate(finding.context, finding.context_start)
        if number > returns
    }
    if line == 1:
        context = dict(sorted((context | {1: finding.text}).items()))
    return replace(finding, line=line, context=tuple(context.values()), context_start=min(context, default=0))
