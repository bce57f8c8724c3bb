"""Spares the suites most of the tracing that PT2E does for its own patterns.

Converting one QAT model exports 96 patterns through Dynamo, of which one or two can match. Here a pattern
is exported once, without Dynamo, and only if the model calls its telling operators. The nightly tests that
are marked ``unabridged`` go the long way.
"""

from functools import cache, partial

import torch
from torch.overrides import TorchFunctionMode

from qtest.graph import pt2e

_TELLING = ("conv", "quantize_per", "zeros_like", "sqrt")
_exported = {}


def take_shortcuts(monkeypatch):
    from torchao.quantization.pt2e import convert, qat_utils, utils

    export, export_pattern = torch.export.export, utils._get_aten_graph_module_for_pattern
    replace = qat_utils.replace_pattern_with_filters

    def export_once(pattern, inputs, is_cuda=False, **keywords):
        settings = [cell.cell_contents for cell in pattern.fn.__closure__ or ()]
        key = (pattern.fn.__code__, *settings, is_cuda, *keywords)
        if key not in _exported:
            _exported[key] = export_pattern(pattern, inputs, is_cuda, **keywords)
        return _exported[key]

    def replace_if_possible(model, pattern, replacement, **options):
        if _telling_calls(pattern) <= set(pt2e.operators(model)):
            return replace(model, pattern(), replacement(), **options)
        return []

    monkeypatch.setattr(torch.export, "export", lambda *args, strict=False, **more: export(*args, **more))
    monkeypatch.setattr(utils, "_get_aten_graph_module_for_pattern", export_once)
    monkeypatch.setattr(qat_utils, "_get_aten_graph_module_for_pattern", partial(partial, export_once))
    monkeypatch.setattr(qat_utils, "replace_pattern_with_filters", replace_if_possible)
    monkeypatch.setattr(
        convert, "get_native_backend_config", partial(_once, convert.get_native_backend_config)
    )


@cache
def _once(function):
    return function()


def _telling_calls(pending_export):
    pattern, inputs, *_ = pending_export.args
    with _Calls() as calls:
        pattern(*(each.clone() for each in inputs), **pending_export.keywords)
    return {name for name in calls.names if name.startswith(_TELLING)}


class _Calls(TorchFunctionMode):
    def __init__(self):
        self.names = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.add(function.__name__)
        return function(*args, **kwargs or {})
