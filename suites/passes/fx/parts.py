"""Qconfigs and short cuts that the FX suites share."""

import torch
from torch.ao import quantization as tq
from torch.ao.quantization.fx.custom_config import ConvertCustomConfig, PrepareCustomConfig
from torch.ao.quantization.quantize_fx import prepare_fx

PLAIN = tq.QConfig(activation=tq.MinMaxObserver, weight=tq.default_weight_observer)
"""All 8 bits, for tests that stop before a kernel."""


def everywhere(qconfig=PLAIN):
    return tq.QConfigMapping().set_global(qconfig)


def observed(model, *inputs, mapping=None, **options):
    """The model prepared, and calibrated on its example inputs."""
    prepared = prepare_fx(model.eval(), mapping or everywhere(), inputs, **options)
    with torch.no_grad():
        prepared(*inputs)
    return prepared


def custom_configs(float_kind, observed_kind, quantized_kind):
    return {
        "prepare_custom_config": PrepareCustomConfig().set_float_to_observed_mapping(
            float_kind, observed_kind
        ),
        "convert_custom_config": ConvertCustomConfig().set_observed_to_quantized_mapping(
            observed_kind, quantized_kind
        ),
    }
