"""Qconfigs and short cuts that the FX suites share."""

import torch
from torch.ao import quantization as tq
from torch.ao.quantization.backend_config import BackendConfig, BackendPatternConfig, DTypeConfig
from torch.ao.quantization.fx.custom_config import ConvertCustomConfig, PrepareCustomConfig
from torch.ao.quantization.fx.tracer import QuantizationTracer
from torch.ao.quantization.quantize_fx import prepare_fx

from qtest.graph.cases import Net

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


def traced(function, buffers=(), **parts):
    """`Net(function, **parts)` as the passes trace it, with observers as leaves."""
    model, tracer = Net(function, **parts), QuantizationTracer([], [tq.MinMaxObserver])
    for name, value in dict(buffers).items():
        model.register_buffer(name, value)
    graph_module = torch.fx.GraphModule(model, tracer.trace(model))
    graph_module.scopes = tracer.node_name_to_scope
    return graph_module


def last_call(graph_module):
    return graph_module.graph.output_node().args[0]


def backend_of(*patterns, dtypes=None):
    """A backend that takes these operators in any dtype unless told otherwise. It is quick to match."""
    configs = [BackendPatternConfig(each).add_dtype_config(dtypes or DTypeConfig()) for each in patterns]
    return BackendConfig().set_backend_pattern_configs(configs)


def custom_configs(float_kind, observed_kind, quantized_kind):
    return {
        "prepare_custom_config": PrepareCustomConfig().set_float_to_observed_mapping(
            float_kind, observed_kind
        ),
        "convert_custom_config": ConvertCustomConfig().set_observed_to_quantized_mapping(
            observed_kind, quantized_kind
        ),
    }
