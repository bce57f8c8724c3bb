"""Spares the suites work that torch repeats in every pass, and that no result depends on."""

import copy
import traceback
from collections import OrderedDict, defaultdict
from functools import cache
from importlib import import_module
from itertools import chain
from types import SimpleNamespace

from qtest.graph.availability import why_missing

_AO = "torch.ao.quantization"


def put_engines_side_by_side(items):
    """Engines can share a model's stages only while those are kept. Other tests stay in their places."""
    places = [place for place, item in enumerate(items) if item.get_closest_marker("shares_stages")]
    by_case = defaultdict(list)
    for place in places:
        by_case[items[place].nodeid.rpartition("_")[0]].append(items[place])
    for place, item in zip(places, chain.from_iterable(by_case.values()), strict=True):
        items[place] = item


def take_shortcuts(monkeypatch):
    _copy_empty_tables_directly(monkeypatch)
    monkeypatch.setattr("torch.testing._comparison._HAS_DTENSOR", False, raising=False)  # A slow import.
    if not why_missing("fx"):
        _compile_each_source_once(monkeypatch)
        _record_no_stacks(monkeypatch)
        _build_native_backend_once(monkeypatch)


def _copy_empty_tables_directly(monkeypatch):
    """Each module has a dozen tables of hooks, nearly always empty, which deepcopy is slow to rebuild."""

    def copy_table(table, memo):
        if table or vars(table):
            return copy._reconstruct(table, memo, *table.__reduce__())
        return OrderedDict()

    monkeypatch.setitem(copy._deepcopy_dispatch, OrderedDict, copy_table)


def _compile_each_source_once(monkeypatch):
    """Each copy of a graph, and each pass that leaves it as it is, compiles the same code again."""
    codes = {}

    def compile_once(source, *arguments, **options):
        if source not in codes:
            codes[source] = compile(source, *arguments, **options)
        return codes[source]

    monkeypatch.setattr("torch.fx.graph_module.compile", compile_once, raising=False)


def _record_no_stacks(monkeypatch):
    """FX notes the Python stack on each node, which is deep under pytest, and imports its compiler for it."""
    nothing = SimpleNamespace(summary=traceback.StackSummary)
    monkeypatch.setattr("torch.fx.proxy.CapturedTraceback", SimpleNamespace(extract=lambda: nothing))


def _build_native_backend_once(monkeypatch):
    """Each pass builds the default backend anew, and then a class for each of its patterns."""
    from qtest.graph.fx import native_backend

    for name in ("fx.prepare", "fx.convert", "fx.fuse"):
        monkeypatch.setattr(import_module(f"{_AO}.{name}"), "get_native_backend_config", native_backend)
    prepare = import_module(f"{_AO}.fx.prepare")
    handlers = prepare._get_pattern_to_quantize_handlers
    native_handlers = cache(handlers)
    monkeypatch.setattr(
        prepare,
        "_get_pattern_to_quantize_handlers",
        lambda backend: (
            copy.copy(native_handlers(backend)) if backend is native_backend() else handlers(backend)
        ),
    )
