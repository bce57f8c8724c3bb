"""`fuse_modules`: the folded numbers, the modules left behind, and what it refuses."""

import re
from functools import partial

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import intrinsic
from torch.ao.quantization import fuser_method_mappings as fusers
from torch.ao.quantization.utils import MatchAllNode

from qtest import instantiate_parametrized_tests, parametrize
from qtest.graph.assertions import assert_preserves_float
from qtest.graph.cases import SHAPES, layer_of_rank, randomize_norms
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.eager.parts import leaves
from qtest.suites.passes.inputs import images

pytestmark = pytest.mark.flow("eager")


def block(kind, rank, *, relu=False, bias=True, **norm_options):
    layer = nn.Linear(4, 6, bias) if kind == "Linear" else layer_of_rank(kind, rank, 4, 6, 2, bias=bias)()
    norm = layer_of_rank("BatchNorm", rank or 1, **{"num_features": 6, "eps": 0.3, **norm_options})()
    return randomize_norms(nn.Sequential(layer, norm, *([nn.ReLU()] if relu else [])))


def whole(model):
    return [name for name, _ in model.named_children()]


conv_bn, conv_bn_relu, linear_bn = (
    partial(block, "Conv", 2),
    partial(block, "Conv", 2, relu=True),
    partial(block, "Linear", 0),
)
each_trainable_block = cases("build", conv_bn=conv_bn, conv_bn_relu=conv_bn_relu, linear_bn=linear_bn)


@instantiate_parametrized_tests
class TestQuantizeEager:
    @cases(
        "kind, rank",
        linear=("Linear", 0),
        **{
            f"{kind.lower()}{rank}d": (kind, rank) for kind in ("Conv", "ConvTranspose") for rank in (1, 2, 3)
        },
    )
    @parametrize("bias", [True, False])
    def test_folded_weights(self, kind, rank, bias):
        model = block(kind, rank, bias=bias).eval()
        fused = tq.fuse_modules(model, whole(model))
        assert leaves(fused) == f"{type(model[0]).__name__} Identity"
        expected = by_hand.fold(*model, axis=1 if kind == "ConvTranspose" else 0)
        torch.testing.assert_close((fused[0].weight, fused[0].bias), expected)

    @parametrize("rank", [1, 2, 3])
    @parametrize("relu", [True, False])
    def test_fusion_for_training_keeps_the_norm(self, rank, relu):
        model = block("Conv", rank, relu=relu)
        fused = tq.fuse_modules_qat(model, whole(model))
        assert type(fused[0]) is getattr(intrinsic, f"ConvBn{'ReLU' if relu else ''}{rank}d")
        assert all(module.training for module in fused.modules())
        assert_preserves_float(model, fused, (torch.randn(SHAPES[rank]),))

    def test_several_nested_groups(self):
        model = nn.Sequential(nn.Sequential(conv_bn_relu()), nn.BatchNorm2d(6), nn.ReLU()).eval()
        fused = tq.fuse_modules(model, [["0.0.0", "0.0.1", "0.0.2"], ["1", "2"]])
        assert [type(fused[0][0][0]), type(fused[1])] == [intrinsic.ConvReLU2d, intrinsic.BNReLU2d]
        assert leaves(fused) == "Conv2d ReLU Identity Identity BatchNorm2d ReLU Identity"
        assert not fused[2].training
        assert_preserves_float(model, fused, (images(),))

    @cases("fuse", inference=tq.fuse_modules, training=tq.fuse_modules_qat)
    def test_fusion_copies_unless_in_place(self, fuse):
        model = conv_bn().eval()
        assert fuse(model, whole(model)) is not model and type(model[1]) is nn.BatchNorm2d
        assert fuse(model, whole(model), inplace=True) is model and type(model[1]) is nn.Identity

    def test_outer_hooks_move_to_the_fused_module(self):
        model = nn.Sequential(nn.Conv2d(4, 6, 2), nn.ReLU()).eval()
        model[0].register_forward_pre_hook(lambda module, inputs: inputs[0] + 1)
        model[1].register_forward_hook(lambda module, inputs, output: output * 2)
        fused = tq.fuse_modules(model, whole(model))
        assert (len(fused[0]._forward_pre_hooks), len(fused[0]._forward_hooks)) == (1, 1)
        assert_preserves_float(model, fused, (images(),))

    def test_hooks_of_three_modules_run_once(self):
        model = conv_bn_relu()
        model[0].register_forward_pre_hook(lambda module, inputs: inputs[0] + 1)
        model[2].register_forward_hook(lambda module, inputs, output: output * 2)
        assert_preserves_float(model, tq.fuse_modules_qat(model, whole(model)), (images(),))

    def test_placeholders_take_the_mode_of_the_first_module(self):
        model = nn.Sequential(nn.Linear(4, 4).eval(), nn.ReLU())
        assert not tq.fuse_modules(model, whole(model))[1].training
        assert fusers.get_fuser_method((nn.Linear, nn.BatchNorm1d)) is fusers.fuse_linear_bn

    @cases("fuse, training", inference=(tq.fuse_modules, False), training=(tq.fuse_modules_qat, True))
    def test_users_own_fusion(self, fuse, training):
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        extra = {(nn.Linear, nn.Tanh): lambda is_qat, *parts: intrinsic.LinearTanh(*parts).train(is_qat)}
        fused = fuse(model, whole(model), fuse_custom_config_dict={"additional_fuser_method_mapping": extra})
        assert (type(fused[0]), fused[0].training) == (intrinsic.LinearTanh, training)
        assert leaves(fuse(model, whole(model), fuser_func=lambda parts, *_: parts[::-1])) == "Tanh Linear"
        with pytest.raises(AssertionError, match="did not find fuser method"):
            fuse(model, whole(model))

    @cases(
        "build",
        conv_bn=conv_bn,
        conv_bn_relu=conv_bn_relu,
        linear_bn=linear_bn,
        transposed=partial(block, "ConvTranspose", 2),
    )
    def test_fusion_needs_one_mode(self, build):
        model = build().eval()
        model[-1].train()
        with pytest.raises(AssertionError, match="must be in the same mode"):
            tq.fuse_modules(model, whole(model))

    @each_trainable_block
    @cases(
        "options, message",
        channels=({"num_features": 5}, "must match num_features"),
        not_affine=({"affine": False}, "affine set to True"),
        no_statistics=({"track_running_stats": False}, "tracking_running_stats set to True"),
    )
    def test_fusion_for_training_refuses_other_norms(self, build, options, message):
        model = build(**options)
        with pytest.raises(AssertionError, match=message):
            tq.fuse_modules_qat(model, whole(model))

    def test_fusion_refuses_other_layers(self):
        with pytest.raises(Exception, match="not yet supported in QAT"):
            tq.fuse_modules_qat(block("ConvTranspose", 2), ["0", "1"])
        with pytest.raises(NotImplementedError, match="Cannot fuse train modules"):
            fusers.fuse_conv_bn(True, *block("ConvTranspose", 2))
        for training, word in ((True, "train"), (False, "eval")):
            with pytest.raises(NotImplementedError, match=f"Cannot fuse {word} modules"):
                fusers.fuse_conv_bn_relu(training, *block("ConvTranspose", 2, relu=True))

    def test_fuser_lookup_prefers_the_most_exact_pattern(self):
        table = {
            (nn.ReLU, (MatchAllNode, nn.Conv2d)): "loose",
            (nn.ReLU, (nn.BatchNorm2d, nn.Conv2d)): "exact",
        }
        assert fusers.get_fuser_method_new((nn.ReLU, (nn.BatchNorm2d, nn.Conv2d)), table) == "exact"
        assert fusers.get_fuser_method_new((nn.ReLU, (nn.Tanh, nn.Conv2d)), table) == "loose"
        with pytest.raises(AssertionError, match="did not find fuser method"):
            fusers.get_fuser_method_new((nn.Tanh, (nn.Tanh, nn.Conv2d)), table)

    def test_reversed_fusers_take_their_pattern_from_the_end(self):
        def collect(*arguments):
            return arguments

        assert fusers._reverse2(collect)(True, "relu", "conv") == (True, "conv", "relu")
        assert fusers._reverse3(collect)(False, "relu", ("bn", "conv")) == (False, "conv", "bn", "relu")

    @cases("kind", **{name: name for name in intrinsic.modules.fused.__all__ if "Add" not in name})
    def test_fused_module_checks_each_part(self, kind):
        rank = re.search(r"\dd|$", kind).group()
        makers = {
            "Conv": lambda: getattr(nn, f"Conv{rank}")(1, 1, 1),
            "Linear": lambda: nn.Linear(1, 1),
            "Bn": lambda: getattr(nn, f"BatchNorm{rank}")(1),
            "LeakyReLU": nn.LeakyReLU,
            "ReLU": nn.ReLU,
            "Tanh": nn.Tanh,
        }
        parts = [makers[word]() for word in re.findall("|".join(makers), kind.replace("BN", "Bn"))]
        assert list(getattr(intrinsic, kind)(*parts)) == parts
        for position in range(len(parts)):
            with pytest.raises(AssertionError, match="Incorrect types for input modules"):
                getattr(intrinsic, kind)(*parts[:position], nn.Identity(), *parts[position + 1 :])
