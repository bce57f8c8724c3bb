"""How many of the dispatcher's quantized operators the suites call and check."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

import torch

from benchmarks.figure import Figure
from qtest.catalog.operators import all_operators
from qtest.defects import ENGINES, isolated
from qtest.operators.census import Checked, best_cases, listed, reached
from qtest.operators.execution import execute
from qtest.operators.program import program

# PyTorch's tests are not in its wheel, so these counts of what they call are stated, not measured here.
PEER = "PyTorch's test/quantization, stated for 2.13 (called, whether checked or not)"
PEER_COUNTS = {
    ("quantized", None): 117,
    ("quantized", "qnnpack"): 53,
    ("quantized", "onednn"): 56,
    ("aten", None): 78,
}
TITLES = {"quantized": "`quantized::` overloads", "aten": "aten operators with a QuantizedCPU kernel"}


def kernels_entered() -> set[str]:
    """The aten operators whose QuantizedCPU kernel itself runs, within a record's call and not around it."""
    entered: set[str] = set()
    in_calls: set[str] = set()

    def counting(name: str, kernel: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
        entered.add(name)
        return kernel.call_boxed(keys, *args, **kwargs)

    @contextmanager
    def one_call() -> Iterator[None]:
        entered.clear()
        try:
            yield
        finally:
            in_calls.update(entered)

    cases = list(best_cases(operator for operator in all_operators() if operator.name.startswith("aten::")))
    library = torch.library.Library("aten", "IMPL")
    for name in listed("aten"):
        counter = partial(counting, name, torch.library.get_kernel(name, "QuantizedCPU"))
        library.impl(name, counter, "QuantizedCPU", with_keyset=True, allow_override=True)
    for operator, case, _ in cases:
        execute(program(operator, case), around=one_call())
    return in_calls


def measure() -> Iterable[Figure]:
    checked: dict[str | None, dict[str, Checked]] = {}
    for engine in ENGINES:
        torch.backends.quantized.engine = engine
        checked[engine] = reached(all_operators())
    on_any = chain.from_iterable(each.items() for each in checked.values())
    checked[None] = dict(sorted(on_any, key=lambda item: item[1]))  # The best one comes last, and stays.
    for (namespace, only_on), peer_count in PEER_COUNTS.items():
        names = listed(namespace)
        counts = Counter(checked[only_on].get(name) for name in names)
        figure = (
            f"{counts[Checked.RESULT]} of {len(names)}; also {counts[Checked.PREDICTION]} with only a "
            f"predicted wrong result and {counts[Checked.REFUSAL]} with only a refusal"
        )
        title = f"{TITLES[namespace]} that give a right result" + (f" on {only_on}" if only_on else "")
        yield Figure(title, figure, PEER, str(peer_count))
    entered = f"{len(isolated(kernels_entered))} of {len(listed('aten'))}"
    yield Figure(f"{TITLES['aten']} where that kernel is seen to run", entered, "", "")
