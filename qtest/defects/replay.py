"""Replays a defect, after its control, on the installed torch and in a process of its own."""

import os
import warnings
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, partial
from importlib import import_module

import torch

from qtest.defects.backends import backend_named
from qtest.defects.isolation import Crashed, Worker
from qtest.defects.record import Defect
from qtest.defects.symptoms import Failure, Mutates, Raises, Symptom, Wrong
from qtest.generation.backends import Backend


class Status(StrEnum):
    REPRODUCES = "reproduces"
    ABSENT = "absent"
    """The replay passes: torch has fixed the defect, or this CPU does not have it."""
    UNAVAILABLE = "unavailable"
    """The engine, or a package that the replay needs, is not installed."""
    INCONCLUSIVE = "inconclusive"
    """The control or the workaround fails, or the replay fails in a way that the record does not name."""


@dataclass(frozen=True)
class Finding:
    status: Status
    detail: str = ""


@cache
def replay(defect: Defect, backend_name: str) -> Finding:
    backend = backend_named(backend_name)
    if reason := backend.missing():
        return Finding(Status.UNAVAILABLE, reason)
    if defect.needs:
        try:
            import_module(defect.needs)
        except ModuleNotFoundError as error:
            return Finding(Status.UNAVAILABLE, str(error))
    # The trigger comes last, because it may damage the child.
    calls = [(False,), (True, True), (True,)] if defect.replays_workaround else [(False,), (True,)]
    with Worker(partial(_attempt, defect, backend)) as child:
        answers = child.map(calls)
    control, *workaround, failure = (
        Failure.of(each) if isinstance(each, Crashed) else each for each in answers
    )
    if control:
        if Raises("^ModuleNotFoundError").covers(control):
            return Finding(Status.UNAVAILABLE, control.message)
        return Finding(Status.INCONCLUSIVE, f"the control fails with {control}")
    if any(workaround):
        return Finding(Status.INCONCLUSIVE, f"the workaround fails with {workaround[0]}")
    if failure is None:
        return Finding(Status.ABSENT)
    if any(_resembles(failure, symptom) for symptom in defect.symptoms):
        return Finding(Status.REPRODUCES, str(failure))
    return Finding(Status.INCONCLUSIVE, f"another symptom: {failure}")


def installed_release(defect: Defect) -> str:
    """The version of the defect's project. Ask only once its replay is available."""
    return str(import_module(defect.project).__version__)


def is_live(defect: Defect, backend_name: str) -> bool:
    """Whether a defect may excuse anything here. It must be shown on this torch and CPU, not only listed."""
    return (
        backend_name in defect.backends
        and replay(defect, backend_name).status is Status.REPRODUCES
        and defect.is_in_release(installed_release(defect))
    )


def _resembles(failure: Failure, symptom: Symptom) -> bool:
    """A replay asserts in its own words, so only torch's own messages are held to the pattern."""
    return (
        symptom.covers(failure) or isinstance(symptom, failure.kind)
        if isinstance(symptom, Wrong | Mutates)
        else symptom.covers(failure)
    )


def _attempt(defect: Defect, backend: Backend, arguments: tuple[bool, ...]) -> Failure | None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Native code reports its troubles there.
    warnings.simplefilter("ignore")
    torch.default_generator.manual_seed(0)
    try:
        with backend.activated():
            defect.replay(*arguments)
    except Exception as error:
        return Failure.of(error)
    return None
