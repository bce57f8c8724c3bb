"""The helpers of ``torch.ao.quantization.utils`` that are not about qconfigs, and the stubs."""

from types import SimpleNamespace

import pytest
import torch
import torch.ao.quantization as tq
from torch import nn
from torch.ao.quantization import utils
from torch.nn.utils.parametrize import register_parametrization

from qtest import instantiate_parametrized_tests
from qtest.catalog.defects.passes.observers import example_inputs_optional_arguments
from qtest.defects import known
from qtest.graph.cases import Net
from qtest.suites.passes.cases import cases

pytestmark = pytest.mark.flow("eager")


class Affine(nn.Module):
    def forward(self, x, shift=1, scale=2):
        return (x + shift) * scale


@instantiate_parametrized_tests
class TestUtils:
    @cases(
        "positional, keywords",
        defaults=((), {}),
        one_positional=((3,), {}),
        positional_and_keyword=((3,), {"scale": 7}),
        keyword=((), {"scale": 7}),
        all_positional=((3, 7), {}),
    )
    def test_example_inputs_repeat_the_call_of_each_submodule(self, positional, keywords):
        model = Net(
            lambda m, x: m.block[0](nn.Identity()(x + 1), *positional, **keywords),
            block=nn.Sequential(Affine()),
        )
        examples = utils.get_fqn_to_example_inputs(model, (4,))
        assert (list(examples), examples[""], examples["block.0"][0]) == (["", "block.0"], (4,), 5)

        def skips_as_many_as_were_left_out():
            optional = [1, keywords.get("scale", 2)]
            assert examples["block.0"] == (5, *positional, *optional[2 - len(positional) :])

        with known(
            example_inputs_optional_arguments,
            when=len(positional) != 1,
            instead=skips_as_many_as_were_left_out,
        ):
            assert Affine()(*examples["block.0"]) == model(4), "the recorded inputs give another result"

    def test_example_inputs_restore_module_calls_after_an_error(self):
        before = nn.Module.__call__
        with pytest.raises(ZeroDivisionError):
            utils.get_fqn_to_example_inputs(Net(lambda m, x: 1 / x), (0,))
        assert nn.Module.__call__ is before

    def test_keyword_normalisation(self):
        def function(x, y=1, *rest, z=2, **others): ...

        normalised = utils._normalize_kwargs(function, {"z": 5, "x": 6, "unknown": 7})
        assert list(normalised.items()) == [("y", 1), ("rest", ()), ("z", 5), ("others", {})]
        assert utils._get_num_pos_args(function) == 2

    def test_names_and_paths(self):
        model = nn.Sequential(nn.ReLU(), nn.Sequential(nn.Linear(1, 1)))
        assert utils.getattr_from_fqn(model, "1.0.bias") is model[1][0].bias
        assert [utils._get_path_of_module(model, part) for part in (model[1][0], nn.ReLU())] == ["1.0", None]
        assert [utils._parent_name(name) for name in ("a", "a.b.c")] == [("", "a"), ("a.b", "c")]

    def test_combined_dictionary_is_a_copy(self):
        defaults = {1: "a", 2: "b"}
        assert (utils.get_combined_dict(defaults, {2: "c"}), defaults) == ({1: "a", 2: "c"}, {1: "a", 2: "b"})

    def test_parametrizations_are_not_children(self):
        leaf = register_parametrization(nn.Linear(1, 1), "weight", nn.Identity())
        assert utils.has_no_children_ignoring_parametrizations(nn.ReLU())
        assert utils.has_no_children_ignoring_parametrizations(leaf)
        leaf.child = nn.ReLU()
        assert not utils.has_no_children_ignoring_parametrizations(leaf)
        assert not utils.has_no_children_ignoring_parametrizations(nn.Sequential(nn.ReLU()))

    def test_check_node_sorts_known_operators_by_how_they_are_called(self):
        model = Net(
            lambda m, x: m.unknown(m.pool(torch.sin(torch.tanh(x)).relu().cos())),
            pool=nn.AvgPool1d(2),
            unknown=nn.GELU(),
        )
        traced = torch.fx.symbolic_trace(model)
        kinds = {
            node.name: utils.check_node(node, dict(traced.named_modules())) for node in traced.graph.nodes
        }
        known = {name: kind for name, kind in kinds.items() if any(kind)}
        assert known == {
            "tanh": (True, False, False),
            "relu": (False, True, False),
            "pool": (False, False, True),
        }

    def test_underlying_dtypes(self):
        stored = dict.fromkeys([torch.quint8, torch.quint4x2, torch.quint2x4], torch.uint8)
        stored |= {torch.qint8: torch.int8, torch.qint32: torch.int32}
        plain = [torch.uint8, torch.int8, torch.uint16, torch.int16, torch.int32, torch.float8_e5m2]
        stored |= {dtype: dtype for dtype in [*plain, torch.float8_e4m3fn]}
        assert {dtype: utils.to_underlying_dtype(dtype) for dtype in stored} == stored
        with pytest.raises(AssertionError, match=r"Unsupported dtype: torch\.float32"):
            utils.to_underlying_dtype(torch.float32)

    @cases(
        "arguments, expected",
        qint32=((None, None, False, torch.qint32, False), (-(2**31), 2**31 - 1)),
        four_bits=((None, None, False, torch.quint4x2, False), (0, 15)),
        all_of_int32=((-(2**31), 2**31 - 1, True, torch.int32, False), (-(2**31), 2**31 - 1)),
        all_of_int8=((-128, 127, True, torch.int8, False), (-128, 127)),
        reduced=((-127, 127, True, torch.int8, True), (-64, 63)),
    )
    def test_integer_range(self, arguments, expected):
        assert utils.calculate_qmin_qmax(*arguments) == expected

    @cases("dtype", int8=torch.int8, int32=torch.int32)
    def test_integer_range_must_not_be_empty(self, dtype):
        assert utils.calculate_qmin_qmax(0, 0, True, dtype, False) == (0, 0)
        with pytest.raises(AssertionError, match="quantization range should be positive"):
            utils.calculate_qmin_qmax(1, 0, True, dtype, False)

    @cases(
        "make, qscheme, extra",
        per_tensor=(tq.default_weight_observer, torch.per_tensor_affine, {}),
        per_channel=(tq.default_per_channel_weight_observer, torch.per_channel_affine, {"axis": 0}),
    )
    def test_qparams_of_symmetric_observers_are_stated_as_affine(self, make, qscheme, extra):
        observer = make()
        observer(torch.tensor([[-255.0, 3.0]]))
        grid = {"scale": 2, "zero_point": 0, "quant_min": -128, "quant_max": 127, "dtype": torch.qint8}
        assert utils.get_qparam_dict(observer) == {"qscheme": qscheme, **grid, **extra}

    def test_qparams_of_other_observers(self):
        for passive in (tq.NoopObserver(), tq.PlaceholderObserver(torch.float16)):
            assert utils.get_qparam_dict(passive) == {"qscheme": None, "dtype": torch.float16}
        rows = tq.default_float_qparams_observer()
        rows(torch.eye(2))
        assert utils.get_qparam_dict(rows)["qscheme"] == torch.per_channel_affine_float_qparams
        with pytest.raises(RuntimeError, match="Unrecognized qscheme: logarithmic"):
            utils.get_qparam_dict(SimpleNamespace(qscheme="logarithmic", dtype=torch.qint8))

    def test_custom_module_class_depends_on_the_kind_of_quantization(self):
        classes = {tq.QuantType.STATIC: {nn.ReLU: nn.ELU}, tq.QuantType.DYNAMIC: {nn.ReLU: nn.GELU}}
        assert utils.get_swapped_custom_module_class(nn.ReLU(), classes, tq.default_qconfig) is nn.ELU
        assert (
            utils.get_swapped_custom_module_class(nn.ReLU(), classes, tq.default_dynamic_qconfig) is nn.GELU
        )
        with pytest.raises(AssertionError, match="did not find corresponding observed module class"):
            utils.get_swapped_custom_module_class(nn.ReLU(), classes, tq.float_qparams_weight_only_qconfig)

    def test_unique_device(self):
        device_of, meta = utils._assert_and_get_unique_device, nn.BatchNorm1d(1, affine=False, device="meta")
        assert (device_of(nn.ReLU()), device_of(meta)) == (None, torch.device("meta"))
        with pytest.warns(UserWarning, match="Both 'meta' and 'cpu' are present"):
            assert device_of(nn.Sequential(meta, nn.Linear(1, 1))) == torch.device("cpu")
        two_gpus = [SimpleNamespace(device=torch.device("cuda", index)) for index in (0, 1)]
        with pytest.raises(AssertionError, match="only works with cpu or single-device CUDA modules"):
            device_of(SimpleNamespace(parameters=lambda: two_gpus, buffers=list))

    def test_wrapper_hands_its_modules_qconfig_and_mode_to_the_stubs(self):
        module = Affine().eval()
        assert not hasattr(tq.QuantWrapper(module).quant, "qconfig")
        module.qconfig = tq.default_qconfig
        wrapper = tq.QuantWrapper(module)
        assert wrapper.quant.qconfig is wrapper.dequant.qconfig is tq.default_qconfig
        assert (wrapper(3), wrapper.training) == (8, False)

    def test_default_evaluation_feeds_inputs_without_targets(self):
        seen = []
        tq.default_eval_fn(seen.append, [(1, "a"), (2, "b")])
        assert seen == [1, 2]
