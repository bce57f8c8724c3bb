"""Helpers of torchao that no config reaches."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from qtest.graph.diagnosis import sqnr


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
