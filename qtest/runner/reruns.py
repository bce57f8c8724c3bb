"""Turns the blocking failures of a judged run into requests to run them again."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from qtest.protocol.instructions import Selection
from qtest.protocol.words import resupplied
from qtest.runner.arguments import Arguments, is_suite_option
from qtest.runner.command import Command
from qtest.runner.request import Request
from qtest.runner.session.sessions import default_hash_seed
from qtest.triage.errors import InputError
from qtest.triage.model.ids import file_of, reproduce
from qtest.triage.model.report import Failure, Verdict


def not_repeated(blocking: Sequence[Failure]) -> list[Failure]:
    """The failures of whole jobs. An early end is none: the tests that it left missing make up for it."""
    cut_short = {
        each.job.name for each in blocking if each.test in each.job.results.expected and not each.tries
    }
    return [
        replace(each, reason=f"no single test repeats it, so it stands as before: {each.reason}")
        for each in blocking
        if not each.test and not (each.verdict is Verdict.UNKNOWN and each.job.name in cut_short)
    ]


def requests(failures: Sequence[Failure], words: Sequence[str], source: Path) -> Iterator[Request]:
    """One for each set of seeds and options. An order-dependent test comes after its polluters."""
    by_command: dict[Command, list[str]] = defaultdict(list)
    for failure in failures:
        if failure.test:
            results = failure.job.results
            steps = (*results.polluters.get(failure.test, ()), failure.test)
            by_command[Command.read(results.rerun_command)] += steps
    for command, tests in by_command.items():
        yield _request(command, tuple(dict.fromkeys(tests)), words, source)


def _request(command: Command, tests: tuple[str, ...], words: Sequence[str], source: Path) -> Request:
    options = resupplied(command.options, words, source)
    root = command.root if os.path.isdir(command.root) else "."  # Another host's folder may not be here.
    files = list(dict.fromkeys(map(file_of, tests)))
    if present := [file for file in files if os.path.exists(Path(root, file))]:
        files, options = present, (f"--rootdir={root}", *options)  # The tests of the others are missing.
    elif all(file.startswith("suites/") for file in files):
        root, options = ".", tuple(option for option in options if not is_suite_option(option))
    else:
        raise InputError(f"{source}: {files[0]} is not here; run this in the folder in which that job ran")

    def arguments(nodes: Sequence[str]) -> Arguments:
        paths = (os.path.join(root, node) for node in nodes)  # With "./", so that none is an option.
        return Arguments((*paths, *options)).with_suites()

    return Request(
        arguments(files),
        Selection(tests=tests, census=True),
        hash_seed=command.hash_seed or default_hash_seed(),
        for_plain_pytest=arguments(
            shlex.split(reproduce(tests[-1], ["{test}"], tests[:-1]), comments=True)
        ).words,
    )
