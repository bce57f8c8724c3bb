"""Torch's known defects as data, and child processes for the code that they crash."""

from qtest.defects.discovery import catalog
from qtest.defects.excuse import end_as_known, find_excuse, known, label_known, unsupported
from qtest.defects.isolation import Crashed, isolated
from qtest.defects.record import ARM, X86, Defect, InModels, Limit, Severity, defect
from qtest.defects.symptoms import Accepts, Crashes, Failure, Mutates, Raises, Wrong, must_refuse
from qtest.generation.backends import ENGINES

__all__ = [
    "ARM",
    "ENGINES",
    "X86",
    "Accepts",
    "Crashed",
    "Crashes",
    "Defect",
    "Failure",
    "InModels",
    "Limit",
    "Mutates",
    "Raises",
    "Severity",
    "Wrong",
    "catalog",
    "defect",
    "end_as_known",
    "find_excuse",
    "isolated",
    "known",
    "label_known",
    "must_refuse",
    "unsupported",
]
