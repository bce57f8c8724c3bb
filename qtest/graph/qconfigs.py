"""The qconfigs that the flows use unless a test brings its own.

They are torch's defaults for the current engine with two changes. Min/max observers replace the
histogram and moving-average observers, which clip on purpose. And onednn gets 7-bit activations like x86,
because with 8 bits its kernels saturate on a CPU without VNNI.
"""

from collections.abc import Callable

import torch
from torch.ao import quantization as tq


def reduces_range() -> bool:
    """Whether activations must keep to 7 bits for the current engine to be exact on every CPU."""
    return str(torch.backends.quantized.engine) != "qnnpack"


def static(*, per_channel: bool = True) -> tq.QConfig:
    """For post-training quantization. Transposed convolutions need `per_channel=False`."""
    default = tq.get_default_qconfig(torch.backends.quantized.engine)
    return tq.QConfig(
        activation=tq.MinMaxObserver.with_args(reduce_range=reduces_range()),
        weight=default.weight if per_channel else tq.default_weight_observer,
    )


def qat(*, per_channel: bool = True) -> tq.QConfig:
    """For training. It avoids the fused fake quantize, whose weight scales differ from those of convert."""
    default = tq.get_default_qat_qconfig(torch.backends.quantized.engine, version=0)
    return tq.QConfig(
        activation=tq.FakeQuantize.with_args(observer=tq.MinMaxObserver, reduce_range=reduces_range()),
        weight=default.weight if per_channel else tq.default_weight_fake_quant,
    )


def static_mapping() -> tq.QConfigMapping:
    """`static()` for FX, with the exceptions that torch's default mapping makes."""
    default = tq.get_default_qconfig_mapping(torch.backends.quantized.engine)
    return _based_on(default, static)


def qat_mapping() -> tq.QConfigMapping:
    """`qat()` for FX, with the exceptions that torch's default mapping makes."""
    default = tq.get_default_qat_qconfig_mapping(torch.backends.quantized.engine)
    return _based_on(default, qat)


def of_flow(flow: str) -> tuple[tq.QConfig | tq.QConfigMapping, ...]:
    """What the named flow would choose for the current engine, as its arguments after the batches."""
    match flow:
        case "fx_static":
            return (static_mapping(),)
        case "fx_qat":
            return (qat_mapping(),)
        case "eager_static":
            return (static(),)
        case "eager_qat":
            return (qat(),)
        case "script_static" | "script_traced":
            return (static(per_channel=False),)
    return ()


def _based_on(mapping: tq.QConfigMapping, make: Callable[..., tq.QConfig]) -> tq.QConfigMapping:
    assert mapping.global_qconfig is not None
    usual, ours, per_tensor = mapping.global_qconfig.activation, make(), make(per_channel=False)
    for operator, special in mapping.object_type_qconfigs.items():
        if "transpose" in str(operator).lower():
            mapping.set_object_type(operator, per_tensor)
        elif special is not None and special.activation is usual:
            mapping.set_object_type(operator, special._replace(activation=ours.activation))
    return mapping.set_global(ours)
