"""A pytest plugin that breaks one kernel on purpose: on qnnpack, ``linear_relu`` forgets its ReLU."""

import torch

_linear_relu = torch.ops.quantized.linear_relu.default


def _forgetful(*arguments):
    on_qnnpack = torch.backends.quantized.engine == "qnnpack"
    return (torch.ops.quantized.linear.default if on_qnnpack else _linear_relu)(*arguments)


torch.ops.quantized.linear_relu.default = _forgetful
