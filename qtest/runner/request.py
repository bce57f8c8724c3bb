"""Which tests a run is asked for: pytest's arguments, a shard and a plan, checked against each other."""

from dataclasses import dataclass, field
from pathlib import Path

from qtest.protocol.instructions import Selection
from qtest.protocol.partition import parse_shard
from qtest.protocol.words import resupplied
from qtest.runner.arguments import Arguments
from qtest.runner.collection import project_or_suites
from qtest.runner.session.sessions import default_hash_seed
from qtest.triage.formats.plan import read_plan
from qtest.triage.model.results import Shard


@dataclass(frozen=True)
class Request:
    arguments: Arguments
    selection: Selection = field(default_factory=lambda: Selection(census=True))
    shard: Shard | None = None
    first: tuple[str, ...] = ()
    """The tests that the plan knows to have failed recently."""
    hash_seed: str = field(default_factory=default_hash_seed)
    for_plain_pytest: tuple[str, ...] = ()
    """The arguments that make the same choice without qtest, if ``arguments`` alone do not."""


def read_request(words: tuple[str, ...], shard_spec: str | None, plan_path: str | None) -> Request:
    """pytest's own spellings of the shard and plan count too, or the census would not know of them."""
    arguments = Arguments(words)
    plan_path = plan_path or arguments.value("--qtest-plan")
    plan = read_plan(Path(plan_path)) if plan_path else None
    shard = parse_shard(shard_spec or arguments.value("--qtest-shard"), plan)
    if plan and not arguments.paths:
        arguments = Arguments(resupplied(plan.arguments, words, plan_path))
    options = [f"--qtest-shard={shard.index}/{shard.count}"] if shard else []
    if plan_path:
        options.append(f"--qtest-plan={plan_path}")
    arguments = Arguments((*options, *project_or_suites(arguments).words))
    return Request(arguments, shard=shard, first=plan.first if plan else ())
