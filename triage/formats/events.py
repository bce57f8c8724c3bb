"""The journal's format: one JSON object a line, appended as things happen.

A ``process`` is one pytest process: ``3`` is the third that the supervisor started, and ``3.gw0`` is
a worker of it.
"""

from msgspec import Struct

from qtest.triage.model.results import Error, KnownDefect, Shard, Try

SCHEMA = 2
"""Version 2 only added events and fields."""


class Record(Struct, frozen=True, omit_defaults=True, gc=False, tag_field="event", tag=str.lower):
    """What all events share."""


class Opened(Record, frozen=True):
    """The first line."""

    schema: int
    shard: Shard | None = None


class Described(Record, frozen=True):
    """What the supervisor knows before pytest starts."""

    environment: dict[str, str]
    repeats: int = 0


class Declined(Record, frozen=True):
    """An option such as ``--pdb`` asks for something other than a run."""

    option: str


class Configured(Record, frozen=True):
    """pytest has read its options."""

    root: str
    workers: tuple[str, ...] = ()
    """The execnet spec of each xdist worker. Without any, tests run in pytest's own process."""
    maxfail: int = 0
    options: tuple[tuple[str, ...], ...] = ()
    """Each option of the command line with its values, as pytest parsed them."""
    verbose: bool = False
    measures_coverage: bool = False
    outputs: tuple[str, ...] = ()
    """The files and folders that pytest and its plugins were told to write."""


class Seeded(Record, frozen=True):
    """``name`` is the option or variable that sets this seed."""

    name: str
    value: str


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
    positions: tuple[int, ...] = ()
    """Of each test among the cases of its function, by which it is found again if its id is random."""
    scope: tuple[str, ...] = ()
    deselected: tuple[str, ...] = ()
    nightly: tuple[str, ...] = ()
    """Those of the deselected that run only in the nightly tier."""


class Started(Record, frozen=True):
    process: str
    test: str
    labels: dict[str, str] = {}


class Labelled(Record, frozen=True):
    """All labels of the running test, which may not live to report them."""

    test: str
    labels: dict[str, str]


class Met(Record, frozen=True):
    defect: KnownDefect


class Preparing(Record, frozen=True):
    """The running test is setting up a fixture that other tests share."""

    process: str
    fixture: str


class Prepared(Record, frozen=True):
    process: str
    fixture: str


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
    """Those that no earlier event gave."""
    subtests: tuple[tuple[str, str], ...] = ()
    """The label and outcome of each."""
    shared_setup: float = 0.0
    """Seconds spent on fixtures that the rest of the file shares. They are not in the duration."""
    alias: str = ""
    """The test's id in this process, if that differs from the one that it was first collected with."""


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


class Covered(Record, frozen=True):
    """pytest-cov has measured all sessions so far. ``shortfall`` is empty if that is enough."""

    shortfall: str = ""


class Concluded(Record, frozen=True):
    """Only tests or coverage failed. pytest exits with 0 then, so that any other status is news."""

    tests_failed: bool


class Objected(Record, frozen=True):
    """A plugin has failed the session of a worker, which xdist does not pass on."""

    status: int


class Exited(Record, frozen=True):
    """A worker is gone. A negative status is a signal; a remote worker has none."""

    process: str
    status: int | None


class Replayed(Record, frozen=True):
    """A test that passed on retry was run again after its earlier tests. A flake has no polluters."""

    test: str
    polluters: tuple[str, ...] = ()


class Doubted(Record, frozen=True):
    """The pass that followed the test's failure may not have repeated the experiment."""

    test: str
    reason: str


class HeldBack(Record, frozen=True):
    """The test was skipped for a prerequisite that has not really failed."""

    test: str
    reason: str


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
    | Described
    | Declined
    | Configured
    | Seeded
    | Joined
    | Collecting
    | Uncollected
    | Collected
    | Started
    | Labelled
    | Met
    | Preparing
    | Prepared
    | Limited
    | Entered
    | Tried
    | Leaked
    | Stopped
    | Finished
    | Covered
    | Concluded
    | Objected
    | Exited
    | Replayed
    | Doubted
    | HeldBack
    | Reproducible
    | Faulted
    | Gap
    | Closed
)
