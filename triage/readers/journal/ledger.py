"""Adds a journal's events up to results."""

from msgspec.structs import replace

from qtest.triage.formats import events
from qtest.triage.model.ids import file_of
from qtest.triage.model.results import UNRUN, Outcome, Results, Shard


class Ledger:
    """The state of a job after the events so far. The live supervisor and the reader share it."""

    def __init__(self, shard: Shard | None = None) -> None:
        self.results = Results(shard=shard)
        self._planned = frozenset(shard.plan[shard.index - 1] if shard and shard.plan else ())
        self.results.expected.update(self._planned)
        self.collected: events.Collected | None = None
        self.running: dict[str, str] = {}
        """Per process: the test that it has started and not ended."""
        self.failed_in: dict[str, str] = {}
        """Per test: the process in which it first failed."""
        self.passed_in: dict[str, str] = {}
        """Per test that failed: the other process in which it then passed."""
        self.subtests: dict[str, tuple[tuple[str, str], ...]] = {}
        """Per test: those of its last try."""
        self.closed = False
        self._setup: dict[tuple[str, str], float] = {}

    def apply(self, event: events.Event) -> None:
        match event:
            case events.Entered():
                pass  # Half of all lines, so they are dismissed first.
            case events.Started():
                self.running[event.process] = event.test
                self._label(event.test, event.labels)
            case events.Tried():
                self._tried(event)
            case events.Labelled():
                self._label(event.test, event.labels)
            case events.Met():
                self.results.defects[event.defect.id] = event.defect
            case events.Described():
                self.results.environment, self.results.repeats = event.environment, event.repeats
            case events.Seeded():
                self.results.seeds[event.name] = event.value
            case events.Doubted():
                self.results.doubts.setdefault(event.test, event.reason)
            case events.HeldBack():
                self.results.held_back[event.test] = event.reason
            case events.Uncollected() if event.node not in self.results:
                self.results.add(event.node, event.result)
            case events.Collected():
                self._collected(event)
            case events.Leaked():
                self.results.leaks.setdefault(event.test, event.state)
            case events.Replayed():
                self._replayed(event)
            case events.Reproducible():
                self.results.rerun_command = event.command
            case events.Faulted():
                self.results.errors.append(event.error)
            case events.Gap():
                self.results.gaps.append(event.text)
            case events.Closed():
                self.closed = True

    def _tried(self, event: events.Tried) -> None:
        test, results = event.test, self.results
        self.running.pop(event.process, None)
        earlier = results.tries.get(test)
        if earlier and not results.repeats and all(attempt.outcome in UNRUN for attempt in earlier):
            del results.tries[test]  # It has got its turn after all.
            results.held_back.pop(test, None)
        results.add(test, event.result)
        if event.result.outcome.failing:
            self.failed_in.setdefault(test, event.process)
        elif event.result.outcome is Outcome.PASSED and test in self.failed_in and not event.result.extra:
            self._passed_after_failing(event)
        self._label(test, event.labels)
        if event.subtests:
            self.subtests[test] = event.subtests
        if event.shared_setup:
            self._add_setup(event.process, file_of(test), event.shared_setup)

    def _passed_after_failing(self, event: events.Tried) -> None:
        test = event.test
        if self.failed_in[test] != event.process:
            self.passed_in[test] = event.process
            self.results.unreplayed.add(test)
        if event.alias:
            self.results.doubts[test] = f"its id, and so perhaps its input, differed on retry: {event.alias}"

    def _label(self, test: str, labels: dict[str, str]) -> None:
        if labels:
            self.results.labels[test] = self.results.labels.get(test, {}) | labels

    def _add_setup(self, process: str, file: str, seconds: float) -> None:
        """Each process pays a file's setup for itself, so the cost is the most that one has paid."""
        paid = self._setup[process, file] = self._setup.get((process, file), 0.0) + seconds
        self.results.setup[file] = max(paid, self.results.setup.get(file, 0.0))

    def _collected(self, event: events.Collected) -> None:
        results = self.results
        if self.collected:
            results.expected.difference_update(set(self.collected.tests) - self._planned)
        self.collected = event
        results.expected.update(event.tests)
        results.gaps += event.gaps
        results.scope, results.deselected = set(event.scope), set(event.deselected)
        results.nightly = set(event.nightly)
        if results.shard:
            results.shard = replace(results.shard, digest=event.digest)

    def _replayed(self, event: events.Replayed) -> None:
        self.results.unreplayed.discard(event.test)
        if event.polluters:
            self.results.polluters[event.test] = event.polluters
