"""Questions about the calls of a traced float model, and edits of them. Known defects are stated in these."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from qtest.graph.stages import Inputs, fresh

Trigger = Callable[[fx.Node], object]
Edit = Callable[[fx.Node], None]

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
CONV_FUNCTIONS = (F.conv1d, F.conv2d, F.conv3d)
TRANSPOSED_FUNCTIONS = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)
WEIGHTED = (nn.Linear, F.linear, *CONVOLUTIONS, *TRANSPOSED, *CONV_FUNCTIONS, *TRANSPOSED_FUNCTIONS)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
SIGMOIDS = (nn.Sigmoid, torch.sigmoid, "sigmoid", nn.Hardsigmoid, F.hardsigmoid, nn.Softmax)
TANHS = (nn.Tanh, torch.tanh, "tanh")
RELUS = (nn.ReLU, F.relu, torch.relu, "relu")


def trace(model: nn.Module, inputs: Inputs) -> fx.GraphModule:
    """A graph of the model that shares its layers, and whose nodes know their shapes and memory."""
    traced = fx.symbolic_trace(model)
    interpreter = fx.Interpreter(traced, garbage_collect_values=False)
    with torch.no_grad():
        interpreter.run(*fresh(inputs))
    for node, value in interpreter.env.items():
        if isinstance(value, torch.Tensor):
            memory = value.untyped_storage().data_ptr()
            node.meta |= {"shape": value.shape, "strides": value.stride(), "memory": memory}
    return traced


def edited(model: fx.GraphModule, when: Trigger, edit: Edit) -> fx.GraphModule:
    """A copy of the model with the edit made at each node that meets the condition by then."""
    result = copy.deepcopy(model)
    for node in list(result.graph.nodes):
        if when(node):
            edit(node)
    result.recompile()
    return result


def owner(node: fx.Node) -> fx.GraphModule:
    model = node.graph.owning_module
    assert model is not None
    return model


def module_of(node: fx.Node) -> Any:
    """The module that the node calls, or None."""
    return owner(node).get_submodule(str(node.target)) if node.op == "call_module" else None


def calls(node: object, *targets: Any) -> bool:
    """Whether this is a node that calls one of these module classes, functions or methods."""
    if not isinstance(node, fx.Node) or not node.op.startswith("call"):
        return False
    return (type(module_of(node)) if node.op == "call_module" else node.target) in targets


def operand(node: fx.Node) -> fx.Node:
    return node.all_input_nodes[0]


def shape(node: fx.Node) -> tuple[int, ...]:
    """Of the node's result. It is empty for a node that an edit has added."""
    return tuple(node.meta.get("shape") or ())


def share_memory(first: fx.Node, second: fx.Node) -> bool:
    return bool(first.meta.get("memory")) and first.meta["memory"] == second.meta.get("memory")


def is_in_place(node: fx.Node) -> bool:
    if node.op == "call_method":
        return str(node.target).endswith("_")
    return bool(node.kwargs.get("inplace") or getattr(module_of(node), "inplace", False))


def sole_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def other_calls(node: fx.Node) -> list[fx.Node]:
    """The other nodes that call this node's module."""
    module = module_of(node)
    return [n for n in node.graph.nodes if module is not None and n is not node and module_of(n) is module]


def next_weighted(node: fx.Node) -> set[fx.Node]:
    """The first convolution or linear layer on each path from the node."""
    found = [{user} if calls(user, *WEIGHTED) else next_weighted(user) for user in node.users]
    return set().union(*found)


def weighted_places(nodes: Iterable[fx.Node]) -> frozenset[int]:
    """Where each node stands among its graph's convolutions and linear layers."""
    return frozenset([n for n in node.graph.nodes if calls(n, *WEIGHTED)].index(node) for node in nodes)


def add_after(node: fx.Node, target: Any, *arguments: Any) -> fx.Node:
    """Send the node's result through a module, function or method on the way to all its users."""
    with node.graph.inserting_after(node):
        added = _call(node, target, node, *arguments)
    node.replace_all_uses_with(added, delete_user_cb=lambda user: user is not added)
    return added


def add_before(node: fx.Node, target: Any, *arguments: Any, on: fx.Node | None = None) -> None:
    """Send one input of the node, by default its first, through a module, function or method."""
    source = on or operand(node)
    with node.graph.inserting_before(node):
        node.replace_input_with(source, _call(node, target, source, *arguments))


def set_module(node: fx.Node, module: nn.Module) -> None:
    """Have this node, and no other, call the module."""
    node.target = _adopt(node, module)


def give_own_module(node: fx.Node) -> None:
    set_module(node, copy.deepcopy(module_of(node)))


def _call(near: fx.Node, target: Any, *arguments: Any) -> fx.Node:
    if isinstance(target, nn.Module):
        return near.graph.call_module(_adopt(near, target), arguments)
    if isinstance(target, str):
        return near.graph.call_method(target, arguments)
    return near.graph.call_function(target, arguments)


def _adopt(near: fx.Node, module: nn.Module) -> str:
    model = owner(near)
    name = f"{near.name}_added_{len(model._modules)}"
    model.add_module(name, module.eval())
    return name
