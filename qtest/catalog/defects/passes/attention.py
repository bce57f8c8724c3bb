"""Known defects of the quantizable MultiheadAttention."""

from typing import Any

import torch
from torch import nn

from qtest.defects import Wrong, defect


def _observed(attention: Any) -> Any:
    attention.qconfig = torch.ao.quantization.default_qconfig
    return torch.ao.nn.quantizable.MultiheadAttention.from_float(attention.eval())


@defect(
    op="eager: quantizable.MultiheadAttention",
    condition="The attention has batch_first=True and more than one head.",
    symptom=Wrong(
        "Tensor-likes are not close",
        instead="the heads' results are joined without moving the positions before the heads",
    ),
    workaround="Put the sequence first, and transpose around the layer.",
    control_is_workaround=True,
)
def attention_batch_first(trigger: bool) -> None:
    """With the batch first, the quantizable attention mixes up heads and positions, even in float."""
    attention, x = nn.MultiheadAttention(8, 2, batch_first=trigger), torch.randn(3, 5, 8)
    x = x if trigger else x.transpose(0, 1)
    torch.testing.assert_close(_observed(attention)(x, x, x)[0], attention(x, x, x)[0])


@defect(
    op="eager: quantized.MultiheadAttention",
    condition="The attention has add_bias_kv=True, and bias_v has a wider range than bias_k.",
    symptom=Wrong("Tensor-likes are not close", instead="bias_v is rounded to the grid of bias_k"),
    workaround="Quantize bias_v again after the conversion.",
)
def attention_bias_v_range(trigger: bool, workaround: bool = False) -> None:
    """The converted attention quantizes bias_v to the range of bias_k."""
    attention: Any = nn.MultiheadAttention(8, 2, add_bias_kv=True)
    attention.bias_v.data = attention.bias_k.data * (10 if trigger else 1)
    lowered = torch.ao.nn.quantized.MultiheadAttention.from_observed(_observed(attention))
    if workaround:
        lowered.bias_v = torch.quantize_per_tensor_dynamic(attention.bias_v.data, torch.quint8, False)
    torch.testing.assert_close(lowered.bias_v.dequantize(), attention.bias_v, atol=0.1, rtol=0)


@defect(
    op="eager: quantized.MultiheadAttention",
    condition="dequantize() is called on a converted attention.",
    symptom=Wrong(
        "Tensor-likes are not close", instead="it computes with the projections that it was constructed with"
    ),
    workaround="Load the result's state dict into an nn.MultiheadAttention, with strict=False.",
    control_is_workaround=True,
)
def attention_dequantize_loses_weights(trigger: bool) -> None:
    """dequantize() returns an attention that computes with random projections."""
    attention, x = nn.MultiheadAttention(8, 2), torch.randn(3, 5, 8)
    with torch.no_grad():
        restored = torch.ao.nn.quantized.MultiheadAttention.from_observed(_observed(attention)).dequantize()
    if not trigger:
        state, restored = restored.state_dict(), nn.MultiheadAttention(8, 2)
        restored.load_state_dict(state, strict=False)
    torch.testing.assert_close(restored(x, x, x), attention(x, x, x), atol=0.05, rtol=0)
