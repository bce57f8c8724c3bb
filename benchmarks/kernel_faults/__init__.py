"""The share of wrong kernels that the operator suites catch.

Each fault replaces one overload at the dispatcher, on one engine only, and meets the default tier's samples
of the records that call that overload. The baseline is the typical sample of the same records alone, with
the same strict comparison. Faults that get through are listed on standard error.

The last figures count what is left out: faults that cannot change a result, for which `equivalent` gives the
reasons, and those of overloads that fail a sample as soon as their right kernel is wrapped in Python.
"""

import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, groupby
from typing import Any

import torch

from benchmarks.figure import Figure
from benchmarks.kernel_faults.equivalent import is_equivalent
from benchmarks.kernel_faults.faults import Fault, faults_for, named
from qtest.catalog.operators import all_operators
from qtest.defects import ENGINES, isolated
from qtest.operators import Operator
from qtest.operators.axes import Axes
from qtest.operators.census import Trace
from qtest.operators.execution import execute
from qtest.operators.judge import Judge, Kernels
from qtest.operators.program import program


@dataclass(frozen=True)
class Trial:
    fault: Fault
    engine: str
    operators: Sequence[Operator]


class Sightings(Trace):
    """Keeps the faults that fit each overload that a record calls."""

    def __init__(self) -> None:
        super().__init__()
        self.faults: dict[str, list[Fault]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if func.name() not in self.faults:
            self.faults[func.name()] = list(faults_for(func, named(func._schema, args, kwargs or {}), result))
        return result


def trials() -> Iterator[Trial]:
    """The faults of each overload that names a record or packs for one, with the engines taking turns."""
    records: dict[str, list[Operator]] = defaultdict(list)
    faults: dict[str, list[Fault]] = {}
    for operator in all_operators():
        torch.backends.quantized.engine = (operator.backends or ENGINES)[0]
        with torch.inference_mode():
            execute(program(operator, Axes(operator, seed=0).typical), around=(seen := Sightings()))
        for name in seen.faults:
            if name == operator.name or ("prepack" in name and operator.prepare):
                records[name].append(operator)
                faults.setdefault(name, seen.faults[name])
    turns = cycle(ENGINES)
    for name, operators in records.items():
        for fault in faults[name]:
            engine = next(engine for engine in turns if any(each.is_on(engine) for each in operators))
            yield Trial(fault, engine, [each for each in operators if each.is_on(engine)])


def first_catch(trial: Trial) -> str | None:
    """The first axis whose samples fail with the fault installed."""
    torch.backends.quantized.engine = trial.engine
    library = trial.fault.install(trial.engine)
    with Kernels() as kernels:
        for axis in ("typical", "layouts", "values", "reuse", "invalid"):
            for operator in trial.operators:
                axes = Axes(operator, seed=0)
                cases = [axes.typical] if axis == "typical" else getattr(axes, axis)()
                if (axis != "reuse" or operator.prepare) and Judge(operator, kernels).judge(cases).faults:
                    return axis
    del library
    return None


def _quietly(trial: Trial) -> str | None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    return first_catch(trial)


def _sound(candidates: Iterable[Trial]) -> Iterator[Trial]:
    """Leaves out an overload if wrapping its right kernel already fails a sample, as that is no catch."""
    for name, group in groupby(candidates, key=lambda trial: trial.fault.overload.name()):
        first, *others = group
        control = replace(first, fault=replace(first.fault, wrong=lambda right, arguments: right(arguments)))
        if isolated(partial(_quietly, control)):
            print(f"left out, since its control fails: {name}", file=sys.stderr)
        else:
            yield from (first, *others)


def _share(count: int, total: int) -> str:
    return f"{count} of {total} ({count / total:.1%})"


def measure() -> Iterable[Figure]:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    catches: dict[str, list[str | None]] = defaultdict(list)
    made = list(trials())
    effective = [trial for trial in made if not is_equivalent(trial.fault)]
    for trial in _sound(effective):
        axis = isolated(partial(_quietly, trial))
        catches[trial.fault.kind].append(axis)
        if axis is None:
            print(f"missed on {trial.engine}: {trial.fault}", file=sys.stderr)
    everything = [axis for axes in catches.values() for axis in axes]
    for kind, axes in {"all kinds": everything, **catches}.items():
        caught, baseline = len(axes) - axes.count(None), axes.count("typical")
        yield Figure(
            f"Wrong kernels caught, each on one engine: {kind}",
            _share(caught, len(axes)),
            "one contiguous sample per operator",
            _share(baseline, len(axes)),
        )
    left_out = {
        "they cannot change a result": len(made) - len(effective),
        "wrapping the right kernel already fails": len(effective) - len(everything),
    }
    for reason, count in left_out.items():
        yield Figure(f"Wrong kernels left out, because {reason}", _share(count, len(made)), "", "")
