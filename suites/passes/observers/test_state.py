"""Saving the state of observers and fake-quantize modules, and going on from it."""

import copy

import pytest
import torch
import torch.ao.quantization as tq
from torch import nn

from qtest import instantiate_parametrized_tests
from qtest.catalog.defects.passes.observers import (
    observer_state_loses_eps,
    per_channel_observer_old_state,
    scripted_per_channel_observer_state,
)
from qtest.defects import known
from qtest.graph.stages import calibrate
from qtest.suites.passes.cases import cases, drifting_batches

pytestmark = pytest.mark.flow("eager")


def as_version(state, version):
    state._metadata[""]["version"] = version
    return state


def ranges(state):
    return {key: value.tolist() for key, value in state.items() if key.endswith("_val")}


@instantiate_parametrized_tests
class TestObserver:
    @cases(
        "make",
        min_max=tq.MinMaxObserver,
        moving_average=tq.MovingAverageMinMaxObserver,
        per_channel=tq.PerChannelMinMaxObserver,
        per_channel_average=tq.MovingAveragePerChannelMinMaxObserver,
        histogram=tq.HistogramObserver.with_args(bins=32),
        fake=tq.default_fake_quant,
        fake_per_channel=tq.default_per_channel_weight_fake_quant,
        fused_per_channel=tq.default_fused_per_channel_wt_fake_quant,
    )
    def test_calibration_resumes_from_a_state_dict(self, make):
        *earlier, last = drifting_batches(3, 40)
        original, resumed = nn.Sequential(make(eps=2**-10)), nn.Sequential(make())
        calibrate(original, [(batch,) for batch in earlier])
        resumed.load_state_dict(copy.deepcopy(original.state_dict()))
        torch.testing.assert_close(resumed.state_dict(), original.state_dict())
        assert torch.equal(resumed(last), original(last))
        torch.testing.assert_close(resumed[0].calculate_qparams(), original[0].calculate_qparams())

    @cases(
        "make, key",
        per_channel=(tq.PerChannelMinMaxObserver, "max_val"),
        histogram=(tq.HistogramObserver, "min_val"),
        fake=(tq.FakeQuantize, "zero_point"),
    )
    def test_a_missing_statistic_is_reported(self, make, key):
        state = make().state_dict()
        del state[key]
        assert set(make().load_state_dict(state, strict=False).missing_keys) == {key}

    @cases(
        "make", per_channel=tq.PerChannelMinMaxObserver, histogram=tq.HistogramObserver, fake=tq.FakeQuantize
    )
    def test_observer_state_may_leave_an_observer_out(self, make):
        model = nn.ModuleDict({"activation_post_process": make()})
        model.activation_post_process(torch.eye(2))
        before = copy.deepcopy(tq.get_observer_state_dict(model))
        tq.load_observer_state_dict(model, {})
        torch.testing.assert_close(model.state_dict(), before)
        assert before._metadata == model.state_dict()._metadata

    @cases("version, eps", unversioned=(None, 2**-23), first=(1, 2**-23), second=(2, 0.25))
    def test_states_from_before_eps_get_the_default(self, version, eps):
        observer = tq.MinMaxObserver(eps=0.5)
        observer.load_state_dict(as_version(tq.MinMaxObserver(eps=0.25).state_dict(), version))
        assert observer.eps == eps

    @cases("version", unversioned=None, second=2)
    def test_old_histogram_states_mark_no_data_with_empty_tensors(self, version):
        observer = tq.HistogramObserver()
        observer(torch.tensor([1.0, 2.0]))
        filled, empty = (as_version(copy.deepcopy(observer.state_dict()), version) for _ in range(2))
        empty.update(min_val=torch.empty(0), max_val=torch.empty(0))
        for state, low, high in [(empty, torch.inf, -torch.inf), (filled, 1, 2)]:
            observer.load_state_dict(state)
            assert ranges(observer.state_dict()) == {"min_val": low, "max_val": high}

    def test_old_per_channel_states_use_plural_names(self):
        observer = tq.PerChannelMinMaxObserver()
        observer(torch.zeros(2, 1))
        state = as_version(observer.state_dict(), 2)
        del state["min_val"], state["max_val"]
        state.update(min_vals=torch.tensor([-1.0, -2.0, -3.0]), max_vals=torch.tensor([4.0, 5.0, 6.0]))
        observer.load_state_dict(state)
        assert observer.min_val.shape == observer.max_val.shape == (3,)

        def keeps_its_own_ranges():
            assert observer.min_val[:2].tolist() == observer.max_val[:2].tolist() == [0, 0]

        with known(per_channel_observer_old_state, instead=keeps_its_own_ranges):
            assert ranges(observer.state_dict()) == {"min_val": [-1, -2, -3], "max_val": [4, 5, 6]}

    @cases("eps", default=2**-23, custom=2**-12)
    def test_observer_state_of_an_eager_model(self, eps):
        model = tq.QuantWrapper(nn.Linear(4, 2)).eval()
        model.qconfig = tq.QConfig(tq.PerChannelMinMaxObserver.with_args(ch_axis=1, eps=eps), None)
        calibrated, restored = tq.prepare(model), tq.prepare(model)
        calibrate(calibrated, [(batch,) for batch in drifting_batches(3, 4)])
        state = tq.get_observer_state_dict(calibrated)
        assert {key.rpartition(".")[0] for key in state} == {
            "quant.activation_post_process",
            "module.activation_post_process",
        }
        tq.load_observer_state_dict(restored, copy.deepcopy(state))
        assert ranges(restored.state_dict()) == ranges(calibrated.state_dict())

        def assert_eps(expected):
            assert restored.quant.activation_post_process.eps == expected, "eps changed"

        with known(observer_state_loses_eps, when=eps != 2**-23, instead=lambda: assert_eps(2**-23)):
            assert_eps(eps)

    @pytest.mark.flow("script")
    @cases("per_channel", per_tensor=False, per_channel=True)
    def test_observer_state_of_a_scripted_model(self, per_channel):
        scripted = torch.jit.script(nn.Sequential(nn.Conv1d(3, 2, 1)).eval())
        qconfig = tq.default_per_channel_qconfig if per_channel else tq.default_qconfig
        calibrated, restored = (tq.prepare_jit(scripted, {"": qconfig}) for _ in range(2))
        calibrate(calibrated, [(batch,) for batch in drifting_batches(1, 3, 4)])
        state = tq.get_observer_state_dict(calibrated)
        assert set(calibrated.state_dict()) - set(state) == {"0.weight", "0.bias"}
        with known(scripted_per_channel_observer_state, when=per_channel):
            tq.load_observer_state_dict(restored, state)
        assert ranges(restored.state_dict()) == ranges(calibrated.state_dict())

    def test_observer_state_refuses_what_an_observer_reports_as_wrong(self, monkeypatch):
        model = nn.ModuleDict({"activation_post_process": tq.MinMaxObserver()})
        for place, problem in [(4, "Missing"), (5, "Unexpected")]:

            def report(*arguments, place=place):
                arguments[place].extend(["weight", "activation_post_process.bins"])

            monkeypatch.setattr(model.activation_post_process, "_load_from_state_dict", report)
            with pytest.raises(Exception, match=f"{problem} keys for observer activation_post_process.bins"):
                tq.load_observer_state_dict(model, {})
