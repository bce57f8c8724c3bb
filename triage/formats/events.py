"""The journal's format: one JSON object a line, appended as things happen.

A ``process`` is one pytest process: ``3`` is the third that the supervisor started, and ``3.gw0`` is
a worker of it.
"""

from msgspec import Struct

from qtest.triage.model.results import Error, Shard, Try

SCHEMA = 1


class Record(Struct, frozen=True, omit_defaults=True, gc=False, tag_field="event", tag=str.lower):
    """What all events share."""


class Opened(Record, frozen=True):
    """The first line."""

    schema: int
    shard: Shard | None = None


class Configured(Record, frozen=True):
    """pytest has read its options."""

    root: str
    workers: tuple[str, ...] = ()
    """The execnet spec of each xdist worker. Without any, tests run in pytest's own process."""
    maxfail: int = 0


class Joined(Record, frozen=True):
    """A process that will run tests has started."""

    process: str
    pid: int | None
    """``None`` on another host."""
    worker: str = ""


class Collecting(Record, frozen=True):
    """A process is importing this file or folder, or is done with importing if ``node`` is empty."""

    process: str
    node: str
    is_folder: bool = False


class Uncollected(Record, frozen=True):
    """A file, folder or class failed or was skipped as a whole. Each worker says so."""

    node: str
    result: Try


class Collected(Record, frozen=True):
    """The tests that this job owes. A collection that nothing ran from is replaced by the next."""

    tests: tuple[str, ...]
    digest: str = ""
    gaps: tuple[str, ...] = ()
    sorted_sets: bool = False
    """Some ids are positions in a set that was sorted, so plain pytest must sort it too."""


class Started(Record, frozen=True):
    process: str
    test: str


class Limited(Record, frozen=True):
    """The running test has a timeout of its own."""

    process: str
    seconds: float


class Entered(Record, frozen=True):
    """The running test has moved on to its ``call`` or ``teardown``, with these errors so far."""

    process: str
    phase: str
    errors: tuple[Error, ...] = ()


class Tried(Record, frozen=True):
    process: str
    test: str
    result: Try
    labels: dict[str, str] = {}
    subtests: tuple[tuple[str, str], ...] = ()
    """The label and outcome of each."""
    shared_setup: float = 0.0
    """Seconds spent on fixtures that the rest of the file shares. They are not in the duration."""


class Leaked(Record, frozen=True):
    test: str
    state: str


class Stopped(Record, frozen=True):
    """pytest is giving up in this process: ``pytest.exit``, an interrupt or an internal error."""

    process: str
    error: Error


class Finished(Record, frozen=True):
    """The process will start no further test."""

    process: str
    reason: str = ""
    """Why the run is to end early, as with ``--maxfail``."""


class Exited(Record, frozen=True):
    """A worker is gone. A negative status is a signal; a remote worker has none."""

    process: str
    status: int | None


class Replayed(Record, frozen=True):
    """A test that passed on retry was run again after its earlier tests. A flake has no polluters."""

    test: str
    polluters: tuple[str, ...] = ()


class Reproducible(Record, frozen=True):
    command: tuple[str, ...]


class Faulted(Record, frozen=True):
    """A failure that belongs to no test."""

    error: Error


class Gap(Record, frozen=True):
    text: str


class Closed(Record, frozen=True):
    """The last line, unless the run was killed."""


Event = (
    Opened
    | Configured
    | Joined
    | Collecting
    | Uncollected
    | Collected
    | Started
    | Limited
    | Entered
    | Tried
    | Leaked
    | Stopped
    | Finished
    | Exited
    | Replayed
    | Reproducible
    | Faulted
    | Gap
    | Closed
)
