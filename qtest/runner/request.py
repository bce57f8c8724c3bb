"""Which tests a run is asked for: pytest's arguments, a shard and a plan, checked against each other."""

from dataclasses import dataclass
from pathlib import Path

from qtest.protocol.partition import parse_shard
from qtest.runner.arguments import Arguments
from qtest.triage.formats.plan import read_plan
from qtest.triage.model.results import Shard


@dataclass(frozen=True)
class Request:
    arguments: Arguments
    shard: Shard | None
    plan_path: str | None
    first: tuple[str, ...]
    """The tests that the plan wants run first."""

    @property
    def shard_options(self) -> tuple[str, ...]:
        shard = [f"--qtest-shard={self.shard.index}/{self.shard.count}"] if self.shard else []
        return (*shard, *([f"--qtest-plan={self.plan_path}"] if self.plan_path else []))


def read_request(words: tuple[str, ...], shard_spec: str | None, plan_path: str | None) -> Request:
    """pytest's own spellings of the shard and plan count too, or the census would not know of them."""
    arguments = Arguments(words)
    plan_path = plan_path or arguments.value("--qtest-plan")
    plan = read_plan(Path(plan_path)) if plan_path else None
    shard = parse_shard(shard_spec or arguments.value("--qtest-shard"), plan)
    if plan and not arguments.paths:
        arguments = Arguments(plan.arguments + words)
    return Request(arguments.or_suites().seeded(), shard, plan_path, plan.first if plan else ())
