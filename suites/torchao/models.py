"""Small models for the tests of torchao's workflows, and how to read what became of them."""

import copy

from torch import nn


def nested():
    """Linear layers at two depths, named ``first``, ``block.0`` and ``block.2``, beside an embedding."""
    model = nn.Sequential()
    model.table = nn.Embedding(8, 32, padding_idx=0)
    model.first = nn.Linear(32, 32)
    model.block = nn.Sequential(nn.Linear(32, 64, bias=False), nn.ReLU(), nn.Linear(64, 16))
    return model


def quantized(ao, model, config, **options):
    result = copy.deepcopy(model)
    ao.quantize_(result, config, **options)
    return result


def subclasses(model):
    """The class of each parameter that is no plain tensor, by name."""
    parameters = model.named_parameters(remove_duplicate=False)
    return {name: type(value).__name__ for name, value in parameters if type(value) is not nn.Parameter}


def kinds(model, *names):
    return [type(model.get_submodule(name)).__name__ for name in names]
