"""How qconfigs spread through a module tree, and which modules `prepare` then observes."""

import copy
from importlib import import_module

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import intrinsic, qat
from torch.ao.nn.quantized import FloatFunctional

from qtest import instantiate_parametrized_tests
from qtest.graph.cases import Net, narrowing_batches
from qtest.graph.stages import calibrate
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.eager.parts import configured, leaves, observed_names, stubbed
from qtest.suites.passes.inputs import rows

pytestmark = pytest.mark.flow("eager")

flow = import_module("torch.ao.quantization.quantize")  # The package has a function of that name.


def marked(mark):
    """A qconfig that its observers give away, by their highest integer."""
    return tq.QConfig(tq.MinMaxObserver.with_args(quant_min=0, quant_max=mark), tq.default_weight_observer)


def nested():
    return nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.ELU()))


def marks(model):
    """For the first linear layer, the second and the ELU."""
    qconfigs = (getattr(model.get_submodule(name), "qconfig", None) for name in ("0", "1.0", "1.1"))
    return [qconfig and qconfig.activation().quant_max for qconfig in qconfigs]


@instantiate_parametrized_tests
class TestQuantizeEager:
    @cases(
        "settings, expected",
        nothing=({}, [None, None, None]),
        root=({"": 1}, [1, 1, 1]),
        type_over_parent=({"": 1, nn.Linear: 2}, [2, 2, 1]),
        name_over_type=({nn.Linear: 2, "1.0": 3}, [2, 3, None]),
        name_reaches_children=({"": 1, "1": 2}, [1, 2, 2]),
    )
    def test_qconfig_precedence(self, settings, expected):
        model = nested()
        tq.propagate_qconfig_(model, {key: marked(mark) for key, mark in settings.items()})
        assert marks(model) == expected

    def test_own_qconfig_wins_even_if_none(self):
        model = nested()
        model[0].qconfig, model[1].qconfig = marked(3), None
        tq.propagate_qconfig_(model, {"": marked(1), "0": marked(2)})
        assert marks(model) == [3, None, None]

    @cases(
        "config",
        name={"non_traceable_module_name": ["1"]},
        kind={"non_traceable_module_class": [nn.Sequential]},
    )
    def test_qconfig_stops_at_untraceable_modules(self, config):
        model = nested()
        tq.propagate_qconfig_(model, {"": marked(1)}, config)
        assert marks(model) == [1, None, None]

    @cases(
        "options, expected",
        default=({}, ["0", "1.0", "1.1"]),
        allow_list=({"allow_list": {nn.ELU}}, ["1.1"]),
        whole_container=({"observer_non_leaf_module_list": [nn.Sequential]}, ["0", "1"]),
    )
    def test_observed_modules(self, options, expected):
        assert observed_names(tq.prepare(configured(nested()).eval(), **options)) == expected

    def test_modules_that_keep_their_input_grid_are_not_observed(self):
        fused = intrinsic.LinearReLU(nn.Linear(4, 4), nn.ReLU())
        layers = nn.Sequential(nn.Dropout(), nn.ReLU(), nn.MaxPool1d(2), nn.Sigmoid(), fused, nn.Linear(4, 4))
        layers[5].qconfig = None
        assert observed_names(tq.prepare(stubbed(layers).eval())) == ["quant", "module.4"]

    def test_bounded_module_gets_a_fixed_grid_in_training(self):
        prepared = tq.prepare_qat(configured(nn.Sequential(nn.Sigmoid(), nn.Tanh()), tq.default_qat_qconfig))
        grids = [tuple(map(float, layer.activation_post_process.calculate_qparams())) for layer in prepared]
        assert grids == [(1 / 256, 0), (1 / 128, 128)]

    def test_observers_measure_outputs_over_all_batches(self):
        model = Net(
            lambda m, x: m.sum.add(m.linear(x), x), linear=nn.Linear(4, 4), sum=FloatFunctional()
        ).eval()
        prepared, batches, found = tq.prepare(stubbed(model, marked(255))), narrowing_batches(16, 4), {}
        calibrate(prepared, batches)
        flow._get_observer_dict(prepared, found)
        for name, part in {"quant": torch.clone, "module.linear": model.linear, "module.sum": model}.items():
            observer = found[f"{name}.activation_post_process"]
            by_hand.assert_on_grid(*observer.calculate_qparams(), *(part(x) for (x,) in batches))

    def test_observer_runs_before_the_users_hooks(self):
        linear, x = nn.Linear(4, 4), rows()
        plain = linear(x)
        linear.register_forward_hook(lambda module, inputs, output: output * 100)
        prepared = tq.prepare(configured(nn.Sequential(linear), marked(255)).eval())
        torch.testing.assert_close(prepared(x), plain * 100)
        by_hand.assert_on_grid(*prepared[0].activation_post_process.calculate_qparams(), plain)

    def test_prepare_copies_unless_in_place(self):
        model = configured(nested()).eval()
        assert tq.prepare(model) is not model and not observed_names(model)
        assert tq.prepare(model, inplace=True) is model and observed_names(model)

    def test_prepare_warns_without_a_qconfig(self):
        with pytest.warns(UserWarning, match="None of the submodule got qconfig applied"):
            assert not observed_names(tq.prepare(nested()))

    def test_prepare_qat_needs_training_mode(self):
        with pytest.raises(AssertionError, match="only works on models in training mode"):
            tq.prepare_qat(configured(nested()).eval())

    def test_add_quant_dequant_wraps_each_configured_leaf(self):
        model = configured(nested())
        model[0].qconfig, model[1][0].qconfig = None, marked(1)
        wrapped = tq.add_quant_dequant(copy.deepcopy(model))
        assert leaves(wrapped) == "Linear QuantStub DeQuantStub Linear ELU"
        assert wrapped[1][0].quant.qconfig.activation().quant_max == 1

    def test_prepare_is_silent_if_any_module_has_a_qconfig(self, recwarn):
        model = nested()
        configured(model[0], marked(1))
        assert observed_names(tq.prepare(model)) == ["0"]
        assert not any("qconfig" in str(warning.message) for warning in recwarn)

    def test_qconfig_is_checked_as_it_spreads(self):
        with pytest.raises(AssertionError, match="Per channel weight observer is not supported"):
            tq.propagate_qconfig_(
                nn.Sequential(nn.ConvTranspose1d(1, 1, 1)), {"": tq.default_per_channel_qconfig}
            )

    def test_observer_without_memory_sees_the_input_before_the_users_hooks(self):
        linear, x = nn.Linear(4, 4), rows()
        linear.register_forward_pre_hook(lambda module, inputs: inputs[0] * 100)
        qconfig = marked(255)._replace(
            activation=tq.MovingAverageMinMaxObserver.with_args(averaging_constant=1)
        )
        prepared = tq.prepare(configured(nn.Sequential(linear), qconfig))
        prepared(x)
        by_hand.assert_on_grid(*prepared[0].activation_post_process.calculate_qparams(), x)
        torch.testing.assert_close(tq.convert(prepared, mapping={})(x), linear(x))

    def test_users_training_module_is_observed_despite_its_child(self):
        model = configured(nn.Sequential(qat.Linear(4, 4, qconfig=tq.default_qat_qconfig)), marked(1))
        assert "0" in observed_names(tq.prepare(model, allow_list={qat.Linear}))
        assert "0" not in observed_names(tq.prepare(model, allow_list={nn.ELU}))

    def test_devices_of_a_model_leave_out_meta(self):
        for on_cpu in (nn.Linear(1, 1), nn.BatchNorm1d(1, affine=False)):
            model = nn.Sequential(nn.BatchNorm1d(1, device="meta"), on_cpu)
            assert flow._get_unique_devices_(model) == {torch.device("cpu")}

    @cases(
        "step",
        observers=lambda model: tq.prepare(model)[0].activation_post_process,
        new_modules=lambda model: tq.convert(model, {nn.Linear: qat.Linear})[0].weight_fake_quant,
    )
    def test_what_is_added_goes_to_the_models_only_device(self, step, monkeypatch):
        """The model is said to be on the meta device, the only other one that every machine has."""
        model = nn.Sequential(configured(nn.Linear(1, 1), tq.default_qat_qconfig))
        monkeypatch.setattr(flow, "_get_unique_devices_", lambda _: {torch.device("meta")})
        assert {buffer.device.type for buffer in step(model).buffers()} == {"meta"}
        monkeypatch.setattr(flow, "_get_unique_devices_", lambda _: {torch.device("cuda", n) for n in (0, 1)})
        with pytest.raises(AssertionError, match="only works with cpu or single-device CUDA"):
            step(model)
