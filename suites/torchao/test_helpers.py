"""Helpers of torchao that no config reaches."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from qtest.graph.diagnosis import sqnr
from qtest.reference.integer_schemes import Affine, Offset, integer_range
from qtest.suites.passes.pt2e.estimates import assert_follows


class TestTorchaoHelpers:
    def test_error_is_in_decibels(self, ao):
        assert_close(
            ao.utils.compute_error(torch.tensor([30.0, 40]), torch.tensor([30.0, 39.5])), torch.tensor(40.0)
        )

    def test_linear_with_rounded_tokens(self, ao):
        x, codes = torch.randint(-127, 128, (2, 3, 8)) / 4, torch.randint(-8, 8, (5, 8), dtype=torch.int8)
        x[..., 0], scales, bias = 127 / 4, torch.rand(5), torch.randn(5)
        output = ao.utils._quant_int8_dynamic_per_token_linear(x, codes.t(), scales, bias, torch.float32)
        assert_close(output, F.linear(x, codes * scales[:, None], bias), rtol=1e-5, atol=1e-3)

    def test_an_mx_group_with_nan_is_nan_and_spares_the_others(self):
        from torchao.prototype.mx_formats.mx_tensor import MXTensor, ScaleCalculationMode

        for mode in ScaleCalculationMode:
            values = MXTensor.to_mx(
                torch.tensor([1, torch.nan, 1, 2]), torch.float8_e4m3fn, 2, mode
            ).dequantize()
            assert values[:2].isnan().all() and values[2:].tolist() == [1, 2], mode

    def test_calls_are_counted_by_module_and_shape(self, ao, monkeypatch):
        model, x, counts = nn.Sequential(nn.Tanh()), torch.ones(2, 3), {}
        monkeypatch.setattr(ao.utils, "_fqn_to_op_to_shape_to_count", counts)
        ao.utils._apply_logging_hook(model)
        with ao.utils.LoggingTensorMode():
            model(model(x))
        assert counts == {"0": {"torch._ops.aten.tanh.default": {"[2, 3]": 2}}}

    def test_sinq_spares_the_small_columns_of_a_group(self, ao):
        """It balances the columns first. One scale for each group would round the small ones to zero."""
        weight = torch.randn(16, 32) * torch.logspace(-2, 0, 16).repeat(2)
        codes, of_groups, of_columns = ao.quant_primitives._choose_qparams_and_quantize_scale_only_sinq(
            weight, group_size=16, compute_dtype=torch.float32
        )
        restored = codes * of_groups.repeat_interleave(16, 1) * of_columns
        assert (codes.view(-1, 16).abs().amax(1) == 7).all()
        assert sqnr(weight[:, ::16], restored[:, ::16]) > 12 and sqnr(weight, restored) > 15

    def test_groups_have_four_bits_and_128_elements_or_a_whole_row(self, ao):
        utils = ao.utils
        for weight in (torch.randn(3, 256).bfloat16(), torch.randn(3, 6).bfloat16()):
            scheme = Offset((min(128, weight.shape[1]),))
            codes, packed = utils.groupwise_affine_quantize_tensor(weight)
            assert_follows(utils.groupwise_affine_dequantize_tensor(codes, packed), scheme, weight)
            grid = utils.get_groupwise_affine_qparams(weight)
            assert torch.equal(utils.groupwise_affine_quantize_tensor_from_qparams(weight, *grid), codes)
            assert_follows(
                utils.groupwise_affine_dequantize_tensor_from_qparams(codes, *grid), scheme, weight
            )
            peaks = weight.float().unflatten(1, (-1, *scheme.block)).abs().amax(2)
            assert_close(utils.get_group_qparams_symmetric(weight.float())[0], peaks / 7.5)
        weight = torch.randn(3, 256)
        codes, scales, _ = utils.group_quantize_tensor_symmetric(weight)
        assert_follows(codes * scales.repeat_interleave(128, 1), Affine(-8, 7, (128,)), weight)

    def test_groups_of_two_in_every_width(self, ao):
        weight, integer = torch.tensor([[-3.0, 6, 2, 5]]), ao.ZeroPointDomain.INT
        for bits in range(1, 9):
            steps = 2**bits - 1
            assert_close(
                ao.utils.get_group_qparams_symmetric(weight, bits, 2)[0] * steps, torch.tensor([[12.0, 10]])
            )
            scale, zero = ao.utils.get_groupwise_affine_qparams(weight, bits, 2, torch.float32, integer)
            assert_close(scale * steps, torch.tensor([[9.0, 3]]))
            assert zero.tolist() == [[round(steps / 3), 0]] and zero.dtype is torch.int32
        for function in (ao.utils.get_group_qparams_symmetric, ao.utils.get_groupwise_affine_qparams):
            for bits, group in [(9, 2), (4, 1), (4, 3)]:
                with pytest.raises(AssertionError):
                    function(weight, bits, group)

    def test_codes_without_a_zero_point_are_read(self, ao):
        codes, scales, none = (
            torch.tensor([[1, 2, 3, 15]]).int(),
            torch.tensor([[0.5, 2]]),
            ao.ZeroPointDomain.NONE,
        )
        values = ao.utils.groupwise_affine_dequantize_tensor_from_qparams(codes, scales, None, 4, 2, none)
        assert values.tolist() == [[0.5, 1, 6, 30]]

    def test_scales_and_zeros_must_match_to_be_packed(self, ao):
        scales = torch.ones(2, 3).bfloat16()
        for pair in [(scales.float(), scales), (scales, scales.float()), (scales, scales[:1])]:
            with pytest.raises(ValueError, match="Expected Tensor argument"):
                ao.utils.pack_tinygemm_scales_and_zeros(*pair)

    def test_the_range_and_width_of_every_dtype(self, ao):
        primitives = ao.quant_primitives
        names = [*(f"{sign}int{bits}" for sign in ("", "u") for bits in range(1, 9)), "int16", "int32"]
        dtypes = {getattr(torch, name): name for name in names}
        dtypes |= {each: each.name.lower() for each in primitives.TorchAODType}
        for dtype, name in dtypes.items():
            assert primitives._get_and_check_qmin_qmax(dtype, None, None) == integer_range(name)
            assert primitives._DTYPE_TO_BIT_WIDTH[dtype] == int(name.rpartition("t")[2])
        for name, most in [("e4m3fn", 448), ("e5m2", 57344), ("e4m3fnuz", 240), ("e5m2fnuz", 57344)]:
            assert primitives._get_and_check_qmin_qmax(getattr(torch, f"float8_{name}"), None, None) == (
                -most,
                most,
            )
        with pytest.warns(UserWarning, match="TorchAODType is deprecated"):
            assert primitives.TorchAODType.INT4.name == "INT4"

    def test_the_operators_drop_reduced_dimensions_and_trace(self, ao):
        x, operators = torch.tensor([[-127.5, 1], [0, 255]]), torch.ops.torchao
        assert operators.choose_qparams_affine(x, "SYMMETRIC", (1, 2), torch.int8)[0].tolist() == [1, 2]
        assert ao.choose_qparams_affine(x, ao.MappingType.SYMMETRIC, (1, 2), torch.int8)[0].tolist() == [1, 2]
        codes = operators.quantize_affine_float8_non_decomposed(x.to("meta"), x[0, 0].to("meta"))
        values = operators.dequantize_affine_float8_non_decomposed(codes, x[0, 0].to("meta"), torch.half)
        assert (codes.dtype, values.dtype, values.shape) == (torch.float8_e4m3fn, torch.half, x.shape)

    def test_float8_scales_as_powers_of_two_or_of_a_wrong_shape(self, ao):
        primitives, x = ao.quant_primitives, 448 * torch.tensor([[1.3, 0], [0, -1.5]])
        assert primitives._choose_scale_float8(x, (1, 2), scale_dtype=torch.float8_e8m0fnu).tolist() == [
            [1],
            [2],
        ]
        for shape in [(3, 2), (2,)]:
            with pytest.raises(ValueError, match=r"dimensions|divisible"):
                primitives._quantize_affine_float8(torch.ones(4, 4), torch.ones(shape))

    def test_a_zero_point_must_suit_its_domain(self, ao):
        one = torch.ones(1)
        for domain in (None, ao.ZeroPointDomain.NONE):
            with pytest.raises(ValueError, match="None"):
                ao.quant_primitives._fake_quantize_affine(one, (1,), one, one, torch.int8, 0, 1, domain)

    def test_the_vnni_product_is_the_plain_one(self, monkeypatch):
        """Small codes, so that no CPU's kernel saturates."""
        from torchao.kernel import intmm

        left, right = (torch.randint(-60, 60, shape, dtype=torch.int8) for shape in [(3, 8), (8, 5)])
        expected, scales = left.int() @ right.int(), torch.rand(3, 1)
        monkeypatch.setattr(intmm, "_cpu_is_amx_tile_supported", lambda: False)
        for vnni in (False, True):
            monkeypatch.setattr(intmm, "_cpu_is_vnni_supported", lambda vnni=vnni: vnni)
            assert_close(intmm.int_scaled_matmul(left, right, scales), expected * scales)
        assert torch.equal(intmm.int_matmul(left, right), expected)

    def test_the_block_of_each_granularity(self, ao):
        for granularity, block in [
            (ao.PerTensor(), (2, 4, 6)),
            (ao.PerAxis(1), (2, 1, 6)),
            (ao.PerRow(), (1, 1, 6)),
            (ao.PerRow(1), (1, 4, 1)),
            (ao.granularity.PerToken(), (1, 1, 6)),
            (ao.PerGroup(3), (1, 1, 3)),
            (ao.PerGroup(6), (1, 1, 6)),
            (ao.PerBlock((2, 3)), (1, 2, 3)),
            (ao.PerBlock((2, 2, 3)), (2, 2, 3)),
        ]:
            assert ao.utils.get_block_size((2, 4, 6), granularity) == block
        for granularity in (ao.PerGroup(4), ao.PerBlock((3, 3)), ao.PerBlock((1, 1, 1, 1))):
            with pytest.raises(AssertionError):
                ao.utils.get_block_size((2, 4, 6), granularity)

    def test_each_primitive_refuses_what_does_not_fit(self, ao):
        primitives, x, one, symmetric = (
            ao.quant_primitives,
            torch.ones(2, 4),
            torch.ones(2),
            ao.MappingType.SYMMETRIC,
        )
        for suffix in ("", "_tinygemm", "_no_zero_point"):
            grid = one, None if "zero" in suffix else one
            quantize, dequantize = (
                getattr(primitives, f"_{each}_affine{suffix}") for each in ("quantize", "dequantize")
            )
            for function, arguments, options in [
                (quantize, (x.double(), (1, 4), *grid, torch.int8), {}),
                (quantize, (x, (4,), *grid, torch.int8), {}),
                (quantize, (x, (1, 4), *grid, torch.int8, -129), {}),
                (dequantize, (x.byte(), (1, 4), *grid, torch.int8), {}),
                (dequantize, (x.char(), (4,), *grid, torch.int8), {}),
                (dequantize, (x.char(), (1, 4), *grid, torch.int8), {"output_dtype": torch.double}),
            ]:
                with pytest.raises(AssertionError):
                    function(*arguments, **options)
        for span in [(one, None), (None, one), (one, one.half())]:
            with pytest.raises(AssertionError):
                ao.choose_qparams_affine_with_min_max(*span, symmetric, (), torch.int8)
        for block, limits in [
            ((2, 4), (-8, 7)),
            ((1, 0), (-8, 7)),
            ((1, 3), (-8, 7)),
            ((1, 4), (7, 7)),
            ((1, 4, 1), (-8, 7)),
        ]:
            with pytest.raises(AssertionError):
                primitives._choose_qparams_and_quantize_scale_only_hqq(x, block, *limits)
