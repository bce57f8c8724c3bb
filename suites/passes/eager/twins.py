"""The modules of `torch.ao.nn` that stand in for float ones, and how to build both in unusual ways."""

import inspect
import re

import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import intrinsic, qat, quantizable, quantized

from qtest import parametrize
from qtest.graph.cases import randomize_norms
from qtest.suites.passes.eager.parts import observed

PACKAGES = {
    "qat": qat,
    "dynamic_qat": qat.dynamic,
    "fused_qat": intrinsic.qat,
    "quantizable": quantizable,
    "quantized": quantized,
    "dynamic": quantized.dynamic,
    "reference": quantized.reference,
    "fused_quantized": intrinsic.quantized,
    "fused_dynamic": intrinsic.quantized.dynamic,
}


SETTINGS = {
    "in_channels": 4,
    "out_channels": 6,
    "kernel_size": 3,
    "stride": 4,
    "padding": 2,
    "dilation": 5,
    "groups": 2,
    "output_padding": 1,
    "in_features": 4,
    "out_features": 6,
    "num_features": 6,
    "num_groups": 2,
    "num_channels": 6,
    "normalized_shape": 6,
    "affine": True,
    "eps": 0.3,
    "momentum": 0.4,
    "inplace": True,
    "alpha": 2.5,
    "negative_slope": 0.3,
    "dim": 1,
    "p": 0.7,
    "input_size": 4,
    "hidden_size": 6,
    "num_layers": 2,
    "batch_first": True,
    "bidirectional": True,
    "dropout": 0.5,
    "nonlinearity": "relu",
    "num_parameters": 6,
    "embed_dim": 8,
    "num_heads": 2,
    "kdim": 5,
    "vdim": 7,
    "add_zero_attn": True,
    "num_embeddings": 9,
    "embedding_dim": 4,
    "padding_idx": 2,
    "max_norm": 1.5,
    "norm_type": 1.0,
    "scale_grad_by_freq": True,
    "sparse": True,
    "include_last_offset": True,
}
"""No value is a default, and no two of one module are equal, so that one cannot pass for another."""


def float_parts(name):
    """ConvBnReLU2d has the parameters of Conv2d and of BatchNorm2d."""
    if hasattr(nn, name):
        return [getattr(nn, name)]
    rank = re.search(r"\dd|$", name).group()
    parts = {"^Conv": f"Conv{rank}", "^Linear": "Linear", "B[nN]": f"BatchNorm{rank}"}
    return [getattr(nn, part) for pattern, part in parts.items() if re.search(pattern, name)]


TWINS = {
    f"{label}_{name}": kind
    for label, package in PACKAGES.items()
    for name, kind in inspect.getmembers(package, inspect.isclass)
    if float_parts(name)
}


def each_twin(pattern, but="^$"):
    """Gives the test the `name` of each twin that matches the one pattern and not the other."""
    names = [name for name in TWINS if re.search(pattern, name) and not re.search(but, name)]
    return parametrize("name", names, name_fn=str)


def constructor_parameters(kind):
    """It looks through `*args` to a base class."""
    constructors = (inspect.signature(base.__init__).parameters for base in kind.__mro__)
    return next((each for each in constructors if "args" not in each or len(each) > 3), {})


def build(kind, **more):
    """The module with every one of the settings, and of `more`, that it takes."""
    known = SETTINGS | {"input_dim": 4, "hidden_dim": 6, "bias_": more.get("bias", True)} | more
    if kind.__name__ == "EmbeddingBag":
        known["mode"] = "max"
    return kind(**{name: known[name] for name in constructor_parameters(kind) if name in known})


def qconfig_for(name):
    if "qat" in name:
        usual = tq.default_dynamic_qat_qconfig if "dynamic" in name else tq.default_qat_qconfig
        return tq.default_embedding_qat_qconfig if "Embedding" in name else usual
    if "PReLU" in name:
        return tq.default_quint8_weight_qconfig
    return tq.float_qparams_weight_only_qconfig if "Embedding" in name else tq.default_qconfig


def float_source(name, **more):
    """The float module, fused if need be, from which the twin is converted."""
    kind = TWINS[name].__name__
    first, *norms = float_parts(kind)
    layers = [build(first, **more), *map(build, norms)]
    if not hasattr(nn, kind):
        makers = {
            "Add": lambda: torch.add,
            "LeakyReLU": lambda: build(nn.LeakyReLU),
            "ReLU": nn.ReLU,
            "Tanh": nn.Tanh,
        }
        layers = [
            getattr(intrinsic, kind)(
                *layers, *(makers[word]() for word in re.findall("|".join(makers), kind))
            )
        ]
    return observed(randomize_norms(layers[0]), qconfig_for(name))


def root_of(module):
    return module[0] if isinstance(module, nn.Sequential) and not hasattr(module, "weight") else module
