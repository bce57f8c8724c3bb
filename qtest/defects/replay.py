"""Replays a defect, after its control, on the installed torch and in a process of its own."""

import os
import warnings
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, partial
from importlib import import_module

import torch

from qtest.defects.backends import backend_named, vendor_backend
from qtest.defects.isolation import NO_AUTOGRAD_IN_FORK, Crashed, Worker
from qtest.defects.record import Defect
from qtest.defects.symptoms import Failure, Mutates, Raises, Symptom, Wrong
from qtest.generation.backends import leave_missing_engine


class Status(StrEnum):
    REPRODUCES = "reproduces"
    ABSENT = "absent"
    """The replay passes: torch has fixed the defect, or this CPU does not have it."""
    UNAVAILABLE = "unavailable"
    """The engine, or a package that the replay needs, is not installed."""
    INCONCLUSIVE = "inconclusive"
    """The control fails, or the replay fails in a way that the record does not name."""


@dataclass(frozen=True)
class Finding:
    """``workaround_failure`` is empty if the workaround helps, or has no test."""

    status: Status
    detail: str = ""
    workaround_failure: str = ""


Call = tuple[str, tuple[bool, ...]]
"""A backend's name, and the arguments of the replay."""


def replay(defect: Defect, backend_name: str) -> Finding:
    return _findings(defect, (*dict.fromkeys([*defect.backends, backend_name]),), vendor_backend())[
        backend_name
    ]


@cache
def _findings(defect: Defect, backends: tuple[str, ...], within: str | None) -> dict[str, Finding]:
    """One child serves all the backends. It inherits the context of the vendor's backend ``within``."""
    findings = {}
    with Worker(partial(_attempt_silently, defect)) as child:
        for name in backends:
            reason = backend_named(name).missing() or _import_failure(defect.needs)
            findings[name] = Finding(Status.UNAVAILABLE, reason) if reason else _find(defect, name, child)
            if defect.corrupts:
                child.retire()
    return findings


def _import_failure(module: str) -> str | None:
    try:
        if module:
            import_module(module)
    except ModuleNotFoundError as error:
        return str(error)
    return None


def _find(defect: Defect, backend_name: str, child: Worker[Call, Failure | None]) -> Finding:
    def attempt(*arguments: bool) -> Failure | None:
        (answer,) = child.map([(backend_name, arguments)])
        if isinstance(answer, Crashed):
            return Failure.of(answer)
        if answer and NO_AUTOGRAD_IN_FORK in answer.message:
            return _attempt(defect, (backend_name, arguments))
        return answer

    if control := attempt(False):
        if Raises("^ModuleNotFoundError").covers(control):
            return Finding(Status.UNAVAILABLE, control.message)
        return Finding(Status.INCONCLUSIVE, f"the control fails with {control}")
    workaround = attempt(True, True) if defect.replays_workaround else None
    failure = attempt(True)  # Last, because it may damage the child.
    if failure is None:
        return Finding(Status.ABSENT)
    if any(_resembles(failure, symptom) for symptom in defect.symptoms):
        return Finding(Status.REPRODUCES, str(failure), str(workaround or ""))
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
        isinstance(symptom, failure.kind) if isinstance(symptom, Wrong | Mutates) else symptom.covers(failure)
    )


def _attempt_silently(defect: Defect, call: Call) -> Failure | None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Native code reports its troubles there.
    return _attempt(defect, call)


def _attempt(defect: Defect, call: Call) -> Failure | None:
    backend_name, arguments = call
    leave_missing_engine()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            torch.random.fork_rng(devices=[]),
            backend_named(backend_name).activated(),
        ):
            torch.default_generator.manual_seed(0)
            defect.replay(*arguments)
    except Exception as error:
        return Failure.of(error)
    return None
