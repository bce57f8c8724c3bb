"""Reads from the start of a job's log what ``actions/checkout`` checked out. The API does not say."""

import re
from dataclasses import dataclass
from pathlib import Path

from qtest.triage.files import start_of
from qtest.triage.model.run import same_commit

_START_BYTES = 2**20
_COMMIT = re.compile(r"(?:HEAD is now at |log -1 --format=.*\n.*?)\b([0-9a-f]{7,64})\b")
_MERGE = re.compile(r"HEAD is now at \w+ Merge ([0-9a-f]{40,64}) into ([0-9a-f]{40,64})")
_PULL = re.compile(r"refs/(?:remotes/)?pull/(\d{1,9})/merge")


@dataclass(frozen=True)
class Checkout:
    commits: tuple[str, ...] = ()
    """Abbreviated or not, and of any repository."""
    merges: tuple[tuple[str, str], ...] = ()
    """Of each test merge, the head and what it was merged into."""
    pull: int | None = None

    def has(self, commit: str) -> bool:
        return any(same_commit(commit, each) for each in self.commits)

    def merged_into(self, head: str) -> str | None:
        return next((base for merged, base in self.merges if merged == head), None)


def read_checkout(log: Path) -> Checkout:
    start = start_of(log, _START_BYTES).decode(errors="replace")
    pull = _PULL.search(start)
    return Checkout(
        tuple(_COMMIT.findall(start)), tuple(_MERGE.findall(start)), int(pull[1]) if pull else None
    )
