"""Known defects of the linear kernels."""

from qtest.defects import Accepts, defect, must_refuse
from qtest.defects.tensors import qint8, quantized, quint8


@defect(
    op="quantized::linear",
    backends=("qnnpack",),
    condition="The input's last dimension differs from the weight's.",
    symptom=Accepts(),
    workaround="Check the width before the call.",
    operators=("quantized::linear", "quantized::linear_relu"),
    when=lambda case: case.invalid == "wrong width",
)
def qnnpack_linear_wrong_width(trigger: bool) -> None:
    """linear accepts an input whose width does not match the weight."""
    packed = quantized.linear_prepack(qint8([[1, 1]]), None)
    with must_refuse(trigger):
        quantized.linear(quint8([[1] * (3 if trigger else 2)]), packed, 1.0, 0)
