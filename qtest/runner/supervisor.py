"""A whole run: the first pass, the retries, the replays, and the closing of its folder."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from qtest.protocol.instructions import Selection
from qtest.protocol.journal import Journal
from qtest.runner import budget
from qtest.runner.arguments import Arguments
from qtest.runner.budget import Budget
from qtest.runner.first_pass import FirstPass
from qtest.runner.processes import Interrupt
from qtest.runner.progress import Progress
from qtest.runner.replays import Replays
from qtest.runner.request import Request
from qtest.runner.retries import Retries
from qtest.runner.run_folder import LOG, REPLAYS, RunFolder
from qtest.runner.sessions import Sessions, hash_seed
from qtest.triage.errors import InputError
from qtest.triage.formats import events
from qtest.triage.model.results import Results, still_fails
from qtest.triage.readers.journal import cut_short

DEFAULT_TIMEOUT = 900.0
DEFAULT_RETRIES = 2


@dataclass(frozen=True)
class Limits:
    """A budget of ``None`` follows from the first pass."""

    timeout: float = DEFAULT_TIMEOUT
    retries: int = DEFAULT_RETRIES
    retry_budget: float | None = None
    replay_budget: float | None = None


@contextmanager
def _sessions(arguments: Arguments, timeout: float, log: Path | None = None) -> Iterator[Sessions]:
    if os.name != "posix":
        raise InputError("running tests under qtest needs Linux or macOS; plain pytest works here")
    with Interrupt() as interrupt, tempfile.TemporaryDirectory(prefix="qtest-") as name:
        scratch = Path(name)
        yield Sessions(
            arguments.words, log or scratch / LOG, scratch, timeout, interrupt, arguments.default_workers()
        )


def supervise(
    folder: RunFolder, request: Request, selection: Selection, limits: Limits, progress: Progress
) -> None:
    journal, arguments = folder.journal, request.arguments
    with _sessions(arguments, limits.timeout, folder.path / LOG) as sessions:
        sessions.shard_options, sessions.observer = request.shard_options, progress.observe
        first = FirstPass(sessions, journal)
        first.run(selection)
        if first.refusal:
            folder.discard()
            raise InputError(first.refusal)
        progress.end_first_pass()
        _note_collection(first, arguments)
        _retry(first, limits, progress)
        _replay(first, limits, folder.path / REPLAYS, progress)
        if sessions.interrupt.signal:
            journal.record(
                events.Gap(cut_short(f"was interrupted by {sessions.interrupt.signal}", journal.ledger))
            )
        journal.record(events.Closed())
        folder.conclude()


def collect(arguments: Arguments) -> tuple[tuple[str, ...], Results]:
    """The selected tests in pytest's order, and what went wrong in collecting them. Nothing is run."""
    with _sessions(arguments, DEFAULT_TIMEOUT) as sessions:
        first = FirstPass(sessions, Journal(sessions.scratch / "journal"))
        first.run(Selection(collect_only=True))
    if sessions.interrupt.signal:
        raise KeyboardInterrupt
    if first.refusal:
        raise InputError(first.refusal)
    ledger = first.journal.ledger
    return ledger.collected.tests if ledger.collected else (), ledger.results


def _note_collection(first: FirstPass, arguments: Arguments) -> None:
    journal, collected = first.journal, first.journal.ledger.collected
    if first.configured:
        extra = ("-p", "qtest.plugin.naming") if collected and collected.sorted_sets else ()
        journal.record(
            events.Reproducible(arguments.rerun_command(first.configured.root, hash_seed(), extra))
        )
    if collected is None and not journal.ledger.results.errors:
        journal.record(events.Gap("pytest never finished collecting the tests"))


def _retry(first: FirstPass, limits: Limits, progress: Progress) -> None:
    ledger = first.journal.ledger
    failed = sum(still_fails(ledger.results.tries[test]) for test in ledger.failed_in)
    if not (failed and limits.retries) or first.sessions.interrupt.signal:
        return
    progress.say(f"Retrying {failed:,} failed in fresh processes.")
    if limits.retry_budget is None:
        seconds, futile = budget.retry_seconds(first), budget.futile_tries(first, limits.retries)
    else:
        seconds, futile = limits.retry_budget, failed * limits.retries
    Retries(first, Budget(seconds, first.sessions.interrupt), futile).run(limits.retries)
    if untried := sum(len(ledger.results.tries[test]) == 1 for test in ledger.failed_in):
        progress.say(f"{untried:,} could not be retried within the budget; --retry-budget raises it.")


def _replay(first: FirstPass, limits: Limits, path: Path, progress: Progress) -> None:
    unreplayed = first.journal.ledger.results.unreplayed
    if not unreplayed or first.sessions.interrupt.signal:
        return
    progress.say(f"Replaying what ran before the {len(unreplayed):,} that passed on retry.")
    seconds = budget.replay_seconds(first) if limits.replay_budget is None else limits.replay_budget
    Replays(first, Budget(seconds, first.sessions.interrupt), path).run()
    if unreplayed:
        progress.say(
            f"{len(unreplayed):,} could not be settled within the budget; --replay-budget raises it."
        )
