"""Reading the graphs that PT2E makes."""

from qtest.catalog.models.architectures import ARCHITECTURES
from qtest.catalog.models.layers import OPERATORS
from qtest.catalog.models.topologies import TOPOLOGIES
from qtest.graph import pt2e

CASES = {case.name: case for case in (*OPERATORS, *TOPOLOGIES, *ARCHITECTURES)}
_SHORT = {"quantize_per_tensor": "Q", "dequantize_per_tensor": "D", "dequantize_per_channel": "W"}


def outline(model):
    """The operators in order, with Q and D for activations, and W for the dequantizing of a weight."""
    return " ".join(_SHORT.get(name, name) for name in pt2e.operators(model))


def calls(model, name):
    """The nodes that call the named operator."""
    nodes = [node for node in model.graph.nodes if node.op == "call_function"]
    return [node for node, found in zip(nodes, pt2e.operators(model), strict=True) if found == name]
