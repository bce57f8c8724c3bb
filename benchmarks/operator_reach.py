"""How many of the dispatcher's quantized operators the suites call and check."""

from collections.abc import Iterable

import torch

from benchmarks.figure import Figure
from qtest.catalog.operators import all_operators
from qtest.defects import ENGINES
from qtest.operators.census import listed, reached

# PyTorch's tests are not in its wheel, so these counts of what they call are stated, not measured here.
PEER = "PyTorch's test/quantization, stated for 2.13 (called, whether checked or not)"
PEER_COUNTS = {
    ("quantized", None): 117,
    ("quantized", "qnnpack"): 53,
    ("quantized", "onednn"): 56,
    ("aten", None): 78,
}
TITLES = {"quantized": "`quantized::` overloads", "aten": "aten operators with a QuantizedCPU kernel"}


def measure() -> Iterable[Figure]:
    called: dict[str | None, set[str]] = {}
    for engine in ENGINES:
        torch.backends.quantized.engine = engine
        called[engine] = reached(all_operators())
    called[None] = set().union(*called.values())
    for (namespace, only_on), peer_count in PEER_COUNTS.items():
        names = listed(namespace)
        title = f"{TITLES[namespace]} called and checked" + (f" on {only_on}" if only_on else "")
        yield Figure(title, f"{len(called[only_on] & names)} of {len(names)}", PEER, str(peer_count))
