"""Skips for what an engine lacks. Each asks the engine, so the tests return once it has gained the kernel."""

import torch

from qtest.defects import unsupported


def skip_without_float16_weights():
    try:
        torch.ops.quantized.linear_prepack_fp16(torch.ones(1, 1), None)
    except RuntimeError as error:
        if "not supported by" not in str(error):
            raise
        unsupported(str(error))
