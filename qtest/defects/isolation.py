"""Runs code in a forked child, so that a native crash becomes an exception.

A fork inherits the loaded torch, its engine and every registered kernel in a few milliseconds, where a
fresh interpreter would take seconds and lose the last two.
"""

import ctypes
import faulthandler
import gc
import io
import linecache
import os
import pickle
import resource
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import IO, Any, Generic, NamedTuple, NoReturn, Self, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

PATIENCE_SECONDS = 300
OMP_PAUSE_SOFT = 1
NO_AUTOGRAD_IN_FORK = "autograd's threading in combination with fork"
"""What a child's backward pass says once the parent has run one, on a host that has a GPU."""


class Crashed(Exception):
    """The child ended without an answer. The message is a signal's name, an exit status or "hang"."""


class Worker(Generic[Task, Result]):
    """Applies one function to tasks in a child that is forked on demand and replaced when it dies.

    Tasks and results are pickled. The function is not, and sees the process as it was at the fork.
    """

    def __init__(self, function: Callable[[Task], Result], patience: float = PATIENCE_SECONDS) -> None:
        self._function = function
        self._patience = patience
        self._child: _Child | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.retire()

    def map(self, tasks: Sequence[Task]) -> list[Result | Crashed]:
        """One answer per task, in order. The tasks after a crash go to a new child."""
        answers: list[Result | Crashed] = []
        try:
            while len(answers) < len(tasks):
                answers.extend(self._until_crash(tasks[len(answers) :]))
        except BaseException:
            self.retire()  # Its unread answers would be taken for those of the next tasks.
            raise
        return answers

    def retire(self) -> str:
        """Ends the child, if there is one, and says how it ended."""
        if self._child is None:
            return ""
        child, self._child = self._child, None
        os.kill(child.pid, signal.SIGKILL)
        child.connection.close()
        child.answers.close()
        code = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
        return signal.Signals(-code).name if code < 0 else f"exit status {code}"

    def _until_crash(self, tasks: Sequence[Task]) -> list[Result | Crashed]:
        child = self._child = self._child or self._fork()
        hangs = False
        try:
            child.connection.send(tasks)
            hangs = not child.wait(self._patience)
        except (EOFError, OSError):
            pass  # It has died, and its answers show at which task.
        answers = child.take_answers()
        if hangs or len(answers) < len(tasks):
            ending = self.retire()
            answers.append(Crashed("hang" if hangs else ending))
        return answers[: len(tasks)]

    def _fork(self) -> "_Child":
        _end_openmp_threads()
        ours, theirs = Pipe()
        answers = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        pid = os.fork()
        if pid == 0:
            ours.close()
            self._serve(theirs, answers)
        theirs.close()
        return _Child(pid, ours, answers)

    def _serve(self, connection: Connection, answers: IO[bytes]) -> NoReturn:
        try:
            _settle_child()
            while True:
                for task in connection.recv():
                    answers.write(pickle.dumps(self._function(task)))
                connection.send_bytes(b"done")
        except (EOFError, KeyboardInterrupt):
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)  # The parent's exit handlers and buffers are not ours to run.


class _Child(NamedTuple):
    """Answers go to a file, which outlives a crash. Through the pipe, each would wake the parent."""

    pid: int
    connection: Connection
    answers: IO[bytes]

    def wait(self, patience: float) -> bool:
        """Waits for the last answer, unless there is no further one for ``patience`` seconds."""
        written = 0
        while not self.connection.poll(patience):
            if self.answers.tell() == written:
                return False
            written = self.answers.tell()
        self.connection.recv_bytes()
        return True

    def take_answers(self) -> list[Any]:
        """Those written since the last call. Both processes share the file's position."""
        written = io.BytesIO(os.pread(self.answers.fileno(), self.answers.tell(), 0))
        self.answers.seek(0)
        answers = []
        with suppress(EOFError, pickle.UnpicklingError):  # A kill can cut the last one short.
            while True:
                answers.append(pickle.load(written))
        return answers


def _end_openmp_threads() -> None:
    """Threads do not survive a fork, and a child would wait for them. They start again when needed."""
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(OMP_PAUSE_SOFT)


def _settle_child() -> None:
    faulthandler.disable()
    gc.freeze()  # A collection would write to every inherited object, and so copy its page.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    if inductor := sys.modules.get("torch._inductor.config"):
        inductor.compile_threads = 1  # type: ignore[attr-defined]  # Its pool has lost its threads too.


def isolated(function: Callable[[], Result], patience: float = PATIENCE_SECONDS) -> Result:
    """Calls ``function`` in a child of its own. Returns or raises what it did, or raises `Crashed`."""

    def attempt(_: None) -> tuple[Result] | Exception:
        try:
            return (function(),)
        except Exception as error:
            return _portable(error)

    with Worker(attempt, patience) as worker:
        (answer,) = worker.map([None])
    if isinstance(answer, Exception):
        raise answer
    return answer[0]


class Origin(NamedTuple):
    """Where an exception was raised."""

    module: str
    function: str
    line: str


def origin_of(error: BaseException) -> Origin:
    """Also of an exception that `isolated` has raised again."""
    if isinstance(origin := getattr(error, "origin", None), Origin):
        return origin
    if error.__traceback__ is None:
        return Origin("", "", "")
    *_, (frame, number) = traceback.walk_tb(error.__traceback__)
    line = linecache.getline(frame.f_code.co_filename, number).strip()
    return Origin(frame.f_globals.get("__name__", ""), frame.f_code.co_name, line)


def _portable(error: Exception) -> Exception:
    """The error in a form that survives pickling, with the child's traceback as a note."""
    trace = "".join(traceback.format_tb(error.__traceback__))
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    vars(copy)["origin"] = origin_of(error)
    copy.add_note(f"In the child process:\n{trace}")
    return copy
