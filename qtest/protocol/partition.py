"""Decides which shard owns a test: the plan if there is one, or else a hash of the id."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b

from qtest.triage.errors import InputError
from qtest.triage.formats.plan import MAX_SHARDS, Plan
from qtest.triage.model.results import Shard


def parse_shard(spec: str | None, plan: Plan | None) -> Shard | None:
    """The shard that ``I/N`` names, checked against the plan."""
    if spec is None:
        if plan and len(plan.shards) > 1:
            raise InputError(
                f"the plan has {len(plan.shards)} shards: say which to run, as in 1/{len(plan.shards)}"
            )
        return Shard(1, 1, plan=plan.shards) if plan else None
    try:
        index, count = map(int, spec.split("/"))
    except ValueError:
        index = count = 0
    if not 1 <= index <= count <= MAX_SHARDS:
        raise InputError(f"the shard is {spec!r}, but must be I/N with 1 <= I <= N <= {MAX_SHARDS}")
    if plan and len(plan.shards) != count:
        raise InputError(f"the shard is {spec}, but the plan has {len(plan.shards)} shards")
    return Shard(index, count, plan=plan.shards if plan else ())


def stable_hash(text: str) -> int:
    """The same in every process and on every host, unlike ``hash``."""
    return int.from_bytes(blake2b(text.encode("utf-8", "backslashreplace"), digest_size=8).digest())


def stems(tests: Iterable[str]) -> Iterator[str]:
    """Each id, and each id that a generated case may have had before pytest added ``[parameters]``."""
    for test in tests:
        while test:
            yield test
            test = test.rpartition("[")[0]


class Partition:
    """One shard's view of the whole selection.

    Generated cases are decided before their items exist, so that a shard never builds those of the
    others. Every id that is offered counts towards the digest, whoever owns it: shards that divided
    different selections cannot agree on it.
    """

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self._planned = {test for tests in shard.plan for test in tests}
        self._mine = set(shard.plan[shard.index - 1]) if shard.plan else set()
        self._planned_stems = set(stems(self._planned))
        self._my_stems = set(stems(self._mine))
        self._cases: dict[str, int] = {}
        self._items: dict[str, int] = {}
        self._taken: set[str] = set()
        self.unplanned: list[str] = []

    def takes_case(self, case: str) -> bool:
        hashed = self._cases[case] = stable_hash(case)
        return case in self._my_stems or self._hashes_here(hashed, case in self._planned_stems)

    def takes_item(self, test: str, case: str) -> bool:
        """``case`` is the id without pytest's own parameters."""
        if case in self._cases:
            hashed = self._cases[case]
        else:
            hashed = self._items[test] = stable_hash(test)
        planned = test in self._planned
        if self.shard.plan and not planned:
            self.unplanned.append(test)
        # The owner by hash of a case that is planned elsewhere never builds it, so its builders run it.
        adopted = not planned and case in self._cases and case in self._my_stems
        if taken := test in self._mine or adopted or self._hashes_here(hashed, planned):
            self._taken.add(test)
        return taken

    def _hashes_here(self, hashed: int, planned: bool) -> bool:
        return not planned and hashed % self.shard.count == self.shard.index - 1

    @property
    def saw_tests(self) -> bool:
        return bool(self._cases or self._items)

    @property
    def absent(self) -> list[str]:
        """Planned for this shard, and not collected."""
        return sorted(self._mine - self._taken)

    def digest(self, *options: str) -> str:
        """``options`` are those that select among generated cases after the shard has."""
        plan = "\0".join("\n".join(sorted(tests)) for tests in self.shard.plan)
        total = sum(self._cases.values()) + sum(self._items.values())
        return f"{stable_hash(repr((total, self.shard.count, plan, options))):016x}"
