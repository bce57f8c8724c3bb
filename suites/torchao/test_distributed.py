"""Sharding and gathering of torchao's tensors, in a group whose ranks all hold what this process holds."""

import contextlib
import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.testing import assert_close

from qtest import instantiate_parametrized_tests, parametrize
from qtest.reference.float_schemes import TrainingFloat8
from qtest.suites.passes.cases import cases
from qtest.suites.passes.pt2e.estimates import assert_follows

pytestmark = [pytest.mark.usefixtures("ao"), pytest.mark.skipif(not dist.is_available(), reason="no c10d")]


@contextlib.contextmanager
def ranks(count):
    """torch's fake backend, which needs no network."""
    from torch._C._distributed_c10d import FakeProcessGroup
    from torch.distributed.device_mesh import init_device_mesh

    def group(common, options):
        return FakeProcessGroup._create_internal(common.group_rank, common.group_size, options)

    dist.Backend.register_backend("fake", group, extended_api=True, devices=["cpu"])
    dist.init_process_group("fake", rank=0, world_size=count, store=dist.HashStore())
    try:
        yield init_device_mesh("cpu", (count,))
    finally:
        dist.destroy_process_group()


def nf4(x):
    from torchao.quantization import to_nf4

    return to_nf4(x, 16, 2), lambda t: t.get_original_weight()


def microscaled(x):
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    return MXTensor.to_mx(x, torch.float8_e4m3fn), lambda t: t.dequantize()


def float8(x):
    from torchao.float8.float8_scaling_utils import hp_tensor_to_float8_dynamic

    return hp_tensor_to_float8_dynamic(x, torch.float8_e4m3fn, None), lambda t: t.to_original_precision()


def moments(name):
    def make(x):
        from torchao.optim import adam

        return getattr(adam, name).zeros(x.shape, block_size=32).copy_(x), lambda t: t.dequantize()

    return make


def for_gathering(model):
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training

    return convert_to_float8_training(model, config=Float8LinearConfig(enable_fsdp_float8_all_gather=True))


@instantiate_parametrized_tests
class TestTorchaoDistributed:
    @cases(
        "make",
        nf4=nf4,
        mx=microscaled,
        float8=float8,
        **{name: moments(name) for name in ("OptimState8bit", "OptimState4bit", "OptimStateFp8")},
    )
    def test_gathering_joins_the_rows(self, make):
        (shard, dense), collectives = make(torch.randn(4, 32)), torch.ops._c10d_functional
        with ranks(2) as mesh:
            gathered = collectives.all_gather_into_tensor(shard, 2, mesh.get_group().group_name)
            gathered = collectives.wait_tensor(gathered)
            if make is not microscaled:
                gathered = collectives.wait_tensor(collectives._wrap_tensor_autograd(gathered))
        assert type(gathered) is type(shard) and torch.equal(dense(gathered), dense(shard).repeat(2, 1))

    def test_scattering_sends_every_part_of_an_nf4_tensor(self):
        from torchao.quantization.quantize_.workflows.nf4.nf4_tensor import NF4_OPS_TABLE

        def scatter(outputs, inputs, group):
            return outputs[0].copy_(inputs[0][1]), group

        x = torch.randn(2, 32)
        (target, dense), sources = nf4(x), [nf4(x.flip(dim))[0] for dim in (0, 1)]
        _, work = NF4_OPS_TABLE[torch.ops.c10d.scatter_.default](scatter, ([target], [sources], "group"), {})
        assert_close(dense(target), dense(sources[1]))
        assert work == "group"

    def test_fsdp_gathers_an_nf4_weight(self):
        shard, dense = nf4(torch.randn(4, 32))
        with ranks(2) as mesh:
            parts, metadata = shard.fsdp_pre_all_gather(mesh)
        parts = [each.repeat(2) for each in parts]
        whole, kept = shard.fsdp_post_all_gather(parts, metadata, torch.float32)
        assert torch.equal(dense(whole), dense(shard).repeat(2, 1)) and list(kept) == parts
        assert shard.fsdp_post_all_gather(parts, metadata, torch.float32, out=whole) is None
        for place in range(3):
            moved = [each.clone() if index == place else each for index, each in enumerate(parts)]
            with pytest.raises(AssertionError, match="Expects out's data"):
                shard.fsdp_post_all_gather(moved, metadata, torch.float32, out=whole)

    @parametrize("ahead", [False, True])
    def test_fsdp_gathers_a_weight_in_float8(self, ahead):
        from torch.distributed.tensor import DTensor, Shard
        from torchao.float8 import precompute_float8_dynamic_scale_for_fsdp

        model = nn.Sequential(nn.Linear(4, 2), nn.Linear(2, 8), nn.ReLU())
        weights = [layer.weight.detach().clone() for layer in model[:2]]
        precompute_float8_dynamic_scale_for_fsdp(for_gathering(model))
        with ranks(1) as mesh:
            for layer in model[:2]:
                layer.weight = nn.Parameter(DTensor.from_local(layer.weight.detach(), mesh, [Shard(0)]))
            if ahead:
                precompute_float8_dynamic_scale_for_fsdp(model)
            for layer, weight in zip(model[:2], weights, strict=True):
                shard = layer.weight._local_tensor
                assert (shard._precomputed_scale is not None) is ahead
                parts, scales = shard.fsdp_pre_all_gather(mesh)
                whole, _ = shard.fsdp_post_all_gather(parts, scales, torch.float32)
                assert_follows(whole.to_original_precision(), TrainingFloat8(), weight)
                for out in (whole, DTensor.from_local(whole, mesh, [Shard(0)])):
                    shard.fsdp_post_all_gather(parts, (doubled := 2 * scales[0],), torch.float32, out=out)
                    assert getattr(out, "_local_tensor", out)._scale is doubled

    def test_a_weight_for_gathering_keeps_its_class_through_sharding(self):
        weight = for_gathering(nn.Linear(4, 4)).weight.detach()
        kept = [weight[:2], weight.clone(), weight.view(-1), weight.split(2)[0], weight.new_zeros(2)]
        kept += [torch.empty_like(weight), weight.as_strided((2,), (1,)), weight.double()]
        assert {type(each) for each in kept} == {type(weight)} and type(weight + weight) is torch.Tensor

    def test_fsdp_gathers_the_weights_of_int8_training_in_its_precision(self):
        from torch.distributed.fsdp import MixedPrecisionPolicy
        from torchao.prototype.quantized_training import int8, int8_mixed_precision

        values, config = (
            torch.randn(3, 8),
            int8_mixed_precision.Int8MixedPrecisionTrainingConfig(output=False),
        )
        stored = int8.Int8QuantizedTrainingLinearWeight.from_float(values)
        mixed = int8_mixed_precision.Int8MixedPrecisionTrainingLinearWeight(values, config)
        for shard, dense in [(stored, type(stored).dequantize), (mixed, type(mixed).to_original)]:
            for policy, dtype in [
                (None, torch.float32),
                (MixedPrecisionPolicy(torch.float64), torch.float64),
            ]:
                parts = shard.fsdp_pre_all_gather(None, mp_policy=policy)
                whole, _ = shard.fsdp_post_all_gather(*parts, dtype)
                assert_close(dense(whole), dense(shard).to(dtype), rtol=2**-22, atol=0)
        assert whole.config == config and mixed.fsdp_post_all_gather(*parts, dtype, out=whole) is None

    def test_fsdp_gathers_a_bitnet_weight_in_two_bits(self):
        from torchao.prototype.quantized_training.bitnet import BitNetTrainingLinearWeight

        weight, x = BitNetTrainingLinearWeight(torch.randn(3, 8)), torch.randn(2, 8, requires_grad=True)
        with ranks(1) as mesh:
            packed, _ = weight.fsdp_post_all_gather(*weight.fsdp_pre_all_gather(mesh), torch.float32)
        outputs = [nn.functional.linear(x, each, torch.ones(3)) for each in (weight, packed)]
        assert_close(*outputs)
        assert_close(*(torch.autograd.grad(output.square().sum(), x) for output in outputs))

    @parametrize("prepared", [False, True])
    def test_tensor_parallel_layers_compute_as_whole_ones(self, prepared):
        from torch.distributed.tensor import Replicate
        from torch.distributed.tensor.parallel import parallelize_module
        from torchao.float8 import Float8LinearConfig, convert_to_float8_training
        from torchao.float8 import float8_tensor_parallel as styles

        layers = nn.Sequential(nn.Linear(16, 16, bias=False), nn.ReLU(), nn.Linear(16, 16, bias=False))
        whole = convert_to_float8_training(layers, config=Float8LinearConfig(emulate=True))
        split, x = copy.deepcopy(whole), torch.randn(16, 16, requires_grad=True)
        with ranks(1) as mesh:
            plan = {"0": styles.Float8ColwiseParallel(), "2": styles.Float8RowwiseParallel()}
            parallelize_module(split, mesh, plan)
            if prepared:
                layouts = {"input_layouts": Replicate(), "desired_input_layouts": Replicate()}
                parallelize_module(split, mesh, styles.PrepareFloat8ModuleInput(**layouts))
            outputs = [model(x) for model in (split, whole)]
            assert_close(*outputs)
            assert_close(*(torch.autograd.grad(output.square().sum(), x) for output in outputs))
            for style in plan.values():
                with pytest.raises(ValueError, match="Expecting module to be Float8Linear"):
                    parallelize_module(nn.Linear(2, 2), mesh, style)
