"""Short cuts that the eager suites share."""

import torch
from torch.ao import quantization as tq

from qtest.graph import qconfigs
from qtest.suites.passes import by_hand


def configured(module, qconfig=None):
    """The module with a qconfig: by default, the static one for the current engine."""
    module.qconfig = qconfig or qconfigs.static()
    return module


def stubbed(model, qconfig=None):
    """The model between a quantize and a dequantize stub, all with one qconfig."""
    return configured(tq.QuantWrapper(model), qconfig)


def observed(module, qconfig=None, outputs=(-1.0, 4.1)):
    """As `prepare` and calibration leave a module: by default, with steps of 0.02 from a zero at 50."""
    module.activation_post_process = tq.MinMaxObserver()
    module.activation_post_process(torch.tensor(outputs))
    for part in (module, *module.children()):
        configured(part, qconfig or qconfigs.static(per_channel=False))
    return module


def as_integers(x):
    return torch.quantize_per_tensor(x, *by_hand.grid(x, levels=127), torch.quint8)


def leaves(model):
    """The printed names of the layers, in order, without their observers and packed weights."""
    hidden = ("activation_post_process", "weight_fake_quant", "_packed_params", "_all_weight_values")
    layers = {
        name: module for name, module in model.named_modules() if not any(part in name for part in hidden)
    }
    parents = {name.rpartition(".")[0] for name in layers if name}
    return " ".join(module._get_name() for name, module in layers.items() if name not in parents)


def observed_names(model):
    return [name for name, module in model.named_modules() if hasattr(module, "activation_post_process")]
