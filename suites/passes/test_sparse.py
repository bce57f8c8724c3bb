"""Block-sparse quantized linear modules. FBGEMM has the static kernel, and QNNPACK the dynamic one."""

import io
from types import SimpleNamespace

import pytest
import torch
import torch.ao.quantization as tq
from torch import nn
from torch.ao.nn.sparse import quantized as sparse
from torch.ao.nn.sparse.quantized.utils import LinearBlockSparsePattern

from qtest import instantiate_backend_tests
from qtest.catalog.defects.passes.sparse import sparse_dynamic_linear_state_dict, sparse_linear_state_dict
from qtest.defects import known, unsupported
from qtest.suites.passes.cases import cases

pytestmark = pytest.mark.flow("eager")

each_kind = cases("kind", static=sparse.Linear, dynamic=sparse.dynamic.Linear)
each_qconfig = cases("qconfig", per_tensor=tq.default_qconfig, per_channel=tq.default_per_channel_qconfig)


def require(backend, *engines):
    if backend.engine not in engines:
        unsupported(f"{backend.engine} has no such sparse kernel")


def pruned_linear(qconfig=tq.default_qconfig, block=(1, 4), **attributes):
    """Every row has a weight of 1.275, and the rest lie on the grid of 0.01 that this gives."""
    linear = nn.Linear(12, 16).requires_grad_(False)
    blocks = torch.rand(16 // block[0], 12 // block[1]) < 0.5
    linear.weight.copy_(torch.randint(-99, 99, (16, 12)) * blocks.float().kron(torch.ones(block)) / 100)
    linear.weight[:, 0] = 1.275
    linear.qconfig, linear.sparse_params = qconfig, {"sparse_block_shape": block}
    linear.activation_post_process = tq.FixedQParamsObserver(scale=0.125, zero_point=120)
    vars(linear).update(attributes)
    return linear


def exact_result(linear, x):
    return x @ linear.weight.clamp(max=1.27).T + linear.bias


@instantiate_backend_tests
class TestQuantizedSparseLayers:
    @each_qconfig
    def test_static(self, backend, qconfig):
        require(backend, "fbgemm")
        linear, x = (
            pruned_linear(qconfig),
            torch.quantize_per_tensor(torch.rand(5, 12), 0.02, 9, torch.quint8),
        )
        output = sparse.Linear.from_float(linear)(x)
        assert (output.q_scale(), output.q_zero_point()) == (0.125, 120)
        torch.testing.assert_close(
            output.dequantize(), exact_result(linear, x.dequantize()), atol=0.063, rtol=0
        )

    @each_qconfig
    def test_dynamic(self, backend, qconfig):
        require(backend, "qnnpack")
        linear, x = pruned_linear(qconfig), torch.randint(-55, 200, (5, 12)) / 100
        x[0, :2] = torch.tensor([-0.55, 2])  # The input now lies on the grid that the kernel will choose.
        layer = sparse.dynamic.Linear.from_float(linear)
        torch.testing.assert_close(layer(x), exact_result(linear, x), atol=1e-4, rtol=0)

    def test_block_pattern_applies_inside_its_context(self, backend):
        require(backend, "qnnpack")
        with LinearBlockSparsePattern(8, 1):
            layer = sparse.dynamic.Linear.from_float(pruned_linear(block=(8, 1)))
        assert (layer._weight_bias()[2:], LinearBlockSparsePattern.block_size()) == ((8, 1), (1, 4))

    @each_kind
    def test_weights_survive_packing_and_torchscript(self, backend, kind):
        require(backend, "fbgemm", "qnnpack")
        linear, file = pruned_linear(), io.BytesIO()
        layer = kind.from_float(linear)
        torch.testing.assert_close(layer.weight().dequantize(), linear.weight.clamp(max=1.27))
        assert torch.equal(layer.bias(), linear.bias) and repr(layer._packed_params).endswith(", 1, 4)")
        assert "Linear(in_features=12, out_features=16, " in repr(layer) and "Packed" not in repr(layer)
        torch.jit.save(torch.jit.script(layer), file)
        weight, *_, rows, columns = torch.jit.load(io.BytesIO(file.getvalue()))._packed_params._weight_bias()
        assert torch.equal(weight.dequantize(), layer.weight().dequantize()) and (rows, columns) == (1, 4)

    @each_kind
    def test_new_layer(self, backend, kind):
        require(backend, "fbgemm", "qnnpack")
        layer = kind(12, 16, 1, 4)
        assert (layer.weight().shape, layer.weight().q_scale(), layer.bias().tolist()) == (
            (16, 12),
            1,
            [0] * 16,
        )
        assert (kind(12, 16, 1, 4, bias=False).bias() is None) == (
            backend.engine == "fbgemm"
        )  # QNNPACK adds zeros.
        assert (getattr(layer, "scale", 1), getattr(layer, "zero_point", 0)) == (1, 0)
        for target in (layer, layer._packed_params):
            for block in [(None, 4), (1, None)]:
                with pytest.raises(AssertionError, match="col_block_size must not be None"):
                    target.set_weight_bias(layer.weight(), None, *block)

    @cases(
        "kind, defect, extra",
        static=(sparse.Linear, sparse_linear_state_dict, {}),
        static_with_op_type=(sparse.Linear, sparse_linear_state_dict, {"op_type": "sparse"}),
        dynamic=(sparse.dynamic.Linear, sparse_dynamic_linear_state_dict, {}),
    )
    def test_state_dict(self, backend, kind, defect, extra):
        require(backend, "fbgemm", "qnnpack")
        saved, loaded = kind.from_float(pruned_linear()), kind(12, 16, 1, 4)
        state = saved.state_dict()
        state.update(extra)
        with known(defect, when=not extra):
            loaded.load_state_dict(state)
        assert repr(loaded) == repr(saved) and torch.equal(loaded.bias(), saved.bias())
        assert torch.equal(loaded.weight(), saved.weight())
        for part in ("_packed_params", ""):
            state._metadata[part]["version"] = 2
            with pytest.raises(AssertionError, match=r"version 2 > self\._version 1"):
                loaded.load_state_dict(state)

    def test_dynamic_layer_takes_a_default_observer_and_a_mask(self, backend):
        require(backend, "fbgemm", "qnnpack")
        for qconfig, scale in [(None, 0.01), (SimpleNamespace(weight=None, mask=2), 0.02)]:
            assert sparse.dynamic.Linear.from_float(
                pruned_linear(qconfig)
            ).weight().q_scale() == pytest.approx(scale)

    @each_kind
    def test_refuses(self, kind):
        def with_weights(**options):
            return pruned_linear(tq.QConfig(None, tq.MinMaxObserver.with_args(**options)))

        by_row = tq.PerChannelMinMaxObserver.with_args(dtype=torch.qint8)
        one_row_off_centre = pruned_linear(tq.QConfig(None, by_row))
        one_row_off_centre.weight.data[:, :2] = torch.tensor([-128.0, 127.0])
        one_row_off_centre.weight.data[0, 0] = -50
        unconfigured = pruned_linear()
        del unconfigured.qconfig
        for module, message in [
            (nn.Conv1d(1, 1, 1), "from_float only works for Linear"),
            (one_row_off_centre, "All weight zero points must map to 0"),
            (unconfigured, "must have qconfig defined"),
            (with_weights(dtype=torch.quint8), r"must have dtype torch\.qint8"),
            (with_weights(dtype=torch.qint8), "All weight zero points must map to 0"),
        ]:
            with pytest.raises(AssertionError, match=message):
                kind.from_float(module)
        for make in (kind, sparse.LinearPackedParams):
            with pytest.raises(NotImplementedError, match="QINT8"):
                make(*[4] * (4 if make is kind else 2), dtype=torch.float16)

    def test_refuses_block_shapes(self):
        for module, message in [
            (nn.Linear(1, 1), "Expecting the Linear to have `sparse_params`"),
            (pruned_linear(sparse_params={}), "must be tuple or list"),
            (pruned_linear(sparse_params={"sparse_block_shape": [4]}), "must have length 2, got 1"),
        ]:
            with pytest.raises(AssertionError, match=message):
                sparse.Linear.from_float(module)
        for block in [(1, 1), (8, 4), (4, 1)]:
            with pytest.raises(AssertionError, match="Invalid linear block sparse pattern"):
                LinearBlockSparsePattern(*block)
        with LinearBlockSparsePattern():
            assert LinearBlockSparsePattern.block_size() == (1, 4)


@instantiate_backend_tests(only_for="fbgemm")
class TestQuantizedSparseState:
    """What the modules do in Python alone, for which one engine stands for both."""

    @each_kind
    def test_new_weight_sets_the_size(self, kind):
        layer = kind(4, 4, 1, 4)
        assert layer.weight().q_zero_point() == 0
        layer.set_weight_bias(kind(12, 16, 1, 4).weight(), None, 1, 4)
        assert layer.weight().shape == (16, 12)
        assert kind is sparse.Linear or (layer.in_features, layer.out_features) == (12, 16)

    def test_unversioned_state_dict_with_a_users_buffers(self):
        saved, loaded = sparse.Linear.from_float(pruned_linear()), sparse.Linear(12, 16, 1, 4)
        for model, value in ((saved, 1.0), (loaded, 0.0)):
            for module in model.modules():
                module.register_buffer("own", torch.tensor(value))
        leftovers = dict.fromkeys(["op_type", "observer.eps", "_packed_params.observer.eps"])
        loaded.load_state_dict(dict(saved.state_dict()) | leftovers)
        assert repr(loaded) == repr(saved) and all(module.own == 1 for module in loaded.modules())

    def test_new_packed_weight_is_one_whole_number(self):
        weight, _, *block = sparse.LinearPackedParams()._weight_bias()
        assert (weight.shape, weight.q_scale(), weight.q_zero_point(), block) == ((1, 1), 1, 0, [1, 4])

    def test_block_pattern_holds_its_lock_only_inside_its_context(self):
        with LinearBlockSparsePattern(8, 1):
            assert LinearBlockSparsePattern.rlock._is_owned()
        assert not LinearBlockSparsePattern.rlock._is_owned()
