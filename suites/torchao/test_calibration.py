"""The steps and options of calibration: observers, HQQ, SINQ, AWQ, SmoothQuant, GPTQ and NVFP4."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from qtest import instantiate_parametrized_tests, parametrize
from qtest.reference import searches
from qtest.reference.float_schemes import NVFP4
from qtest.reference.integer_schemes import Affine
from qtest.suites.passes.cases import cases
from qtest.suites.passes.pt2e.estimates import assert_follows
from qtest.suites.torchao.models import kinds, nested, quantized

TOKENS = torch.arange(8)


def assert_most_rows_agree(got, expected):
    """A search that rounds a near tie the other way takes another path for that row."""
    assert np.isclose(got, expected, rtol=1e-4, atol=1e-5).all(1).mean() > 0.7


@instantiate_parametrized_tests
class TestTorchaoObserverOptions:
    @pytest.fixture
    def make(self, ao):
        def observer(kind, **options):
            factory = getattr(ao.observer, f"AffineQuantized{kind}Observer").with_args(
                ao.MappingType.SYMMETRIC
            )
            return factory.with_args(torch.int8)(ao.PerTensor(), **options)

        return observer

    @pytest.mark.filterwarnings("error")
    @parametrize("kind", ["MinMax", "MSE", "FixedQParam"], name_fn=str)
    def test_dtypes_and_deprecated_options(self, ao, make, kind):
        observer = make(kind, scale_dtype=torch.float64, zero_point_dtype=torch.int16)
        assert observer(x := torch.tensor([-127.5, 127.5])) is x
        assert [each.dtype for each in observer.calculate_qparams()] == [torch.float64, torch.int16]
        with pytest.warns(DeprecationWarning, match="preserve_zero"):
            make(kind, preserve_zero=False)
        with pytest.raises(ValueError, match="instead of None"):
            make(kind, zero_point_domain=None)

    @parametrize("kind", ["MinMax", "MSE"], name_fn=str)
    def test_without_a_zero_point(self, ao, make, kind):
        with pytest.warns(DeprecationWarning, match="zero_point_domain"):
            observer = make(kind, zero_point_domain=ao.ZeroPointDomain.NONE)
        with pytest.raises(AssertionError, match="Expecting the observer has"):
            observer.calculate_qparams()
        observer(torch.tensor([-127.5, 3]))
        assert observer.calculate_qparams() == (1, None)

    def test_an_empty_batch_changes_nothing(self, make):
        observer = make("MinMax")
        for batch in (torch.tensor([255.0]), torch.ones(0)):
            observer(batch)
        assert observer.calculate_qparams() == (2, 0)

    def test_the_search_tries_a_hundred_ranges_on_every_batch(self, make):
        """With codes from -1 to 1, the best scale is the mean magnitude."""
        observer = make("MSE", quant_min=-1, quant_max=1)
        for batch in (torch.ones(2), torch.tensor([100.0, -80, 81])):
            observer(batch)
        assert observer.calculate_qparams()[0] == pytest.approx(87, abs=1e-3)

    def test_fixed_parameters(self, make):
        assert make("FixedQParam").calculate_qparams() == (1, 0)
        observer = make("FixedQParam", scale=torch.tensor([0.5]), zero_point=torch.tensor([3]))
        assert observer.calculate_qparams() == (0.5, 3)
        for given, expected in [((2.0,), (2, 0)), ((4.0, 5), (4, 5))]:
            observer.set_qparams(*(torch.tensor([each]) for each in given))
            assert observer.calculate_qparams() == expected


@instantiate_parametrized_tests
class TestTorchaoSearches:
    @pytest.fixture
    def hqq(self, ao):
        def search(weight, **options):
            hqq = ao.quant_primitives._choose_qparams_and_quantize_affine_hqq
            return hqq(weight, compute_dtype=torch.float32, device="cpu", **options)[:3]

        return search

    @cases("size", small=0.1, with_outliers_to_spare=30.0)
    def test_hqq_fits_zero_points(self, hqq, capsys, size):
        weight = size * torch.randn(32, 64)
        codes, scale, offset = hqq(weight)
        expected = searches.fitted_offsets(weight.double().numpy(), 64, 15)
        assert np.median(np.abs(((codes - 8.0) * scale + offset).numpy() - expected)) < 2e-4 * size
        assert not capsys.readouterr().out

    @parametrize("axis", [0, 1])
    @parametrize("bits", [3, 4])
    def test_hqq_starts_from_the_range_of_each_group(self, hqq, bits, axis):
        """Only with 4 bits are the zero points integers."""
        weight = torch.randn(8, 8)
        shapes = [each.shape for each in hqq(torch.randn(6, 8), group_size=2, axis=axis, raw_output=True)]
        assert shapes == [(6, 8), *[(6, 4) if axis else (3, 8)] * 2]
        codes, scale, zero = hqq(weight, nbits=bits, group_size=8, axis=axis, optimize=False, raw_output=True)
        least, most = weight.aminmax(dim=axis, keepdim=True)
        assert_close(scale, (most - least) / (2**bits - 1))
        assert_close(zero, (-least / scale).round() if bits == 4 else -least / scale)
        assert_close(codes.float(), (weight / scale + zero).clamp(0, 2**bits - 1), rtol=0, atol=0.501)
        with pytest.raises(AssertionError, match="divis"):
            hqq(weight, group_size=7)

    @parametrize("norm", [1, 0.5])
    def test_shrinking(self, ao, norm):
        shrunk = ao.quant_primitives._shrink_lp_op(torch.tensor([-4, 0.25, 4]), 2, norm)
        assert shrunk.tolist() == ([-3.5, 0, 3.5] if norm == 1 else [-3.75, 0, 3.75])

    def test_hqq_fits_scales(self, ao):
        search, weight = ao.quant_primitives._choose_qparams_and_quantize_scale_only_hqq, torch.randn(40, 64)
        codes, scale = search(weight, (1, 64), -4, 3)
        assert_most_rows_agree(codes * scale, searches.fitted_scales(weight.double().numpy(), 64, -4, 3))
        first = (4 * weight / weight.abs().amax(1, True)).round().clamp(-4, 3)
        once = (weight * first).sum(1, True) / first.square().sum(1, True)
        assert_most_rows_agree(search(weight, (1, 64), -4, 3, iters=1)[1], once)
        codes, scale = search(weight, (1, 64), -4, 3, stochastic=True)
        error = codes - (weight / scale).clamp(-4, 3)
        assert 0.6 < error.abs().max() <= 1 and error.mean().abs() < 0.06
        assert_close(torch.mul(*search(weight, (1, 1), -1, 1)), weight)

    def test_sinq_evens_out_rows_and_columns(self, ao):
        """Between its two scales, what is rounded has one deviation in every row and column."""
        weight = (
            torch.randn(48, 128) * torch.logspace(-1, 0, 64).repeat(2) * torch.logspace(-1, 0, 48)[:, None]
        )
        sinq = ao.quant_primitives._choose_qparams_and_quantize_scale_only_sinq
        codes, of_groups, of_columns = sinq(weight, compute_dtype=torch.float32)
        steps = weight / of_columns / of_groups.repeat_interleave(64, 1)
        assert_close(codes.float(), steps, rtol=0, atol=0.501)
        assert_close(steps.view(-1, 64).abs().amax(1), torch.full((96,), 7.0))
        rows = (weight / of_columns).view(-1, 64)
        assert_close((rows / rows.std(1, keepdim=True)).std(0), torch.ones(64), rtol=0.02, atol=0)

    def test_gguf_keeps_the_scales_of_blocks_in_six_bits(self, ao):
        weight = torch.rand(2, 512) + 1
        of_scales, of_minima, scales, minima = ao.quant_primitives._choose_qparams_gguf(
            weight, (1, 32), torch.uint4
        )
        least, most = weight.view(2, 2, 8, 32).aminmax(dim=-1)
        for overall, each, expected in [(of_scales, scales, (most - least) / 15), (of_minima, minima, least)]:
            assert_close(overall, expected.amax(-1) / 63)
            assert_close(each, expected / overall[..., None], rtol=0, atol=0.5)


class AsIfOnCuda(TorchFunctionMode):
    """GPTQ asks once for its weight's device and refuses a CPU, although all that it then does runs there."""

    asked = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function == torch.Tensor.device.__get__ and not self.asked:
            self.asked = True
            return torch.device("cuda")
        return function(*args) if function is torch.arange else function(*args, **kwargs or {})


@instantiate_parametrized_tests
class TestTorchaoCalibrationSteps:
    @pytest.fixture
    def gptq(self, ao, monkeypatch):
        with torch._inductor.config.patch({"eager_numerics.division_rounding": False}):
            from torchao.prototype import gptq
        monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
        return gptq

    def test_gptq_moves_each_rounding_error_to_the_later_columns(self, ao, gptq):
        layer, x, base = (
            nn.Linear(16, 40),
            torch.randn(64, 16) + torch.randn(64, 1),
            ao.Int8WeightOnlyConfig(),
        )
        weight = layer.weight.detach().double().numpy()
        with pytest.raises(ValueError, match="to be GPTQObserverTensor"):
            ao.quantize_(layer, gptq.GPTQConfig("convert", base))
        ao.quantize_(layer, gptq.GPTQConfig("observe", base))
        with pytest.raises(ValueError, match="No observations"):
            ao.quantize_(layer, gptq.GPTQConfig("convert", base))
        layer(x)
        with AsIfOnCuda():
            ao.quantize_(layer, gptq.GPTQConfig("convert", base))
        scale = np.abs(weight).max(1) / 127.5
        expected = searches.compensated(
            weight, (x.T @ x).double().numpy(), lambda w: np.clip(np.rint(w / scale), -128, 127) * scale, 0.01
        )
        assert_most_rows_agree(layer.weight.dequantize(), expected)

    def test_gptq_in_nvfp4(self, gptq, monkeypatch):
        from torchao.prototype.mx_formats import NVFP4DynamicActivationNVFP4WeightConfig as Base

        api, weight = gptq.api, torch.randn(32, 64)
        monkeypatch.setattr(api, "_nvfp4_qdq_fn", api._nvfp4_with_precalculated_scales_qdq)
        monkeypatch.setattr(api, "_nvfp4_q_fn", api._nvfp4_with_precalculated_scales_q)

        def rounded(hessian, block):
            config = gptq.GPTQConfig("convert", Base(False), gptq_quantize_block_size=block)
            with AsIfOnCuda():
                return api.gptq_quantize(hessian, weight.clone(), config).dequantize()

        x = torch.randn(256, 64) + 3 * torch.randn(256, 1)
        plain, whole, in_blocks = rounded(torch.eye(64), 32), rounded(x.T @ x, 64), rounded(x.T @ x, 16)
        assert_follows(plain, NVFP4(), weight)
        assert_most_rows_agree(in_blocks, whole.double().numpy())
        assert (x @ (whole - weight).T).norm() < 0.8 * (x @ (plain - weight).T).norm()
        assert not rounded(torch.diag(torch.arange(64.0)), 64)[:, 0].any(), "an input that is never used"

    def test_gptq_rounds_int4_to_a_given_grid(self, gptq):
        scales, offsets = torch.tensor([[0.5], [2]]), torch.tensor([[1.0], [-4]])
        x = torch.tensor([[-9, 1.3, 9, -9.1]])
        codes = gptq.api._int4_row_quantize_zp_precomputed_qparams(x, scales, offsets, 2)
        assert codes.dtype is torch.int8 and codes.tolist() == [[-8, 1, 6, -3]]
        assert gptq.api._int4_row_dequantize_zp(codes, scales, offsets, 2).tolist() == [[-3, 1.5, 8, -10]]

    def test_gptq_watches_each_expert_apart(self, gptq):
        weight, x = torch.randn(3, 4, 8), torch.randn(3, 4, 8)
        experts = gptq.observer.GPTQObserverTensor.from_hp(weight)
        assert_close(torch.bmm(x, experts.transpose(1, 2)), x @ weight.mT)
        assert_close(experts.hessian, 2 * x.mT @ x)
        torch._grouped_mm(x.flatten(0, 1), experts.transpose(1, 2), torch.tensor([4, 4, 12]).int())
        assert experts.total_batches.tolist() == [2, 1, 2]
        assert_close(experts.hessian[2], x[1].T @ x[1] + 2 * x[2].T @ x[2])

    @parametrize("method", ["awq", "smoothquant"], name_fn=str)
    def test_a_model_prepared_for_loading_takes_a_calibrated_state(self, ao, method):
        from torchao.prototype import awq, smoothquant

        def config(step):
            kind = awq.AWQConfig if method == "awq" else smoothquant.SmoothQuantConfig
            return kind(ao.Int8DynamicActivationInt8WeightConfig(reduce_range=True), step)

        model = quantized(ao, nested()[:2], config("prepare"))
        model(TOKENS)
        ao.quantize_(model.append(nn.Linear(32, 2)), config("convert"))
        assert type(model[2].weight) is nn.Parameter and "weight=" in repr(model[1])
        loaded = quantized(ao, nested()[:2], config("prepare_for_loading"))
        loaded.load_state_dict(model[:2].state_dict())
        assert torch.equal(loaded(TOKENS), model[:2](TOKENS))

    @parametrize("symmetric", [False, True])
    def test_smoothquant_measures_the_smoothed_inputs_in_a_second_pass(self, ao, symmetric):
        from torchao.prototype.smoothquant import SmoothQuantConfig

        def step(name):
            ao.quantize_(model, SmoothQuantConfig(ao.Int8WeightOnlyConfig(), name, 0.25, True))

        model, x = nn.Sequential(nn.Linear(8, 4)), torch.randn(3, 20, 8)
        x[1] *= 10
        expected = x.abs().amax((0, 1)) ** 0.25 / model[0].weight.detach().abs().amax(0) ** 0.75
        for name in ("prepare", "prepare_for_smoothquant_smoothing_factor"):
            step(name)
            for batch in x:
                model(batch)
        factors, scale, zero_point = model[0].obs.calculate_qparams({"is_symmetric": symmetric})
        assert_close(factors, expected, rtol=1e-3, atol=0)
        scheme = Affine(block=None, mapping="SYMMETRIC" if symmetric else "ASYMMETRIC")
        wanted = scheme.qparams((x / factors.detach()).numpy(), "float32")
        assert scale.item() == pytest.approx(wanted[0].item(), rel=1e-5)
        assert zero_point.item() == pytest.approx(wanted[1].item(), abs=0 if symmetric else 1)

    def test_smoothquant_starts_each_second_pass_afresh(self):
        from torchao.prototype.smoothquant.core import RunningAbsMaxSmoothQuantObserver

        observer, x = RunningAbsMaxSmoothQuantObserver(torch.ones(1, 2)), torch.tensor([[-4.0, 16]])
        observer(x)
        for size in (10, 1):
            assert observer.calculate_qparams()[0].tolist() == pytest.approx([2, 4])
            observer.compute_smoothing_factor()
            assert observer.calculate_qparams({})[1:] == (None, None)
            observer(size * x)
            assert observer.calculate_qparams({})[1].item() == pytest.approx(size * 6 / 255)

    @parametrize("bias", [True, False])
    def test_nvfp4_keeps_the_largest_input_that_it_saw(self, ao, bias):
        from torchao.prototype.mx_formats import NVFP4DynamicActivationNVFP4WeightConfig as Config

        layer, x = nn.Linear(32, 16, bias), torch.rand(2, 32) / 4
        model = quantized(ao, nn.Sequential(layer), Config(False, step="prepare"))
        for batch in (-2 * x, x):
            assert torch.equal(model(batch), F.linear(batch, layer.weight, layer.bias))
        ao.quantize_(model.append(nn.Linear(16, 16)), config := Config(False, step="convert"))
        weight = model[0].weight
        assert kinds(model, "0") == ["Linear"] and type(model[1].weight) is nn.Parameter
        assert_follows(weight.dequantize(), NVFP4(), layer.weight)
        assert_allclose(weight.act_per_tensor_scale, 2 * x.max() / (448 * 6), rtol=1e-6)
        assert_close(model[0].bias, layer.bias)
        options = weight.act_quant_kwargs
        assert weight.is_swizzled_scales and options.is_swizzled_scales and not weight.requires_grad
        assert not options.use_dynamic_per_tensor_scale and not config.use_dynamic_per_tensor_scale
        assert "in_features=32, out_features=16, weight=NVFP4Tensor" in repr(model[0])
