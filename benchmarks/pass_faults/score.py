"""The share of behaviour-changing faults caught, given a list of the survivors that change nothing.

The list is a TOML file with one line for each such survivor: ``'the fault, as printed' = "why"``.
A survivor that is not listed counts as missed, so a stale list can only lower the figure.
"""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.pass_faults.trial import Fault


@dataclass(frozen=True)
class Score:
    caught: list[Fault]
    missed: list[Fault]
    harmless: list[Fault]

    def __str__(self) -> str:
        counted = len(self.caught) + len(self.missed)
        share = f" ({len(self.caught) / counted:.1%})" if counted else ""
        return f"{len(self.caught)} of {counted}{share}, and {len(self.harmless)} more are harmless"


def score(outcomes: Mapping[Fault, bool], harmless_file: Path) -> Score:
    """``outcomes`` says whether each fault was caught."""
    reasons = tomllib.loads(harmless_file.read_text(encoding="utf-8"))
    survivors = [fault for fault, caught in outcomes.items() if not caught]
    return Score(
        caught=[fault for fault, caught in outcomes.items() if caught],
        missed=[fault for fault in survivors if not reasons.get(str(fault))],
        harmless=[fault for fault in survivors if reasons.get(str(fault))],
    )
