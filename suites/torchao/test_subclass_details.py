"""What the records of the subclasses leave out: two unlike operands, given scales, options and refusals."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from qtest import instantiate_parametrized_tests, parametrize
from qtest.reference.float_schemes import NF4, NVFP4, Microscaling
from qtest.reference.integer_schemes import Affine
from qtest.suites.passes.cases import cases
from qtest.suites.passes.pt2e.estimates import assert_follows

aten = torch.ops.aten
pytestmark = pytest.mark.usefixtures("ao")


def varied(*shape):
    """Each run of 16 has its own magnitude."""
    return torch.randn(shape) * 2.0 ** torch.randint(-3, 4, (*shape[:-1], shape[-1] // 16)).repeat_interleave(
        16, -1
    )


@pytest.fixture
def mx():
    from torchao.prototype import mx_formats

    return mx_formats


@instantiate_parametrized_tests
class TestTorchaoAffineTensors:
    def test_float8_tensors_of_other_values_are_joined_by_rows_only(self, ao):
        parts = [ao.Float8Tensor.from_hp(varied(rows, 32)) for rows in (2, 2, 3)]
        assert torch.equal(
            torch.cat(parts, -2).dequantize(), torch.cat([each.dequantize() for each in parts])
        )
        x = parts[0].dequantize()
        for other, dim in [
            (parts[1], 1),
            (ao.Float8Tensor.from_hp(x, granularity=ao.PerGroup(16)), 0),
            (ao.Float8Tensor.from_hp(x, mm_config=ao.Float8MMConfig()), 0),
            (ao.Float8Tensor.from_hp(x, act_quant_kwargs=ao.quant_api.QuantizeTensorToFloat8Kwargs()), 0),
            (ao.Float8Tensor.from_hp(x, kernel_preference=ao.quant_api.KernelPreference.TORCH), 0),
        ]:
            with pytest.raises(AssertionError):
                torch.cat([parts[0], other], dim)

    @parametrize("dim", [0, 1, 2])
    def test_float8_in_three_dimensions(self, ao, dim):
        tensor = ao.Float8Tensor.from_hp(varied(4, 6, 32), granularity=ao.PerBlock((2, 2, 2)))
        by_element = ao.Float8Tensor.from_hp(varied(4, 6, 32), granularity=ao.PerRow((dim + 1) % 3))
        for source, take in [
            (tensor, lambda t: t.narrow(dim, 2, 2)),
            (tensor, lambda t: aten.slice(t, dim, 2, 99)),
            (tensor, lambda t: t.unsqueeze(dim)),
            (tensor, lambda t: t.transpose(dim, (dim + 1) % 3)),
            (by_element, lambda t: t.split(3, dim)[-1]),
            (by_element, lambda t: torch.cat(t.split(2, dim)[::-1], dim)),
        ]:
            taken = take(source)
            assert torch.equal(taken.dequantize(), take(source.dequantize()))
            assert (
                tuple(a * b for a, b in zip(taken.block_size, taken.scale.shape, strict=True)) == taken.shape
            )

    def test_float8_refuses_factors_and_other_dimensions(self, ao):
        weight, x = ao.Float8Tensor.from_hp(varied(16, 16)), torch.ones(16, 16)
        for refused in (
            lambda: x.addmm_(x, weight, alpha=2),
            lambda: x.addmm_(x, weight, beta=2),
            lambda: weight.view(8, 32),
            lambda: weight.unsqueeze(1).squeeze(1),
            lambda: weight.view(2, 16, 8),
        ):
            with pytest.raises(AssertionError):
                refused()

    @parametrize("mapping", ["SYMMETRIC", "ASYMMETRIC"], name_fn=str)
    def test_int8_with_given_scales(self, ao, mapping):
        x, scale = torch.randn(2, 8), torch.tensor([[0.01], [0.5]])
        zero_point = torch.tensor([[5], [-7]], dtype=torch.int8) if mapping == "ASYMMETRIC" else None
        tensor = ao.Int8Tensor.from_hp(x, ao.PerRow(), ao.MappingType[mapping], scale, zero_point)
        scheme = Affine(static=(scale.numpy(), 0 if zero_point is None else zero_point.numpy()))
        assert_follows(tensor.dequantize(), scheme, x)
        assert not tensor.reduce_range and tensor.dequantize(torch.bfloat16).dtype is torch.bfloat16
        with pytest.raises(AssertionError):
            ao.Int8Tensor.from_hp(x, ao.PerTensor(), scale=scale)

    @cases("granularity", tensor="PerTensor()", groups="PerGroup(16)")
    def test_int8_slices_keep_their_zero_points_and_the_factors_of_the_input(self, ao, granularity):
        options = {"mapping_type": ao.MappingType.ASYMMETRIC, "act_pre_scale": torch.tensor(2.0)}
        tensor = ao.Int8Tensor.from_hp(varied(3, 4, 64) + 1, eval(granularity, vars(ao)), **options)
        for take in (lambda t: t[1:2], lambda t: t[:, 1:3], lambda t: t[:, :, 16:48], lambda t: t[0].clone()):
            assert torch.equal(take(tensor).dequantize(), take(tensor.dequantize()))
            assert take(tensor).act_pre_scale == 2

    def test_an_intx_convolution_rounds_its_input_too(self, ao):
        """The weight rounds to a power of two, so that the product adds no error."""
        options, half = {"activation_quantization": "int8_asym_per_token"}, torch.full((1,) * 4, -127.5)
        weight = ao.IntxUnpackedToInt8Tensor.from_hp(half, (1,) * 4, torch.int8, **options)
        x = torch.randn(2, 1, 3, 8)
        assert_follows(F.conv2d(x, weight) / -128, Affine(mapping="ASYMMETRIC"), x)

    @parametrize(
        "dtype", [torch.float32, torch.bfloat16, torch.float16], name_fn=lambda dtype: str(dtype)[6:]
    )
    def test_intx_with_zero_points_in_float(self, ao, dtype):
        parts = torch.tensor([[3, -1]], dtype=torch.int8), torch.tensor([[0.5]]), torch.tensor([[0.25]])
        tensor = ao.IntxUnpackedToInt8Tensor(*parts, torch.int3, (1, 2), torch.float32, None).to(dtype)
        assert tensor.dequantize().tolist() == [[1.375, -0.625]] and tensor.zero_point.dtype is dtype

    def test_int4_tensors_keep_their_parts_together(self, ao):
        def make(rows, groups=2):
            parts = torch.randint(100, (rows, 32)).char(), torch.rand(groups, rows), torch.rand(groups, rows)
            return ao.Int4Tensor(*parts, [1, 64 // groups], (rows, 64), torch.ones(64))

        first, second = make(2), make(3)
        joined = torch.cat([first, second])
        assert joined.shape == (5, 64) and torch.equal(joined.qdata[2:], second.qdata)
        assert torch.equal(joined.scale[:, 2:], second.scale) and torch.equal(
            joined.zero_point[:, :2], first.zero_point
        )
        assert joined.activation_dtype is torch.bfloat16 and not joined.requires_grad
        assert "act_pre_scale.shape" in joined._quantization_type()
        row = joined[4:].squeeze(0)
        assert (row.shape, row.block_size) == ((64,), [32]) and torch.equal(row.scale, second.scale[:, 2])
        assert joined.squeeze(0).shape == (5, 64) and joined.transpose(0, 1).view(1, 64, 5).qdata.shape == (
            1,
            32,
            5,
        )
        assert joined.view(1, 5, 64).transpose(1, 2).view(64, 5).qdata.shape == (32, 5)
        for other, dim in [(make(2), 1), (make(2, groups=1), 0)]:
            with pytest.raises(AssertionError):
                torch.cat([first, other], dim)


@instantiate_parametrized_tests
class TestTorchaoNF4:
    def test_default_blocks_in_several_chunks(self, ao, monkeypatch):
        from torchao.quantization.quantize_.workflows.nf4 import nf4_tensor

        monkeypatch.setattr(nf4_tensor, "CHUNK_SIZE", 5000)
        x = varied(128, 128)
        assert_follows(ao.to_nf4(x).get_original_weight(), NF4(64, 256), x)

    def test_the_input_of_a_layer_gets_its_gradient(self, ao):
        weight, x = ao.to_nf4(varied(4, 32), 16, 4), torch.randn(3, 32, requires_grad=True)
        gradients = [
            torch.autograd.grad(F.linear(x, each).square().sum(), x) for each in (weight, weight.to(x.dtype))
        ]
        assert_close(*gradients)

    @cases("blocks", dense=None, other_blocks=(32, 4), other_scale_blocks=(16, 2))
    def test_copying_quantizes_to_the_blocks_of_the_target(self, ao, blocks):
        """The source has one magnitude, or a small run would round to zeros, which meet a known defect."""
        target, source = ao.to_nf4(varied(4, 32), 16, 4), torch.randn(4, 32)
        source = ao.to_nf4(source, *blocks) if blocks else source
        target.copy_(source)
        assert_follows(target.get_original_weight(), NF4(16, 4), source.to(torch.float32))

    def test_shapes_for_sharding(self, ao):
        x = varied(4, 32)
        tensor = ao.to_nf4(x, 16, 2)
        values = tensor.get_original_weight()
        assert torch.equal(tensor.view(-1).split(64)[1].get_original_weight(), values.flatten()[64:])
        assert torch.equal(torch.cat([tensor, x], 1), torch.cat([values, x], 1))
        assert torch.equal(tensor.narrow(dim=1, start=0, length=32).get_original_weight(), values)
        assert (tensor.view(-1).stride(), tensor.view(4, 32).stride(), tensor.t().stride()) == (
            (1,),
            (32, 1),
            (1, 32),
        )
        assert not tensor.new_zeros(2, 32).quantized_data.any() and tensor.view(-1).new_zeros(
            64
        ).quantized_data.shape == (32,)
        assert torch.equal(aten._to_copy(tensor, dtype=torch.double, device="cpu"), values.double())
        assert tensor.view(2, 64).stride() == (64, 1) and tensor.view(-1).shape == (128,)
        assert tensor.to("meta").is_meta and tensor.to("meta").nf4.is_meta
        assert torch.empty_like(tensor, device="meta").is_meta

    @cases(
        "refused",
        offset_slice=lambda t: aten.slice(t, 0, 1, 4),
        stepped_slice=lambda t: aten.slice(t, 0, 0, 4, 2),
        column_slice=lambda t: aten.slice(t, 1, 0, 4),
        late_narrow=lambda t: t.narrow(0, 1, 4),
        short_narrow=lambda t: t.narrow(0, 0, 3),
        flat_view=lambda t: t.view(128),
        smaller_view=lambda t: t.view(2, 32),
        uneven_zeros=lambda t: t.new_zeros(3, 32),
        zeros_in_3d=lambda t: t.new_zeros(1, 4, 32),
        smaller_strided=lambda t: t.as_strided((2, 32), (32, 1), 0),
        turned_strided=lambda t: t.as_strided((4, 32), (1, 4), 0),
        offset_strided=lambda t: t.as_strided((4, 32), (32, 1), 1),
        strided_in_3d=lambda t: t.as_strided((1, 4, 32), (128, 32, 1), 0),
    )
    def test_refuses(self, ao, refused):
        with pytest.raises(RuntimeError, match=r"NF4Tensor|exceeds dimension"):
            refused(ao.to_nf4(varied(4, 32), 16, 2))


@instantiate_parametrized_tests
class TestTorchaoMicroscaledTensors:
    @parametrize("swizzled", [False, True])
    @parametrize("kind", ["mx", "nvfp4"], name_fn=str)
    def test_slices_from_the_middle_and_to_open_ends(self, mx, kind, swizzled):
        x, options = varied(300, 256), {"is_swizzled_scales": swizzled}
        if kind == "mx":
            tensor = mx.mx_tensor.MXTensor.to_mx(x, torch.float8_e4m3fn, **options)
        else:
            tensor = mx.nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, **options)
        values, spans = tensor.dequantize(), [(0, 128, 256), (0, None, 128), (0, 256, None), (0, 128, 300)]
        if kind == "nvfp4":
            spans += [(1, 64, 192), (1, None, 64), (1, 128, None), (1, None, None), (1, 64, 2**63 - 1)]
        for span in spans:
            assert torch.equal(aten.slice(tensor, *span).dequantize(), aten.slice(values, *span)), span
        for span in [
            (1, 8, 64),
            (1, 0, 72),
            *[(0, 0, 100), (0, 64, 128), (1, 0, 96), (1, 32, 64)] * swizzled,
        ]:
            with pytest.raises((AssertionError, RuntimeError), match=r"align|multiple"):
                aten.slice(tensor, *span)

    @cases("shape", whole_tiles=(128, 128), one_past=(129, 160), one_tile_past=(256, 64))
    def test_swizzled_scales_fill_whole_tiles(self, mx, shape):
        x, options = varied(*shape), {"is_swizzled_scales": True}
        for tensor, scheme in [
            (mx.mx_tensor.MXTensor.to_mx(x, torch.float8_e4m3fn, **options), Microscaling()),
            (mx.nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, **options), NVFP4(tensor_scale=False)),
        ]:
            tiles = -(-shape[0] // 128), -(-shape[1] // (4 * tensor.block_size))
            assert tensor.scale.shape == (32 * tiles[0], 16 * tiles[1])
            assert_follows(tensor.dequantize(), scheme, x)
            assert torch.equal(tensor.t().dequantize(), tensor.dequantize().t())

    @cases(
        "shape", rows=(8, 32), columns=(32, 8), rows_of_experts=(16, 8, 32), columns_of_experts=(16, 32, 8)
    )
    def test_nvfp4_refuses_sizes_that_fill_no_block(self, ao, mx, shape):
        layer = torch.nn.Linear(1, 1)
        layer.weight = torch.nn.Parameter(torch.ones(shape))
        weight_only = [mx.NVFP4WeightOnlyConfig()] * (len(shape) == 2)
        for config in (mx.NVFP4DynamicActivationNVFP4WeightConfig(), *weight_only):
            with pytest.raises(RuntimeError, match="divisible by 16"):
                ao.quantize_(layer, config)

    def test_each_expert_has_its_own_overall_scale(self, mx):
        x = varied(3, 16, 32) * torch.tensor([1e-3, 1, 1e3]).view(3, 1, 1)
        scales = mx.nvfp4_tensor.per_tensor_amax_to_scale(x.abs().amax((1, 2), keepdim=True))
        tensor = mx.nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=scales)
        for expert in range(3):
            assert_follows(tensor[expert].dequantize(), NVFP4(), x[expert])
        assert_close(tensor.dequantize(), torch.stack([tensor[expert].dequantize() for expert in range(3)]))
        for dims in [(1, 2), (2, 1), (-1, -2), (-2, -1)]:
            assert torch.equal(tensor.transpose(*dims).dequantize(), tensor.dequantize().mT)
        one = type(tensor)(tensor.qdata[0], tensor.scale[0], 16, x.dtype, scales[:1])
        for refused in (
            one.t,
            lambda: one.view(16, 32),
            lambda: torch.inference_mode()(aten.linear)(x[0], one),
            lambda: one[:8],
            lambda: torch.mm(x[0].t(), one),
            lambda: torch.addmm(x[0, 0], x[0].t(), one),
        ):
            with pytest.raises(AssertionError):
                refused()

    def test_products_of_two_nvfp4_tensors(self, mx):
        left, right = (mx.nvfp4_tensor.NVFP4Tensor.to_nvfp4(varied(rows, 32)) for rows in (3, 5))
        expected, bias = left.dequantize() @ right.dequantize().t(), torch.randn(5)
        assert_close(torch.mm(left, right.t()), expected)
        assert_close(torch.addmm(bias, left, right.t()), expected + bias)
        assert not (left.is_swizzled_scales or left.use_triton_kernel or left.requires_grad)
        rebuilt = type(left)(left.qdata, left.scale, 16, torch.float32)
        assert torch.equal(rebuilt.dequantize(), left.dequantize()) and not rebuilt.use_triton_kernel
        assert aten._to_copy(left, device="meta").qdata.is_meta

    def test_mx_from_its_parts_by_columns_and_without_a_bias(self, ao, mx):
        kind, element, x = mx.mx_tensor.MXTensor, torch.float8_e4m3fn, varied(32, 64)
        emulated, floor = ao.quant_api.KernelPreference.EMULATED, mx.ScaleCalculationMode.FLOOR
        scales, codes = mx.mx_tensor.to_mx(x, element, 32)
        tensor = kind.from_qdata_and_scales(codes, scales, torch.float32)
        assert_follows(tensor.dequantize(), Microscaling(), x)
        turned = mx.utils._to_mxfp8_dim1_kernel_wrapper(x, 32, element, torch.float32, emulated, None, floor)
        assert_follows(turned.dequantize(), Microscaling(), x.t())
        weight = kind.to_mx(x, element, act_quant_kwargs=mx.mx_tensor.QuantizeTensorToMXKwargs())
        expected = tensor.dequantize() @ tensor.dequantize().t()
        assert_close(torch.inference_mode()(aten.linear)(x, weight), expected)
        assert_close(torch.mm(tensor, weight.t()), expected)

    @parametrize("scaling", ["FLOOR", "CEIL", "EVEN", "RCEIL"], name_fn=str)
    def test_mx_scales_at_the_ends_of_float32(self, mx, scaling):
        x, mode = (
            torch.tensor([[2.0**127, 2.0**126], [2.0**-110, 0], [torch.inf, 1]]),
            mx.ScaleCalculationMode[scaling],
        )
        scales, codes = mx.mx_tensor.to_mx(x, torch.float8_e4m3fn, 2, mode)
        assert scales.view(torch.uint8)[:2].tolist() == [[246], [9]] and codes[:2].tolist() == [
            [256, 128],
            [256, 0],
        ]
        if scaling == "RCEIL":
            assert scales.view(torch.uint8)[2] == 254 and codes[2].tolist() == [448, 0]

    def test_sizes_of_packed_pairs(self, mx):
        for size, contiguous, packed in [
            ([4, 6], True, [4, 3]),
            ([4, 6], False, [2, 6]),
            ([2, 4, 6], False, [2, 2, 6]),
        ]:
            assert mx.mx_tensor.tensor_size_hp_to_fp4x2(size, contiguous) == packed
            assert mx.mx_tensor.tensor_size_fp4x2_to_hp(packed, contiguous) == size
        tile = torch.arange(512).view(128, 4)
        assert torch.equal(mx.utils._to_blocked_single(tile).flatten(), mx.utils.to_blocked(tile))

    def test_bits_and_names_of_the_elements(self, mx):
        values = [torch.tensor(-1.5).view(torch.int32), torch.tensor(5, dtype=torch.uint8)]
        assert [mx.kernels.get_bits(each) for each in values] == [
            "10111111" + "11".ljust(24, "0"),
            "00000101",
        ]
        names = [mx.constants.DTYPE_TO_SHORT_STR[each] for each in mx.constants.SUPPORTED_ELEM_DTYPES]
        assert names == ["f8e4m3", "f8e5m2", "f6e2m3", "f6e3m2", "f4e2m1"]

    def test_which_layers_and_kernels_are_taken(self, ao, mx):
        chooses = mx.inference_workflow._auto_filter_for_nfp4
        taken, left = [(1040, 80), (16, 1040)], [(2048, 64), (1024, 1024), (1032, 2048), (2048, 1032)]
        layers = {sizes: torch.nn.Linear(*sizes, device="meta") for sizes in taken + left}
        assert [sizes for sizes, layer in layers.items() if chooses(layer, "body")] == taken
        assert not chooses(layers[taken[0]], "a.embed") and not chooses(torch.nn.ReLU(), "body")
        validate, kernels = mx.config._validate_kernel_preference, ao.quant_api.KernelPreference
        validate(kernels.AUTO, 32, torch.float8_e4m3fn)
        for refused in [
            (kernels.AUTO, 16, torch.float8_e4m3fn),
            (kernels.AUTO, 32, torch.float8_e5m2),
            (kernels.TORCH, 32, None),
        ]:
            with pytest.raises(AssertionError):
                validate(*refused)
        for config in (mx.NVFP4WeightOnlyConfig(), mx.NVFP4DynamicActivationNVFP4WeightConfig()):
            for sizes in [(24, 16), (16, 24)]:
                with pytest.raises(RuntimeError, match="divisible by 16"):
                    ao.quantize_(torch.nn.Linear(*sizes), config)
        with pytest.raises(AssertionError):
            mx.MXDynamicActivationMXWeightConfig(activation_dtype=torch.float8_e5m2)

    @parametrize("kind", ["MXDynamicActivationMXWeightConfig", "NVFP4WeightOnlyConfig"], name_fn=str)
    def test_a_layer_is_frozen_and_laid_out_for_the_gpu(self, ao, mx, kind):
        ao.quantize_(layer := torch.nn.Linear(32, 16).bfloat16(), getattr(mx, kind)())
        assert layer.weight.is_swizzled_scales and not layer.weight.requires_grad
        assert getattr(layer.weight.act_quant_kwargs, "is_swizzled_scales", True)
        assert "in_features=32, out_features=16" in repr(layer) and "Tensor(self." in repr(layer)
