"""Observers that measure nothing, the factories that make observers, and the affine observer base."""

import operator
from types import SimpleNamespace

import pytest
import torch
import torch.ao.quantization as tq
from torch.ao.quantization import observer as observers

from qtest import instantiate_parametrized_tests
from qtest.catalog.defects.passes.observers import placeholder_compute_dtype
from qtest.defects import known
from qtest.suites.passes.cases import cases, drifting_batches

pytestmark = pytest.mark.flow("eager")


class BlockObserver(observers.AffineQuantizedObserverBase):
    def forward(self, x):
        self.block_size = observers.get_block_size(x.shape, self.granularity)
        self.original_dtype = x.dtype
        return x

    def calculate_qparams(self):
        return torch.tensor(0.25), torch.tensor(3)


def observed_graph(observer):
    """``-observer(x)``, and the observer's node."""
    graph = torch.fx.Graph()
    node = graph.call_module("observer", (graph.placeholder("x"),))
    graph.output(graph.call_function(operator.neg, (node,)))
    return torch.fx.GraphModule({"observer": observer}, graph), node


@instantiate_parametrized_tests
class TestObserver:
    @cases(
        "kind, dtype",
        placeholder=(tq.PlaceholderObserver, torch.float32),
        recording=(tq.RecordingObserver, torch.quint8),
        noop=(tq.NoopObserver, torch.float16),
        reuse_input=(tq.ReuseInputObserver, torch.quint8),
    )
    def test_passive_observer_has_no_qparams(self, kind, dtype):
        observer, x = kind(), torch.ones(2)
        assert observer(x) is x
        assert (observer.dtype, observer.is_dynamic) == (dtype, False)
        with pytest.raises(Exception, match=f"calculate_qparams should not be called for {kind.__name__}"):
            observer.calculate_qparams()

    def test_placeholder_carries_its_settings(self):
        settings = {"quant_min": -3, "quant_max": 9, "qscheme": torch.per_tensor_symmetric, "eps": 0.5}
        observer = tq.PlaceholderObserver(torch.qint8, "mine", is_dynamic=True, **settings)
        assert {name: getattr(observer, name) for name in settings} == settings
        assert observer.custom_op == tq.NoopObserver(custom_op_name="mine").custom_op == "mine"
        assert repr(observer) == "PlaceholderObserver(dtype=torch.qint8, is_dynamic=True)"
        with pytest.warns(UserWarning, match="use `is_dynamic` instead of `compute_dtype`"):
            default = tq.PlaceholderObserver(compute_dtype=torch.quint8)
        assert (default.qscheme, default.eps) == (torch.per_tensor_affine, 2**-23)

        def is_as_without_it():
            assert repr(default) == repr(tq.PlaceholderObserver())

        with known(placeholder_compute_dtype, instead=is_as_without_it):
            assert default.is_dynamic

    def test_recording_observer_keeps_a_copy_of_each_batch(self):
        observer = tq.RecordingObserver()
        for batch in drifting_batches(3):
            observer(batch).zero_()
        torch.testing.assert_close(observer.get_tensor_value(), drifting_batches(3))

    def test_fixed_observer(self):
        observer, x = tq.FixedQParamsObserver(0.125, 7), torch.tensor([-900.0, 900.0])
        assert observer(x) is x
        assert [value.tolist() for value in observer.calculate_qparams()] == [[0.125], [7]]
        assert (observer.quant_min, observer.quant_max, observer.dtype) == (0, 255, torch.quint8)
        with pytest.raises(NotImplementedError, match="doesn't support dynamic quantization"):
            tq.FixedQParamsObserver(0.125, 7, is_dynamic=True)

    def test_derived_observer_asks_its_sources(self):
        def product(sources):
            return sources[0].scale * sources[1].scale, torch.zeros(1)

        sources = [tq.FixedQParamsObserver(0.5, 1), tq.FixedQParamsObserver(0.25, 2)]
        observer = tq._DerivedObserverOrFakeQuantize(torch.int32, sources, product, -9, 8, ch_axis=1)
        assert (observer(7), observer.quant_min, observer.quant_max, observer.ch_axis) == (7, -9, 8, 1)
        assert observer.calculate_qparams()[0] == 0.125
        with pytest.raises(AssertionError, match="Must provide a valid ch_axis"):
            tq._DerivedObserverOrFakeQuantize(torch.int32, sources, product, qscheme=torch.per_channel_affine)

    def test_factories_chain_and_later_arguments_win(self):
        make = tq.MinMaxObserver.with_args(quant_min=0, quant_max=9).with_args(quant_max=15, eps=0.5)
        assert (make().quant_min, make().quant_max, make().eps, make(quant_max=3).quant_max) == (
            0,
            15,
            0.5,
            3,
        )
        assert make() is not make()
        assert "MinMaxObserver" in repr(make) and "quant_max=15" in repr(make)

    def test_callable_arguments_are_evaluated_for_each_observer(self):
        limits = iter([3, 5])
        make = tq.MinMaxObserver.with_callable_args(quant_max=limits.__next__).with_callable_args(
            quant_min=int
        )
        assert [make().quant_max, make(quant_max=4).quant_max, make().quant_max] == [3, 4, 5]

    @cases(
        "granularity, shape, block",
        tensor=(observers.PerTensor(), (2, 3, 8), (2, 3, 8)),
        axis=(observers.PerAxis(1), (2, 3, 8), (2, 1, 8)),
        row=(observers.PerRow(), (2, 3, 8), (1, 1, 8)),
        token=(observers.PerToken(), (2, 3, 8), (1, 1, 8)),
        group=(observers.PerGroup(4), (3, 8), (1, 4)),
    )
    def test_block_size(self, granularity, shape, block):
        assert observers.get_block_size(shape, granularity) == block

    @cases(
        "granularity, error, message",
        a_class=(observers.PerRow, AssertionError, "provide an instance of Granularity"),
        group_of_rank_3=(observers.PerGroup(4), AssertionError, "Expecting input shape dim to be 2"),
        unknown=(observers.Granularity(), ValueError, "Unsupported Granularity"),
    )
    def test_block_size_refuses(self, granularity, error, message):
        with pytest.raises(error, match=message):
            observers.get_block_size((2, 3, 8), granularity)

    @cases("dynamic", static=False, dynamic=True)
    def test_affine_observer_becomes_quantize_and_dequantize(self, dynamic, monkeypatch):
        """torch names three operators that it does not ship, so only the graph can be checked."""
        library = SimpleNamespace(choose_qparams_affine=divmod, quantize_affine=min, dequantize_affine=max)
        monkeypatch.setitem(vars(torch.ops), "pt2e_quant", library)
        observer = BlockObserver(
            observers.MappingType.SYMMETRIC,
            torch.int8,
            observers.PerRow(),
            -8,
            7,
            0.5,
            torch.half,
            torch.int32,
        )
        observer.is_dynamic = dynamic
        observer(torch.ones(3, 4, dtype=torch.float64))
        model, node = observed_graph(observer)
        observer.convert(model, node)
        x, *_, scale, zero_point, quantize, dequantize, negate, _ = model.graph.nodes
        grid = ((1, 4), scale, zero_point, torch.int8, -8, 7, "INT")
        assert (quantize.target, quantize.args) == (min, (x, *grid))
        assert (dequantize.target, dequantize.args) == (max, (quantize, *grid))
        assert (dequantize.kwargs, negate.args) == ({"output_dtype": torch.float64}, (dequantize,))
        if dynamic:
            settings = ("SYMMETRIC", (1, 4), torch.int8, -8, 7, 0.5, torch.half, torch.int32, True, "INT")
            assert (scale.args, zero_point.args, x.next.args) == ((x.next, 0), (x.next, 1), (x, *settings))
        else:
            assert (getattr(model, scale.target), getattr(model, zero_point.target)) == (0.25, 3)

    def test_affine_observer_refuses_to_convert_before_it_has_run(self):
        make = BlockObserver.with_args(mapping_type=observers.MappingType.SYMMETRIC, target_dtype=torch.int8)
        with pytest.raises(AssertionError, match="granularity is None"):
            make(granularity=None)
        observer = make(granularity=observers.PerRow())
        with pytest.raises(AssertionError, match="Expecting block_size to be populated"):
            observer.convert(*observed_graph(observer))
        observer.block_size = (1, 4)
        with pytest.raises(AssertionError, match="Expecting original_dtype to be populated"):
            observer.convert(*observed_graph(observer))
