"""Each quantized call is judged, and a wrong one is named where it is."""

import ctypes
import os
import signal
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq

import qtest
from benchmarks.kernel_faults.faults import Fault
from qtest.catalog.models.architectures import Recommender, Tagger, TransformerLayer, mobilenet
from qtest.graph import eager
from qtest.graph.cases import Net
from qtest.operators import Operator, Rounded
from tests.check.models import (
    has_width,
    perceptron,
    places,
    require_defect,
    residual,
    tail_one_step_up,
    through,
    wrong_kernel,
)

LINEAR = torch.ops.quantized.linear.default


@pytest.mark.parametrize(
    "name, flow",
    [("x86", "fx_static"), ("qnnpack", "eager_static"), ("onednn", "script_traced"), ("fbgemm", "fx_qat")],
)
def test_a_healthy_model_passes(engine, name, flow):
    engine(name)
    result = qtest.check(*residual(flow))
    result.assert_right()
    assert (result.backend, result.unchecked, result.notes) == (name, 0, [])
    assert result.checked >= 14
    assert 20 < result.sqnr < 50


@pytest.mark.parametrize("flow", ["fx_static", "eager_static", "script_static"])
def test_one_step_in_a_tail_is_found_in_its_layer_and_nowhere_else(flow):
    checked = perceptron(flow)
    healthy = qtest.check(*checked)
    with wrong_kernel(LINEAR, tail_one_step_up, has_width(19)):
        result = qtest.check(*checked)
    assert places(result) == [("2", None)]
    assert (result.status, result.findings[0].op) == ("fail", "quantized::linear")
    assert abs(result.sqnr - healthy.sqnr) < 3


def test_a_functional_call_is_named_by_its_module_with_or_without_the_float_model():
    quantized, batches, model = residual()
    with wrong_kernel(torch.ops.quantized.add_relu.default, tail_one_step_up, has_width(3)):
        assert places(qtest.check(quantized, batches, model)) == [("features.5.add_1", None)]
        assert places(qtest.check(quantized, batches)) == [("features.5.add_relu_1", None)]


def test_a_scripted_model_is_named_without_the_float_model():
    quantized, batches, _ = perceptron()
    with wrong_kernel(LINEAR, tail_one_step_up, has_width(8)):
        result = qtest.check(torch.jit.script(quantized), batches)
    assert (places(result), result.sqnr, result.layers) == ([("3", None)], None, [])


def test_a_fault_in_a_later_batch_is_found():
    quantized, (batch,), model = perceptron()
    with wrong_kernel(LINEAR, tail_one_step_up, lambda result: result.shape == (5, 8)):
        result = qtest.check(quantized, (each for each in [*[batch] * 9, batch[0][:5]]), model)
    assert (places(result), result.checked) == ([("3", None)], 50)
    assert result.notes == [
        "Layers are compared with the float model and ranked on the first 8 of 10 batches."
    ]


def test_the_script_fails_only_while_the_kernel_is_wrong():
    with wrong_kernel(LINEAR, tail_one_step_up, has_width(19)):
        source = Path(qtest.check(*perceptron()).findings[0].script).read_text()
        with pytest.raises(AssertionError, match="Scalars are not close"):
            exec(source, {})
    exec(source, {})
    assert "qtest" not in source


def test_a_known_defect_comes_with_its_workaround(engine):
    engine("qnnpack")
    require_defect("qnnpack_clamp_channels_last")
    result = qtest.check(*through("fx_static", mobilenet(nn.ReLU6), 2, 3, 12, 12))
    assert places(result) == [
        (name, "qnnpack_clamp_channels_last") for name in ("2", "3.expand.2", "3.depthwise.2")
    ]
    assert "contiguous" in result.findings[0].workaround
    assert result.findings[0].script is None


def test_a_known_defect_does_not_explain_another_result(engine):
    engine("qnnpack")
    checked = through("fx_static", nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU6()), 2, 3, 5, 5)
    with wrong_kernel(torch.ops.aten.hardtanh.default, tail_one_step_up):
        assert places(qtest.check(*checked)) == [("1", None)]


def test_an_overwritten_input_is_a_finding_only_if_it_is_read_again():
    def overwriting(right, arguments):
        result = right(arguments)
        arguments["X"].copy_(tail_one_step_up(arguments["X"]))
        return result

    once = through("fx_static", nn.Sequential(nn.Linear(8, 8)), 4, 8)
    again = through("fx_static", Net(lambda m, x: m.a(x) + x, a=nn.Linear(8, 8)), 4, 8)
    library = Fault("test", LINEAR, "", overwriting).install(torch.backends.quantized.engine)
    try:
        harmless, harmful = qtest.check(*once), qtest.check(*again)
    finally:
        library._destroy()
    assert harmless
    assert [(each.layer, each.kind) for each in harmful.findings] == [("a", "changes its input")]


def raising(result):
    raise RuntimeError("no such luck")


@pytest.mark.parametrize(
    "spoil, kind, message",
    [
        (lambda result: ctypes.string_at(0), "crash", "SIGSEGV"),
        (lambda result: os.kill(os.getpid(), signal.SIGABRT), "crash", "SIGABRT"),
        (raising, "raises", "RuntimeError: no such luck"),
    ],
)
def test_a_kernel_that_dies_is_a_finding_and_later_calls_are_still_judged(spoil, kind, message):
    checked = perceptron("script_traced")
    with wrong_kernel(LINEAR, lambda y: (spoil if y.shape[-1] == 19 else tail_one_step_up)(y)):
        result = qtest.check(*checked)
    assert [(each.layer, each.kind) for each in result.findings] == [("2", kind), ("3", "wrong result")]
    assert (result.findings[0].message, result.sqnr) == (message, None)


def test_a_kernel_that_hangs_is_a_finding():
    quantized, batches, _ = perceptron()

    def hang(result):
        assert signal.alarm(0), "no time limit is set"
        signal.raise_signal(signal.SIGALRM)

    with wrong_kernel(LINEAR, hang, has_width(19)):
        (finding,) = qtest.check(quantized, batches).findings
    assert (finding.layer, finding.kind, finding.message) == ("2", "crash", "hang")


def test_a_missing_kernel_is_a_finding():
    model = nn.Sequential(tq.QuantStub(), nn.SiLU(), tq.DeQuantStub())
    model[0] = torch.ao.nn.quantized.Quantize(0.1, 128, torch.quint8)
    (finding,) = qtest.check(model, [torch.randn(3)]).findings
    assert (finding.layer, finding.op, finding.defect) == ("1", "aten::silu", None)


@pytest.fixture
def doubled():
    """A model with a kernel of the user's own."""
    library = torch.library.Library("qtest_check", "FRAGMENT")
    library.define("double(Tensor x) -> Tensor")
    library.impl("double", lambda x: torch.ops.quantized.add(x, x, 0.2, 128), "QuantizedCPU")
    yield Net(lambda m, x: torch.ops.qtest_check.double(torch.quantize_per_tensor(x, 0.1, 128, torch.quint8)))
    library._destroy()


def test_a_call_without_a_record_is_counted_and_named(doubled):
    result = qtest.check(doubled, [torch.randn(9)] * 2)
    assert (result.status.exit_code, result.checked, result.unchecked_ops) == (
        3,
        2,
        {"qtest_check::double": 2},
    )
    with pytest.raises(AssertionError, match=r"No record can judge qtest_check::double \(2 calls\)"):
        result.assert_right()


@pytest.mark.parametrize("factor, status", [(2, "pass"), (3, "fail")])
def test_a_record_of_ones_own_judges_its_kernel(doubled, factor, status):
    record = Operator(
        name="qtest_check::double",
        call="torch.ops.qtest_check.double(x)",
        sample=lambda draw: {"x": draw.quantized((4,))},
        reference=lambda x: Rounded(factor * x.real, 0.2, 128),
    )
    assert qtest.check(doubled, [torch.randn(9)], operators=[record]).status == status


def test_a_model_with_nothing_quantized_fails():
    result = qtest.check(nn.Linear(4, 4), [torch.randn(2, 4)])
    assert (bool(result), result.status.exit_code) == (False, 1)
    assert "nothing quantized ran" in repr(result)


def test_views_and_attention_are_checked():
    result = qtest.check(*through("fx_static", TransformerLayer(), 2, 5, 16))
    assert result
    assert result.checked > 20


def test_a_wrong_move_is_not_reported_again_in_the_next_layer():
    model = Net(lambda m, x: m.b(m.a(x).repeat(1, 2)), a=nn.Linear(4, 4), b=nn.Linear(8, 4))
    checked = through("eager_static", model, 9, 4)
    with wrong_kernel(torch.ops.aten.repeat.default, lambda result: result.flip(0), lambda y: y.is_quantized):
        assert places(qtest.check(*checked)) == [("repeat", None)]


def test_a_wrong_copy_is_found():
    model = Net(lambda m, x: torch.quantize_per_tensor(x, 0.1, 128, torch.quint8).repeat(2, 1).flip(1))
    assert qtest.check(model, [torch.randn(3, 9)])
    with wrong_kernel(torch.ops.aten.flip.default, tail_one_step_up):
        assert places(qtest.check(model, [torch.randn(3, 9)])) == [("flip", None)]


@pytest.mark.parametrize("name, kind", [("fbgemm", nn.LSTM), ("qnnpack", nn.GRU)])
def test_recurrent_layers_are_checked(engine, name, kind):
    engine(name)
    checked = through("eager_dynamic", Tagger(kind(4, 6, 2, batch_first=True, bidirectional=True)), 3, 5, 4)
    assert qtest.check(*checked)
    overload = getattr(torch.ops.aten, f"quantized_{kind.__name__.lower()}").input
    with wrong_kernel(overload, lambda results: (-results[0], *results[1:])):
        assert places(qtest.check(*checked)) == [("recurrent", None)]


def test_embeddings_are_checked():
    model, batches = Recommender().eval(), [(torch.randint(20, (3, 5)),)]
    quantized = eager.weight_only(model, batches).lowered
    assert qtest.check(quantized, batches, model)
    with wrong_kernel(torch.ops.quantized.embedding_byte.default, lambda rows: rows + 0.01):
        assert places(qtest.check(quantized, batches, model)) == [("latest", None)]
