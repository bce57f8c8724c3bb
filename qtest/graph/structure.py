"""An FX graph in one line, for tests that say what a pass should have made of it."""

from torch import fx

_SHORT = {"quantize_per_tensor": "q", "dequantize": "dq"}


def outline(graph_module: fx.GraphModule) -> str:
    """The graph's calls in order, apart by spaces.

    Modules go by their printed names, functions and methods by theirs, with `q` and `dq` for quantize
    and dequantize. Observers are `obs0`, `obs1` and so on, and a shared one keeps its number.
    """
    observers: dict[int, int] = {}

    def word(node: fx.Node) -> str:
        if node.op != "call_module":
            name = getattr(node.target, "__name__", str(node.target))
            return _SHORT.get(name, name)
        module = graph_module.get_submodule(str(node.target))
        if hasattr(module, "calculate_qparams"):
            return f"obs{observers.setdefault(id(module), len(observers))}"
        return str(module._get_name())

    return " ".join(word(node) for node in graph_module.graph.nodes if node.op.startswith("call"))
