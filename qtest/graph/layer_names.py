"""Names the layer of a running model that makes the current call.

A module's call has the module's path, as in ``features.2``. A functional call adds its node to the path of
the module that makes it, as in ``layer1.0.add_1``.
"""

import inspect
import linecache
import re
from collections import Counter
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch import fx, nn

_NOT_LAYERS = ("Module", "Sequential", "GraphModule", "GraphModuleImpl", "QuantWrapper")


class LayerNames:
    """Reads Python's stack and not hooks, which leaves the model alone and sees `FloatFunctional.add` too."""

    def __init__(self, model: nn.Module) -> None:
        self._paths = {id(module): _tidy(path) for path, module in model.named_modules()}
        self._nodes: dict[int, dict[str, fx.Node]] = {}
        self._scripts: dict[int, _ScriptCursor] = {}
        self._functions: Counter[str] = Counter()

    def current(self, operator: str) -> str:
        """`operator` is the call's name without namespace and overload."""
        for frame in _frames():
            module = frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None
            if module is not None and (path := self._paths.get(id(module))) is not None:
                return self._name(module, path, frame, operator)
        return self._function("", operator)

    def _name(self, module: nn.Module, path: str, frame: FrameType, operator: str) -> str:
        if isinstance(module, torch.jit.ScriptModule):
            if id(module) not in self._scripts:
                self._scripts[id(module)] = _ScriptCursor(module)
            inner, is_layer = self._scripts[id(module)].advance(operator)
            return _joined(path, inner) if is_layer else self._function(_joined(path, inner), operator)
        if isinstance(module, fx.GraphModule) and (node := self._node(module, frame)):
            return _joined(path, _node_name(module, node))
        return path if path and _is_layer(module) else self._function(path, operator)

    def _node(self, module: fx.GraphModule, frame: FrameType) -> fx.Node | None:
        """Each line of a graph's code starts with the name of its node."""
        if id(module) not in self._nodes:
            self._nodes[id(module)] = {node.name: node for node in module.graph.nodes}
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno, frame.f_globals)
        return self._nodes[id(module)].get(re.split(r"\W", line.strip())[0])

    def _function(self, path: str, operator: str) -> str:
        """Numbered through the whole model, as FX numbers its nodes."""
        name = operator.strip("_")
        number = self._functions[name]
        self._functions[name] += 1
        return _joined(path, f"{name}_{number}" if number else name)


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _joined(*parts: str) -> str:
    return ".".join(filter(None, parts))


def _tidy(path: str) -> str:
    """Without the wrapper that `torch.compile` adds."""
    return _joined(*(part for part in path.split(".") if part != "_orig_mod"))


def _is_layer(module: nn.Module) -> bool:
    """One of torch's layers or a subclass of one, or a module with a weight and no children."""
    if any(_is_layer_class(kind.__module__, kind.__name__) for kind in type(module).__mro__):
        return True
    return "weight" in module._parameters and not module._modules


def _is_layer_class(package: str, name: str) -> bool:
    return package.startswith(("torch.nn.", "torch.ao.")) and name not in _NOT_LAYERS


def _node_name(module: fx.GraphModule, node: fx.Node) -> str:
    readers = [each for each in node.users if each.op != "output"]
    if readers and re.match(r"(de)?quantize|choose_qparams", node.name) and node.op != "call_module":
        return _node_name(module, readers[0])  # A pass has put it there for that layer.
    if stack := node.meta.get("nn_module_stack"):
        path, kind = list(stack.values())[-1]
        qualified = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
        package, _, name = qualified.rpartition(".")
        return str(path) if path and _is_layer_class(package, name) else _joined(path, node.name)
    # Lowering makes nodes that know no module, but it names their scales after the one that they came from.
    scales = [each.name for each in node.all_input_nodes if re.search(r"_scale_\d+$", each.name)]
    owners = [
        path
        for path, _ in module.named_modules()
        if any(scale.lstrip("_").startswith(f"{path.replace('.', '_')}_") for scale in scales)
    ]
    return _joined(max(owners, key=len, default=""), node.name)


class _ScriptCursor:
    """TorchScript has no Python frames, so its calls are followed through its graph, by their operators."""

    def __init__(self, model: Any) -> None:
        self._modules = dict(model.named_modules())
        self._calls = list(self._calls_in(model.graph, "")) if hasattr(model, "graph") else []
        self._position = 0

    def advance(self, operator: str) -> tuple[str, bool]:
        """The path of the module with the next such call, and whether that module is a layer."""
        count = len(self._calls)
        for step in range(count):  # A loop comes round to earlier calls.
            index = (self._position + step) % count
            name, path = self._calls[index]
            if name == operator:
                self._position = index + 1
                qualified = self._modules[path]._c._type().qualified_name().removeprefix("__torch__.")
                package, _, kind = qualified.rpartition(".")
                return path, bool(path) and _is_layer_class(package, kind)
        return "", False

    def _calls_in(self, block: Any, path: str) -> Iterator[tuple[str, str]]:
        for node in block.nodes():
            if node.kind() == "prim::CallMethod":
                callee = _joined(path, *_attributes(node.inputsAt(0)))
                if callee in self._modules:
                    yield from self._calls_in(
                        self._modules[callee]._c._get_method(node.s("name")).graph, callee
                    )
            elif node.kind() == "prim::CallFunction":
                function = node.inputsAt(0).type().annotation_str.removeprefix("__torch__.")
                yield re.sub(r"^_", "", function.rpartition(".")[2]), path
            elif not node.kind().startswith("prim::"):
                owner = self._owner(node) if path == "" else path
                yield node.kind().partition("::")[2], owner
            for inner in node.blocks():
                yield from self._calls_in(inner, path)

    def _owner(self, node: Any) -> str:
        """A graph that a pass has flattened still knows where some of its nodes came from."""
        scope = node.scopeName().rpartition("/")[2].removeprefix("__module").lstrip(".")
        hierarchy = _joined(*re.findall(r"(\w+)\(", node.getModuleHierarchy().partition("UNKNOWN")[0]))
        return next((path for path in (scope, hierarchy) if path and path in self._modules), "")


def _attributes(value: Any) -> list[str]:
    node = value.node()
    return [*_attributes(node.inputsAt(0)), node.s("name")] if node.kind() == "prim::GetAttr" else []
