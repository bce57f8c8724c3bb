"""Known defects of eager bias correction and cross-layer equalization."""

import torch
from torch import nn

from qtest.defects import ARM, Raises, Wrong, defect


def _mean_error_after_correction(shape: tuple[int, ...], repack: bool) -> float:
    """Two-bit weights turn 0.3 and 1 into 0 and 0.67, which leaves an error of 0.63 to correct."""
    from torch.ao import quantization as tq
    from torch.ao.quantization._correct_bias import bias_correction

    linear = nn.Linear(2, 2)
    linear.load_state_dict({"weight": torch.tensor([[0.3, 1.0]] * 2), "bias": torch.zeros(2)})
    model, x = tq.QuantWrapper(linear).eval(), torch.ones(shape)
    coarse = tq.default_weight_observer.with_args(quant_min=-2, quant_max=1)
    model.qconfig = tq.QConfig(tq.default_observer, coarse)  # type: ignore[assignment]
    quantized = tq.quantize(model, tq.default_eval_fn, [[(x, None), (2 * x, None)]])
    layer = quantized.module
    bias_correction(model, quantized, [(x, None)])
    if repack:
        layer.set_weight_bias(layer.weight(), layer.bias())
    return float((quantized(x) - model(x)).mean().abs())


def _assert_corrected(repack: bool) -> None:
    error = _mean_error_after_correction((3, 2), repack)
    assert error < 0.05, f"the mean error is still {error:.2f}, expected about 0"


_UNCORRECTED = Wrong("mean error", instead="the layer computes as before the correction")
_REPACK = "Call `set_weight_bias(weight(), bias())` on each corrected layer."


@defect(
    op="bias_correction",
    backends=("qnnpack",),
    condition="Always: QNNPACK has packed the old bias by the time the correction is written.",
    symptom=_UNCORRECTED,
    workaround=_REPACK,
    control_is_workaround=True,
)
def qnnpack_bias_correction_ignored(trigger: bool) -> None:
    """bias_correction changes what bias() returns, but not what the layer computes."""
    _assert_corrected(repack=not trigger)


@defect(
    op="bias_correction",
    backends=("onednn",),
    cpu=ARM,
    condition="The layer is linear, and gets an input of a shape that it has run before.",
    symptom=_UNCORRECTED,
    workaround=_REPACK,
    control_is_workaround=True,
)
def arm_bias_correction_ignored(trigger: bool) -> None:
    """oneDNN keeps a linear layer's old bias for each shape of input, so bias_correction has no effect."""
    _assert_corrected(repack=not trigger)


@defect(
    op="bias_correction",
    condition="A linear layer's input has more than two dimensions.",
    symptom=Raises("RuntimeError: The size of tensor a"),
    workaround="Flatten the leading dimensions.",
    control_is_workaround=True,
)
def bias_correction_linear_rank(trigger: bool) -> None:
    """bias_correction takes dimension 1 of a linear layer's output for its features."""
    assert _mean_error_after_correction((1, 3, 2) if trigger else (3, 2), repack=True) < 0.05


@defect(
    op="equalize",
    condition="All weights of one output channel of the first layer are equal, as after pruning.",
    symptom=Wrong("float result changed", instead="that channel becomes NaN, and the others are right"),
    workaround="Remove pruned channels first.",
    control_is_workaround=True,
)
def equalize_constant_channel(trigger: bool) -> None:
    """Cross-layer equalization turns a channel of equal weights into NaN."""
    from torch.ao.quantization._equalize import cross_layer_equalization

    channels = 3 if trigger else 2
    first, second, x = nn.Linear(2, channels), nn.Linear(channels, 2), torch.ones(2)
    first.weight.data[2:] = 0
    before = second(first(x))
    cross_layer_equalization(first, second)
    after = second(first(x))
    assert torch.allclose(after, before, atol=1e-5), f"the float result changed from {before} to {after}"
