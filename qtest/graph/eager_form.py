"""The edits that eager mode asks of a model's author, made mechanically.

Eager mode sees modules only. Its users replace arithmetic by `FloatFunctional` and list the modules
to fuse; doing both here lets one table of models serve every flow.
"""

import copy
import operator
from collections import Counter
from typing import Any

import torch
from torch import fx, nn
from torch.ao.nn.quantized import FloatFunctional

_METHODS: dict[Any, str] = {
    operator.add: "add",
    torch.add: "add",
    operator.mul: "mul",
    torch.mul: "mul",
    torch.cat: "cat",
    torch.matmul: "matmul",
}

_FUSABLE: list[tuple[type[nn.Module], ...]] = [
    (nn.Conv1d, nn.BatchNorm1d, nn.ReLU),
    (nn.Conv2d, nn.BatchNorm2d, nn.ReLU),
    (nn.Conv3d, nn.BatchNorm3d, nn.ReLU),
    (nn.Conv1d, nn.BatchNorm1d),
    (nn.Conv2d, nn.BatchNorm2d),
    (nn.Conv3d, nn.BatchNorm3d),
    (nn.ConvTranspose1d, nn.BatchNorm1d),
    (nn.ConvTranspose2d, nn.BatchNorm2d),
    (nn.ConvTranspose3d, nn.BatchNorm3d),
    (nn.Linear, nn.BatchNorm1d),
    *(
        (first, nn.ReLU)
        for first in (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Linear, nn.BatchNorm2d, nn.BatchNorm3d)
    ),
]


def with_functionals(model: nn.Module) -> fx.GraphModule:
    """A copy of the model in which each addition, product and concatenation has its own module."""
    traced = fx.symbolic_trace(copy.deepcopy(model))
    for node in list(traced.graph.nodes):
        if node.op == "call_function" and node.target in _METHODS:
            _call_through_functional(traced, node)
    traced.recompile()
    return traced


def _call_through_functional(traced: fx.GraphModule, node: fx.Node) -> None:
    method, operands = _METHODS[node.target], node.args
    if method != "cat" and not all(isinstance(operand, fx.Node) for operand in operands):
        method += "_scalar"
        operands = operands if isinstance(operands[0], fx.Node) else operands[::-1]
    name = f"{node.name}_functional"
    traced.add_submodule(name, FloatFunctional())
    with traced.graph.inserting_before(node):
        call = traced.graph.call_method(method, (traced.graph.get_attr(name), *operands), node.kwargs)
    node.replace_all_uses_with(call)
    traced.graph.erase_node(node)


def fusable_groups(traced: fx.GraphModule) -> list[list[str]]:
    """The names to give to `fuse_modules`: chains that nothing else reads from or calls into."""
    calls = Counter(node.target for node in traced.graph.nodes if node.op == "call_module")
    groups: list[list[str]] = []
    for node in traced.graph.nodes:
        if any(node.target in group for group in groups):
            continue
        names = _private_chain(node, calls)
        kinds = tuple(type(traced.get_submodule(name)) for name in names)
        if pattern := next((pattern for pattern in _FUSABLE if kinds[: len(pattern)] == pattern), None):
            groups.append(names[: len(pattern)])
    return groups


def _private_chain(node: fx.Node, calls: Counter[Any]) -> list[str]:
    names = []
    while node.op == "call_module" and calls[node.target] == 1:
        names.append(str(node.target))
        if len(node.users) != 1:
            break
        (node,) = node.users
    return names
