"""Each axis finds the kind of fault that it is there for, and blames only those samples."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from qtest.catalog.operators import all_operators
from qtest.defects import Accepts, Crashes, Mutates, Raises, isolated
from qtest.defects.isolation import Worker
from qtest.operators import UNUSUAL_LAYOUTS, Quantized, Tensor
from qtest.operators.axes import Axes
from qtest.operators.execution import execute
from qtest.operators.layouts import LAYOUTS, read_as_dense
from qtest.operators.program import program
from tests.operators.toys import GAIN, RIGHT, failed, spoiled, verdict_of


@pytest.mark.parametrize("axis", ["values", "layouts", "reuse", "mixtures", "threads"])
def test_a_right_operator_passes(axis):
    verdict = verdict_of(GAIN, axis)
    assert verdict.passed
    assert not verdict.faults


@pytest.mark.parametrize(
    ("axis", "condition", "word"),
    [
        ("values", "gain < 0", "gain=-2.0"),
        ("values", "x.dtype == torch.qint8", "dtype=qint8"),
        ("values", "x.shape[1] > 64", "shape=above_vector"),
        ("values", "x.dtype == torch.quint8 and x.q_zero_point() == 255", "highest_zero_point"),
        ("values", "x.q_scale() > 1", "huge_scale"),
        ("values", "x.numel() > 32_768", "shape=large"),
        ("threads", "torch.get_num_threads() > 1 and gain < 0 and x.numel() > 32_768", "gain=-2.0"),
        ("layouts", "x.storage_offset()", "offset x"),
        ("layouts", "x.stride(-1) == 2 and x.shape[1] == 19", "strided x"),
        ("layouts", "x.stride(1) == 1 and gain < 0", "gain=-2.0, channels_last x"),
        ("mixtures", "x.stride(1) == 1 and gain < 0 and x.dtype == torch.qint8", "mixture"),
    ],
)
def test_a_conditional_fault_fails_its_own_samples(axis, condition, word):
    names = failed(spoiled(condition), axis)
    assert names
    assert all(word in name for name in names)


def test_a_child_can_use_threads_after_its_parent_has():
    def in_parallel(_=None):
        torch.set_num_threads(2)
        return torch.ones(2**17).exp().sum().item()

    def parent():
        with Worker(in_parallel, patience=60) as child:
            return in_parallel(), *child.map([None])

    first, second = isolated(parent)
    assert first == second


def test_state_left_by_an_earlier_call_is_found():
    stale = replace(GAIN, prepare="cache = {}", call=f"scale = cache.setdefault('first', scale)\n{RIGHT}")
    assert "after a call with another scale" in failed(stale, "reuse")
    assert "after the same call" not in failed(stale, "reuse")


def test_state_left_by_a_sibling_is_found():
    operator = spoiled("cache", prepare="cache = []", siblings=["cache.append(1)"])
    assert failed(operator, "reuse") == {"after cache.append(1)"}


def test_a_changed_input_fails_unless_the_record_allows_it():
    operator = replace(GAIN, call=f"y = {RIGHT}\nx.fill_(0)\ny")
    assert {fault.failure.kind for fault in verdict_of(operator).faults} == {Mutates}
    assert not failed(replace(operator, writes=("x",)))


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("raise RuntimeError('negative')", None),
        ("pass", Accepts),
        ("misspelt", Raises),
        ("import os; os.abort()", Crashes),
    ],
)
def test_invalid_input_must_be_refused(statement, kind):
    verdict = verdict_of(spoiled("gain == 0", statement, invalid={"no gain": {"gain": 0}}), "invalid")
    assert [fault.failure.kind for fault in verdict.faults] == [kind] * bool(kind)


def test_a_crash_fails_its_sample_and_loses_no_other():
    verdict = verdict_of(spoiled("not x.numel()", "import ctypes; ctypes.string_at(0)"))
    assert {(fault.case.setting.shape, fault.failure.message) for fault in verdict.faults} == {
        ("empty", "SIGSEGV")
    }
    assert len(verdict.passed) + len(verdict.faults) == len(list(Axes(GAIN, 0).values()))


def test_without_removes_only_what_it_names():
    names = [case.name for case in Axes(replace(GAIN, without=("x:strided", "empty")), 0).layouts()]
    assert not any("strided" in name or "empty" in name for name in names)
    assert "typical, transposed x" in names


def test_samples_depend_on_the_seed_and_their_name_alone():
    def drawn(operator, seed):
        return next(case for case in Axes(operator, seed).values() if case.name == "qparams=ties")["x"].values

    assert np.array_equal(drawn(GAIN, 1), drawn(replace(GAIN, variants=()), 1))
    assert not np.array_equal(drawn(GAIN, 1), drawn(GAIN, 2))


@pytest.mark.parametrize("layout", UNUSUAL_LAYOUTS)
@pytest.mark.parametrize("kind", [Tensor, Quantized])
def test_a_layout_keeps_the_values_and_changes_the_memory(layout, kind):
    shape = (2, 3, 2, 4, 5) if layout.endswith("3d") else (2, 3, 4, 5)
    x = kind(np.arange(np.prod(shape)).reshape(shape), layout=layout)
    call = "x, x.is_contiguous() and not x.storage_offset(), x.as_strided([x.numel()], [1])"
    case = replace(Axes(GAIN, 0).typical, arguments={"x": x})
    seen, is_plain, memory = execute(program(replace(GAIN, call=call), case)).result
    assert LAYOUTS[layout].fits(x)
    assert np.array_equal(seen.values, x.values)
    assert not is_plain
    if "channels" not in layout:
        assert np.array_equal(memory.values, read_as_dense(x).values.ravel())


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"call": "y = x"}, "must end in an expression"),
        ({"dtypes": ()}, "nothing would run"),
        ({"without": ("emtpy",)}, "'emtpy'"),
        ({"variants": [{"gian": 1}]}, "'gian'"),
        ({"backends": ("qnpack",)}, "'qnpack'"),
    ],
)
def test_a_bad_record_is_refused_by_name(fields, words):
    with pytest.raises(ValueError, match=f"toy::gain.*{words}"):
        replace(GAIN, **fields)


def test_the_shipped_records_have_distinct_names():
    labels = [operator.label for operator in all_operators()]
    assert len(labels) == len(set(labels))
