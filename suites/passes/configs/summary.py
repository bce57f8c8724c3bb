"""One line for what an observer factory makes, so that tables of expectations stay readable."""

import math

import torch.ao.quantization as tq

from qtest.reference.observers import FLOAT32_EPS


def summary(factory):
    """For example ``fake MovingAverageMinMax quint8 tensor_affine 0..127``. Usual settings are left out."""
    return _describe(factory()) if factory else "None"


def _describe(module):
    if isinstance(module, tq.FakeQuantize):
        kind = "fused" if isinstance(module, tq.FusedMovingAvgObsFakeQuantize) else "fake"
        return f"{kind} {_describe(module.activation_post_process)}"
    words = [type(module).__name__.removesuffix("Observer")]
    for name, prefix in [("dtype", "torch."), ("qscheme", "torch.per_")]:
        if hasattr(module, name):
            words.append(str(getattr(module, name)).removeprefix(prefix))
    if getattr(module, "quant_max", None) is not None:
        words.append(f"{module.quant_min}..{module.quant_max}")
    if isinstance(module, tq.FixedQParamsObserver):
        words.append(f"scale=1/{1 / float(module.scale):g} zero={int(module.zero_point)}")
    if getattr(module, "eps", FLOAT32_EPS) != FLOAT32_EPS:
        words.append(f"eps=2^{math.log2(module.eps):g}")
    if getattr(module, "ch_axis", 0) != 0:
        words.append(f"axis={module.ch_axis}")
    if getattr(module, "averaging_constant", 0.01) != 0.01:
        words.append(f"averaging={module.averaging_constant}")
    if getattr(module, "is_dynamic", False):
        words.append("dynamic")
    return " ".join(words)
