"""Asks pytest what it would run, and runs nothing."""

from pathlib import Path

from qtest.protocol.instructions import Selection
from qtest.protocol.journal import Journal
from qtest.runner.arguments import SUITES, Arguments
from qtest.runner.origin.folders import seems_to_hold_tests
from qtest.runner.run_folder import JOURNAL, LOG
from qtest.runner.session.budget import DEFAULT_TIMEOUT
from qtest.runner.session.full_pass import FullPass, NotARun, Refused
from qtest.runner.session.job import RunningJob
from qtest.runner.session.processes import Interrupt, require_posix
from qtest.runner.session.sessions import Sessions, scratch_folder


def collect(arguments: Arguments) -> RunningJob:
    require_posix()
    with Interrupt() as interrupt, scratch_folder() as scratch:
        log = Path(scratch, LOG)
        sessions = Sessions(arguments=arguments.words, log=log, timeout=DEFAULT_TIMEOUT, interrupt=interrupt)
        job = RunningJob(sessions, Journal(Path(scratch, JOURNAL)))
        FullPass(job, Selection(census=True, collect_only=True)).run()
    if interrupt.signal:
        raise KeyboardInterrupt
    return job


def project_or_suites(arguments: Arguments) -> Arguments:
    """With no path: what pytest would run, or in a folder without tests, the quantization suites."""
    if arguments.paths or seems_to_hold_tests(Path.cwd()) or _pytest_finds_tests(arguments):
        return arguments.with_suites()
    return Arguments((str(SUITES), *arguments.words)).with_suites()


def _pytest_finds_tests(arguments: Arguments) -> bool:
    """Under the project's own names, or as doctests. An error is a project's too."""
    try:
        job = collect(arguments)
    except NotARun:
        return bool(arguments.words) and _pytest_finds_tests(Arguments(()))
    except Refused:
        return False
    return bool(job.tests or job.results or job.results.errors or job.results.deselected)
