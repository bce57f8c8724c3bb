"""How long each job spent in tests."""

from collections.abc import Sequence
from dataclasses import dataclass

from qtest.triage.incidents.tally import Tally
from qtest.triage.model.run import Job


@dataclass(frozen=True)
class Load:
    job: str
    tests: int
    seconds: float
    """0 if its report gives no times."""


@dataclass(frozen=True)
class Balance:
    config: str
    loads: list[Load]
    """The longest first."""

    @property
    def busiest(self) -> float:
        return self.loads[0].seconds

    @property
    def imbalance(self) -> float | None:
        """The busiest shard over the mean, among the shards whose time is known."""
        known = [load.seconds for load in self.loads if load.seconds or not load.tests]
        return self.busiest * len(known) / sum(known) if len(known) > 1 and self.busiest else None


def shard_balance(configs: Sequence[Tally]) -> list[Balance]:
    """Each job's last attempt, the slowest config first. A single job has nothing to be compared with."""
    balances = []
    for config in configs:
        if loads := [_load(each.job) for each in config.latest if each.job.has_report]:
            balances.append(Balance(config.config, sorted(loads, key=lambda load: -load.seconds)))
    several = sum(len(balance.loads) for balance in balances) > 1
    return sorted(balances, key=lambda balance: -balance.busiest) if several else []


def _load(job: Job) -> Load:
    results = job.results
    others = sum(attempt.duration for tries in results.tries.values() for attempt in tries)
    return Load(job.name, len(results), sum(results.passed.values()) + others)
