"""Runs records on an accelerator, whose kernels are separate code from the engines'.

CUDA does not survive a fork, so the cases go to a fresh interpreter whose default device is the accelerator.
"""

from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from itertools import chain
from multiprocessing import get_context

import torch

from qtest.operators.axes import Axes
from qtest.operators.execution import execute
from qtest.operators.faults import Fault, faults_of
from qtest.operators.program import program
from qtest.operators.record import Case, Operator


def kernels_on(device: str) -> Executor:
    return ProcessPoolExecutor(1, get_context("spawn"), torch.set_default_device, (device,))


def portable_cases(operator: Operator, seed: int) -> Iterator[Case]:
    """The shapes and layouts of the usual sample.

    The limits and defects on record are the CPU's, so the variants and qparams that reach them stay there.
    """
    axes = Axes(operator, seed)
    for case in chain(axes.values(), axes.layouts()):
        setting = case.setting
        usual = not case.options and setting.qparams == "ordinary" and setting.dtype in operator.dtypes[:2]
        if usual and setting.shape != "empty":
            yield case


def faults_on(kernels: Executor, operator: Operator, seed: int) -> list[Fault]:
    cases = list(portable_cases(operator, seed))
    outcomes = kernels.map(execute, [program(operator, case) for case in cases])
    return [
        fault
        for case, outcome in zip(cases, outcomes, strict=True)
        for fault in faults_of(operator, case, outcome)
    ]
