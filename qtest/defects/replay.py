"""Replays a defect, after its control, on the installed torch and in a process of its own."""

import os
import warnings
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, partial
from importlib import import_module

import torch

from qtest.defects.isolation import Crashed, Worker
from qtest.defects.record import Defect
from qtest.defects.symptoms import Failure, Mutates, Raises, Symptom, Wrong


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
    status: Status
    detail: str = ""


@cache
def replay(defect: Defect, engine: str) -> Finding:
    if engine not in torch.backends.quantized.supported_engines:
        return Finding(Status.UNAVAILABLE, f"this build of torch has no {engine} engine")
    if defect.needs:
        try:
            import_module(defect.needs)
        except ModuleNotFoundError as error:
            return Finding(Status.UNAVAILABLE, str(error))
    with Worker(partial(_attempt, defect, engine)) as child:
        answers = child.map([False, True])
    control, failure = (Failure.of(each) if isinstance(each, Crashed) else each for each in answers)
    if control:
        if Raises("^ModuleNotFoundError").covers(control):
            return Finding(Status.UNAVAILABLE, control.message)
        return Finding(Status.INCONCLUSIVE, f"the control fails with {control}")
    if failure is None:
        return Finding(Status.ABSENT)
    if any(_resembles(failure, symptom) for symptom in defect.symptoms):
        return Finding(Status.REPRODUCES, str(failure))
    return Finding(Status.INCONCLUSIVE, f"another symptom: {failure}")


def is_live(defect: Defect, engine: str) -> bool:
    """Whether a defect may excuse anything here. It must be shown on this torch and CPU, not only listed."""
    return (
        engine in defect.backends
        and defect.is_in_release(torch.__version__)
        and replay(defect, engine).status is Status.REPRODUCES
    )


def _resembles(failure: Failure, symptom: Symptom) -> bool:
    """A replay asserts in its own words, so only torch's own messages are held to the pattern."""
    return failure.kind is type(symptom) if isinstance(symptom, Wrong | Mutates) else symptom.covers(failure)


def _attempt(defect: Defect, engine: str, trigger: bool) -> Failure | None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Native code reports its troubles there.
    warnings.simplefilter("ignore")
    torch.backends.quantized.engine = engine
    torch.default_generator.manual_seed(0)
    try:
        defect.replay(trigger)
    except Exception as error:
        return Failure.of(error)
    return None
