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
from qtest.operators.tables import families

ON_CUDA = (
    "aten::quantize_per_tensor",
    "aten::quantize_per_tensor.tensor_qparams",
    "aten::quantize_per_channel",
    "aten::dequantize.self",
    "aten::_make_per_tensor_quantized_tensor",
    "aten::int_repr",
    "aten::q_scale",
    "aten::q_zero_point",
    "aten::qscheme",
    "aten::clone",
    "aten::view",
    "aten::unsqueeze",
    "aten::relu",
    "aten::fake_quantize_per_tensor_affine",
    "aten::fake_quantize_per_tensor_affine_cachemask",
    "aten::fake_quantize_per_channel_affine",
    "aten::fake_quantize_per_channel_affine_cachemask",
    "aten::_fake_quantize_learnable_per_tensor_affine",
    "aten::_fake_quantize_learnable_per_channel_affine",
    "quantized_decomposed::quantize_per_tensor",
    "quantized_decomposed::dequantize_per_tensor",
    "quantized_decomposed::quantize_per_channel",
    "quantized_decomposed::dequantize_per_channel",
    "bits.view",
    "float8.encode",
    "float8.decode",
)


def cuda_records() -> list[Operator]:
    records = {record.name: record for family in families().values() for record in family}
    return [records[name] for name in ON_CUDA]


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
