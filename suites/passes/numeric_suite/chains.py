"""Models made of blocks in sequence, where the numeric suite should see each block as one subgraph.

What any block receives and returns can then be worked out without the numeric suite.
"""

import copy
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch.ao.ns._numeric_suite_fx import NSTracer
from torch.ao.quantization.quantize_fx import convert_fx, prepare_fx, prepare_qat_fx

from qtest import parametrize
from qtest.graph import qconfigs
from qtest.graph.cases import Net, randomize_norms
from qtest.graph.stages import calibrate, fresh
from qtest.suites.passes.engines import once_for_all_engines


def function(call, *weight):
    """A block that calls ``call(x)``, or ``call(x, weight, bias)`` if given the weight's shape."""
    if not weight:
        return Net(lambda _, x: call(x))
    return Net(
        lambda m, x: call(x, m.weight, m.bias), weight=torch.randn(weight) / 3, bias=torch.rand(weight[0])
    )


def convolutions(rank):
    conv, norm = getattr(nn, f"Conv{rank}d"), getattr(nn, f"BatchNorm{rank}d")
    call = getattr(F, f"conv{rank}d")
    ones = (1,) * rank
    return [
        nn.Sequential(conv(4, 5, 2), nn.ReLU()),
        nn.Sequential(conv(5, 6, 1), norm(6)),
        nn.Sequential(conv(6, 4, 1), norm(4), nn.ReLU()),
        conv(4, 3, 1),
        function(lambda *arguments: call(*arguments, ones, ones, ones, 1), 5, 3, *ones),
        function(lambda *arguments: F.relu(call(*arguments, ones, ones, ones, 1)), 4, 5, *ones),
    ]


def linears():
    return [
        nn.Sequential(nn.Linear(4, 6), nn.ReLU()),
        nn.Linear(6, 5),
        function(F.linear, 7, 5),
        function(lambda *arguments: F.relu(F.linear(*arguments)), 12, 7),
    ]


def unweighted():
    modules = [nn.Conv2d(4, 6, 1), nn.MaxPool2d(2, 1), nn.LeakyReLU(0.3), nn.BatchNorm2d(6), nn.Hardswish()]
    return [*modules, function(F.relu), function(torch.tanh), function(lambda x: x.sigmoid())]


def chain(blocks, rank):
    """The model, and three batches with 4 channels and ``rank`` spatial dimensions."""
    batches = [(torch.randn(3, 4, *(6, 8, 3)[:rank]) * spread,) for spread in (2, 1, 0.5)]
    return randomize_norms(nn.Sequential(*blocks)).eval(), batches


WEIGHTED = {"linear": (linears, 0)} | {
    f"conv{rank}d": (partial(convolutions, rank), rank) for rank in (1, 2, 3)
}
CHAINS = WEIGHTED | {
    "unweighted": (unweighted, 2),
    "conv2d_modules": (lambda: convolutions(2)[:4], 2),
    "unweighted_modules": (
        lambda: [nn.Conv2d(4, 6, 1), nn.MaxPool2d(2), function(F.relu), nn.BatchNorm2d(6)],
        2,
    ),
    "functional_conv2d": (lambda: [nn.Conv2d(4, 3, 1), convolutions(2)[4]], 2),
    "hardswish": (lambda: [nn.Linear(4, 6), nn.Hardswish()], 0),
    "module_and_function": (lambda: [nn.Sequential(nn.Linear(4, 3)), function(F.linear, 2, 3)], 0),
}


def each_chain(*names):
    return parametrize("name", names, name_fn=str)


def calibrated(model, batches, mapping=None):
    prepared = prepare_fx(copy.deepcopy(model), mapping or qconfigs.static_mapping(), batches[0])
    calibrate(prepared, batches)
    return prepared


def lower(prepared):
    return convert_fx(copy.deepcopy(prepared))


@once_for_all_engines
def prepared_chain(name, training=False):
    """One of `CHAINS`, its batches, and the model with calibrated observers or fake quantizers."""
    blocks, rank = CHAINS[name]
    model, batches = chain(blocks(), rank)
    if not training:
        return model, batches, calibrated(model, batches)
    prepared = prepare_qat_fx(copy.deepcopy(model).train(), qconfigs.qat_mapping(), batches[0])
    calibrate(prepared.eval(), batches)
    return model, batches, prepared


def block_values(model, inputs):
    """The float model's input, and then the output of each block."""
    with torch.no_grad():
        return [model[:end](*inputs) for end in range(len(model) + 1)]


def quantized_values(lowered, inputs):
    """The same for the lowered model, where they are exactly the quantized tensors that its nodes return."""
    interpreter = torch.fx.Interpreter(lowered, garbage_collect_values=False)
    interpreter.run(*fresh(inputs))
    return [value for value in interpreter.env.values() if getattr(value, "is_quantized", False)]


def traced(call, **layers):
    """``Net(call, **layers)`` as the numeric suite traces it, with observers as leaves."""
    model = Net(call, **layers)
    return torch.fx.GraphModule(model, NSTracer([], []).trace(model))


def last_call(model):
    return model.graph.output_node().args[0]


def column(results, kind, model_name, field="values"):
    """One field of one model's first entry, for each layer of the numeric suite's results."""
    return [layer[kind][model_name][0][field] for layer in results.values()]


def assert_same(actual, expected):
    __tracebackhide__ = True
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
