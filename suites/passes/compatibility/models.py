"""Small quantized models of each kind to store, and the ways of storing them that torch gets wrong."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.ao.quantization as tq
from torch import nn

from qtest.catalog.defects.kernels.conv import conv_pickle
from qtest.catalog.defects.passes.compatibility import (
    fx_lowered_package,
    scripted_batch_norm_qparams,
)
from qtest.catalog.defects.passes.torchscript import embedding_bag_4bit_jit_load
from qtest.graph import qconfigs
from qtest.graph.cases import randomize_norms


def _eager(model, x):
    wrapped = tq.QuantWrapper(model)
    wrapped.qconfig = qconfigs.static()
    return tq.quantize(wrapped, lambda prepared: prepared(x), [])


def _fx(convert):
    def quantize(model, x):
        from torch.ao.quantization import quantize_fx

        prepared = quantize_fx.prepare_fx(model, qconfigs.static_mapping(), (x,))
        prepared(x)
        return getattr(quantize_fx, convert)(prepared)

    return quantize


def _weights(qconfig):
    return lambda model, _: tq.quantize_dynamic(nn.Sequential(model), {"0": qconfig})


class FunctionalLinearReLU(nn.Linear):
    """FX keeps the packed weight of a function as an attribute of the graph, not in a module."""

    def forward(self, x):
        return nn.functional.relu(nn.functional.linear(x, self.weight, self.bias))


@dataclass(frozen=True)
class Stored:
    """A kind of model. Saved files depend on these, so add to them and do not change them."""

    layers: Callable
    quantize: Callable
    sample: Callable
    flow: str = "eager"

    def build(self):
        """An input, a new float model's output for it, and that model quantized."""
        model, x = randomize_norms(self.layers()).eval().requires_grad_(False), self.sample()
        return x, model(x), self.quantize(model, x)


def _rows():
    return torch.randn(8, 4)


def _images():
    return torch.randn(2, 2, 4, 4)


def _bags():
    return torch.randint(6, (3, 2))


def _conv_block():
    return nn.Sequential(nn.Conv2d(2, 4, 3, stride=2, padding=1), nn.BatchNorm2d(4), nn.ReLU())


MODELS = {
    "linear_norm": Stored(
        lambda: nn.Sequential(nn.Linear(4, 6), nn.Hardswish(), nn.LayerNorm(6)), _eager, _rows
    ),
    "conv": Stored(lambda: nn.Conv2d(2, 4, 2, padding=1, dilation=2, groups=2), _eager, _images),
    "batch_norm": Stored(lambda: nn.BatchNorm2d(2), _eager, _images),
    "fx_conv_bn_relu": Stored(_conv_block, _fx("convert_fx"), _images, "fx"),
    "fx_linear_relu": Stored(lambda: FunctionalLinearReLU(4, 6), _fx("convert_fx"), _rows, "fx"),
    "fx_reference": Stored(_conv_block, _fx("convert_to_reference_fx"), _images, "fx"),
    "dynamic_linear": Stored(lambda: nn.Linear(4, 6), _weights(tq.per_channel_dynamic_qconfig), _rows),
    "dynamic_lstm": Stored(
        lambda: nn.LSTM(4, 3), _weights(tq.default_dynamic_qconfig), lambda: torch.randn(3, 2, 4)
    ),
    "embedding": Stored(lambda: nn.Embedding(6, 4), _weights(tq.float_qparams_weight_only_qconfig), _bags),
    "embedding_bag_4bit": Stored(
        lambda: nn.EmbeddingBag(6, 4, mode="sum"), _weights(tq.float_qparams_weight_only_qconfig_4bit), _bags
    ),
}

DEFECTS = {
    ("conv", "pickle"): conv_pickle,
    ("conv", "package"): conv_pickle,
    ("batch_norm", "torchscript"): scripted_batch_norm_qparams,
    ("fx_conv_bn_relu", "pickle"): conv_pickle,
    ("fx_conv_bn_relu", "package"): fx_lowered_package,
    ("fx_linear_relu", "package"): fx_lowered_package,
    ("embedding_bag_4bit", "torchscript"): embedding_bag_4bit_jit_load,
}
