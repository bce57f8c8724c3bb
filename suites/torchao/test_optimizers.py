"""What surrounds a step of torchao's optimizers. The arithmetic of the low-bit moments is in the records."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from qtest import instantiate_parametrized_tests, parametrize
from qtest.suites.passes.cases import cases

NAMES = [f"{kind}{width}" for kind in ("Adam", "AdamW") for width in ("8bit", "4bit", "Fp8")]


def dynamic_levels(decades, signed):
    """Dettmers, 2015: the middles of equal parts of each decade below 1, twice as many in each next one."""
    counts = [2 ** (decade + (not signed)) for decade in range(decades)]
    middles = [0.1 + 0.9 * (np.arange(count) + 0.5) / count for count in counts]
    sizes = np.concatenate([each * 10.0 ** (decade + 1 - decades) for decade, each in enumerate(middles)])
    return np.sort([0, 1, *sizes, *(-sizes if signed else ())])


@pytest.fixture
def optim():
    from torchao import optim

    with torch.compiler.set_stance("force_eager"):
        yield optim


@instantiate_parametrized_tests
class TestTorchaoMoments:
    @cases(
        "name, options, levels",
        signed_8bit=("OptimState8bit", {}, dynamic_levels(7, True)),
        unsigned_8bit=("OptimState8bit", {"signed": False}, dynamic_levels(7, False)),
        signed_4bit=("OptimState4bit", {}, dynamic_levels(3, True)),
        unsigned_4bit=("OptimState4bit", {"signed": False}, np.arange(1, 17) / 16),
    )
    def test_each_level_is_as_published_and_is_kept(self, optim, name, options, levels):
        state = getattr(optim.adam, name).zeros((len(levels),), block_size=len(levels), **options)
        assert_close(state.qmap, torch.tensor(levels).float(), rtol=1e-5, atol=0)
        assert torch.equal(state.copy_(2 * state.qmap).dequantize(), 2 * state.qmap)

    @cases(
        "name, block",
        **{"8bit": ("OptimState8bit", 256), "4bit": ("OptimState4bit", 128), "fp8": ("OptimStateFp8", 256)},
    )
    def test_slices_and_copies(self, optim, name, block):
        kind = getattr(optim.adam, name)
        state = kind.zeros((8, block // 2)).copy_(torch.randn(8, block // 2))
        values = state.dequantize()
        assert state.block_size == block and (state.scale > 0).all() and values.dtype is torch.float32
        assert state.dequantize(torch.float64).dtype is torch.float64
        assert torch.equal(state[2:6].dequantize(), values[2:6])
        assert torch.equal(kind.zeros(state.shape).copy_(state).dequantize(), values)
        for unaligned in (slice(1, 4), slice(2, 5)):
            with pytest.raises(ValueError, match="block boundary"):
                state[unaligned]
        others = [{"block_size": 32}, *[{"signed": False}] * hasattr(state, "signed")]
        for options in others:
            with pytest.raises(AssertionError):
                kind.zeros(state.shape, **options).copy_(state)


@instantiate_parametrized_tests
class TestTorchaoOptimizerOptions:
    @parametrize("name", [*NAMES, "_AdamW"], name_fn=str)
    def test_small_parameters_train_as_with_torch(self, optim, name):
        """With groups, a schedule, a closure, and a parameter that gets no gradient."""
        start, results = torch.randn(4, 5), []
        for kind in (getattr(optim, name), torch.optim.AdamW if "AdamW" in name else torch.optim.Adam):
            unused, *used = parameters = [nn.Parameter(row.clone()) for row in start]
            own = {"params": used[1:2], "lr": 0.3, "betas": (0.5, 0.6), "weight_decay": 0.2, "eps": 0.1}
            optimizer = kind([{"params": [unused, used[0]]}, own], lr=0.1, amsgrad=True)
            optimizer.add_param_group({"params": used[2:], "amsgrad": False})
            schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
            for size in (1, 0.01, 0.1):

                def closure(size=size, used=used):
                    (loss := size * torch.stack(used).square().sum()).backward()
                    return loss.detach()

                optimizer.zero_grad()
                loss = optimizer.step(closure)
                schedule.step()
            results.append([loss, *parameters])
        assert_close(*results, rtol=1e-4, atol=1e-4)

    @parametrize("name", NAMES, name_fn=str)
    def test_the_block_size_decides_what_is_quantized(self, optim, name):
        parameters = [nn.Parameter(torch.zeros(size)) for size in (4096 + 32, 4096 - 32, 4096 + 16)]
        optimizer = getattr(optim, name)(parameters, block_size=32)
        torch.cat(parameters).sum().backward()
        optimizer.step()
        first, *others = (optimizer.state[each]["exp_avg"] for each in parameters)
        assert first.scale.numel() == 129 and {type(each) for each in others} == {torch.Tensor}
        assert_close(torch.empty(4128).copy_(first), first.dequantize(torch.float64).float())

    @parametrize("name", [*NAMES, "_AdamW"], name_fn=str)
    def test_stochastic_rounding_keeps_steps_that_bfloat16_would_lose(self, optim, name):
        """A step of 2**-10 from 1.5 is an eighth of the way to the next number. 0.04 is over 7 deviations."""
        for options, share in [({}, 0), ({"bf16_stochastic_round": True}, 1 / 8)]:
            signs = torch.tensor([1.0, -1]).repeat(2000).bfloat16()
            parameter = nn.Parameter(1.5 * signs)
            parameter.grad = signs
            getattr(optim, name)([parameter], lr=2**-10, weight_decay=0, **options).step()
            moved = (1.5 - parameter.detach().float() * signs) * 2**7
            assert set(moved.tolist()) <= {0, 1} and float(moved.mean()) == pytest.approx(share, abs=0.04)

    @cases("options", rate={"lr": -1}, eps={"eps": -1}, first={"betas": (1, 0.9)}, second={"betas": (0.9, 1)})
    def test_refuses(self, optim, options):
        with pytest.raises(ValueError, match="Invalid"):
            optim.AdamW8bit([nn.Parameter(torch.ones(1))], **options)

    def test_refuses_a_rate_that_is_no_tensor(self, optim):
        optimizer = optim.Adam8bit([parameter := nn.Parameter(torch.ones(1))], lr=0, eps=0, betas=(0, 0))
        parameter.grad, optimizer.param_groups[0]["lr"] = torch.ones(1), 0.1
        with pytest.raises(RuntimeError, match="lr was changed to a non-Tensor"):
            optimizer.step()

    @parametrize("kind", [torch.optim.SGD, torch.optim.Adam], name_fn=lambda kind: kind.__name__)
    def test_an_int8_weight_takes_small_steps_on_average(self, kind):
        """Each weight but the first, which holds the scale, moves by a quarter of a code."""
        from torchao.prototype.quantized_training.int8 import Int8QuantizedTrainingLinearWeight

        start = torch.full((1, 4001), 10.0).index_fill(1, torch.tensor(0), 127)
        weight = nn.Parameter(Int8QuantizedTrainingLinearWeight.from_float(start))
        weight.grad = (start == 10).float()
        kind([weight], lr=0.25).step()
        moved = (start - torch.empty_like(start).copy_(weight.detach()))[0, 1:]
        assert set(moved.tolist()) == {0, 1} and float(moved.mean()) == pytest.approx(0.25, abs=0.05)
