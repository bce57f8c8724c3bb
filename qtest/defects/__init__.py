"""Torch's known defects as data, and child processes for the code that they crash."""

from qtest.defects.discovery import catalog
from qtest.defects.excuse import known
from qtest.defects.isolation import Crashed, isolated
from qtest.defects.record import ENGINES, Defect, defect
from qtest.defects.symptoms import Accepts, Crashes, Mutates, Raises, Wrong, must_refuse

__all__ = [
    "ENGINES",
    "Accepts",
    "Crashed",
    "Crashes",
    "Defect",
    "Mutates",
    "Raises",
    "Wrong",
    "catalog",
    "defect",
    "isolated",
    "known",
    "must_refuse",
]
