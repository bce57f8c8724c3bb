"""Known defects of fusion and of folding batch norms."""

import copy
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from qtest.catalog.defects.passes.checks import assert_right, by_fx, by_script, pointwise
from qtest.defects import Raises, defect
from qtest.graph import nodes
from qtest.graph.calls import Call
from qtest.graph.cases import Net
from qtest.graph.interception import run_with
from qtest.graph.predictions import (
    AtNodes,
    Predicted,
    Revision,
    built_as,
    converted_as,
    lowered_as,
    lowered_with,
    together,
    with_other_kernels,
)

OWN_MODULES = "Give each call a module of its own, and tie their weights."


def _followers(node: fx.Node, kinds: tuple[object, ...]) -> list[fx.Node]:
    """The calls of these kinds, at most one of each, that fusion takes into the node's module."""
    user = nodes.sole_user(node)
    if user is None or not nodes.calls(user, *kinds):
        return []
    return [user, *(_followers(user, nodes.RELUS) if nodes.calls(user, *nodes.BATCH_NORMS) else [])]


def _shares_with_fused_call(kinds: tuple[object, ...], node: fx.Node) -> bool:
    return any(_followers(other, kinds) for other in nodes.other_calls(node))


def _follow_as_other_call(kinds: tuple[object, ...], node: fx.Node) -> None:
    fused = next(filter(None, (_followers(other, kinds) for other in nodes.other_calls(node))))
    for follower in fused:
        if nodes.calls(follower, *kinds):
            node = nodes.add_after(node, nodes.module_of(follower) or torch.relu)


def _fused_at_every_call(flows: str, kinds: tuple[object, ...]) -> AtNodes:
    return AtNodes(
        flows=flows,
        when=partial(_shares_with_fused_call, kinds),
        symptom=Predicted(
            instead="what follows one call follows the others too",
            revise=together(built_as(partial(_follow_as_other_call, kinds)), with_other_kernels),
        ),
        workaround=nodes.give_own_module,
    )


_FUSED_BY_FX = _fused_at_every_call("fx_*", (*nodes.BATCH_NORMS, *nodes.RELUS))
_FOLDED_BY_SCRIPT = _fused_at_every_call("script_static script_traced", nodes.BATCH_NORMS)


@defect(
    op="FX: fuse_fx",
    condition="A convolution or linear module is called twice, and a ReLU or batch norm follows one call.",
    symptom=_FUSED_BY_FX.symptom,
    workaround=OWN_MODULES,
    control_is_workaround=True,
    models=_FUSED_BY_FX,
)
def fuse_fx_shared_conv(trigger: bool) -> None:
    """fuse_fx changes the float result when one layer has two call sites."""
    first = pointwise()
    second = first if trigger else copy.deepcopy(first)
    assert_right(by_fx, Net(lambda m, x: m.relu(m.a(x)) + m.b(x), a=first, b=second, relu=nn.ReLU()))


@defect(
    op="TorchScript: fuse_conv_bn_jit",
    condition="A convolution is called twice, and a batch norm follows only one call.",
    symptom=_FOLDED_BY_SCRIPT.symptom,
    workaround=OWN_MODULES,
    control_is_workaround=True,
    models=_FOLDED_BY_SCRIPT,
)
def jit_folds_bn_into_shared_conv(trigger: bool) -> None:
    """Folding a batch norm changes the float result at the convolution's other call site."""
    first = pointwise()
    second = first if trigger else copy.deepcopy(first)
    net = Net(lambda m, x: m.bn(m.a(x)) + m.b(x), a=first, b=second, bn=nn.BatchNorm2d(4))
    assert_right(partial(by_script, traced=False), net)


_INTERNAL_ASSERTION = Raises(r"uses\(\).empty\(\) INTERNAL ASSERT FAILED")


@defect(
    op="TorchScript: fuse_conv_bn_jit",
    condition="In a traced model, one batch norm follows two convolutions.",
    symptom=_INTERNAL_ASSERTION,
    workaround=OWN_MODULES,
    control_is_workaround=True,
    models=AtNodes(
        flows="script_traced",
        when=lambda node: nodes.calls(node, *nodes.BATCH_NORMS) and nodes.other_calls(node),
        symptom=_INTERNAL_ASSERTION,
        workaround=nodes.give_own_module,
    ),
)
def jit_traced_shared_bn(trigger: bool) -> None:
    """Folding hits an internal assertion when a traced batch norm is called twice."""
    first = nn.BatchNorm2d(4)
    second = first if trigger else copy.deepcopy(first)
    net = Net(lambda m, x: m.p(m.a(x)) + m.q(m.b(x)), a=pointwise(), b=pointwise(), p=first, q=second)
    assert_right(by_script, net)


def _follows_grouped_transposed(node: fx.Node) -> bool:
    return (
        nodes.calls(node, *nodes.BATCH_NORMS)
        and nodes.calls(nodes.operand(node), *nodes.TRANSPOSED)
        and nodes.module_of(nodes.operand(node)).groups > 1
    )


def _keep_apart(norm: fx.Node) -> None:
    nodes.add_before(norm, nn.Identity())


_SIZES_DIFFER = Raises("The size of tensor a .* must match the size of tensor b")


@defect(
    op="eager, FX: fuse_convtranspose_bn",
    condition="A transposed convolution with more than one group is followed by a batch norm.",
    symptom=_SIZES_DIFFER,
    workaround="Put an nn.Identity between the two, so that they stay apart.",
    control_is_workaround=True,
    report="https://github.com/pytorch/pytorch/issues/180995",
    models=AtNodes(
        flows="fx_static fx_dynamic fx_weight_only eager_static",
        when=_follows_grouped_transposed,
        symptom=_SIZES_DIFFER,
        workaround=_keep_apart,
    ),
)
def fuse_grouped_deconv_bn(trigger: bool) -> None:
    """A grouped ConvTranspose cannot be fused with its batch norm."""
    between = [] if trigger else [nn.Identity()]
    assert_right(by_fx, nn.Sequential(nn.ConvTranspose2d(4, 4, 1, groups=2), *between, nn.BatchNorm2d(4)))


def _follows_linear_on_rank_3(node: fx.Node) -> bool:
    return (
        nodes.calls(node, nn.BatchNorm1d)
        and nodes.calls(nodes.operand(node), nn.Linear)
        and len(nodes.shape(node)) == 3
    )


def _normalize_last_axis(norm: fx.Node) -> None:
    nodes.add_before(norm, "transpose", 1, 2)
    nodes.add_after(norm, "transpose", 1, 2)


def _normalize_as_images(norm: fx.Node) -> None:
    old = nodes.module_of(norm)
    new = nn.BatchNorm2d(old.num_features, old.eps, affine=old.affine)
    new.load_state_dict(old.state_dict())
    nodes.set_module(norm, new)
    nodes.add_before(norm, "unsqueeze", 3)
    nodes.add_after(norm, "squeeze", 3)


def _with_channels_last(call: Call) -> Any:
    result, *statistics = run_with(call, input=call.args[0].transpose(1, 2))
    return result.transpose(1, 2), *statistics


def _on_last_axis(flows: str, revise: Revision) -> AtNodes:
    symptom = Predicted(
        instead="the norm acts on the last dimension", revise=together(revise, with_other_kernels)
    )
    return AtNodes(
        flows=flows, when=_follows_linear_on_rank_3, symptom=symptom, workaround=_normalize_as_images
    )


_FOLDED_ON_LAST_AXIS = (
    _on_last_axis("fx_static fx_dynamic fx_weight_only eager_static", built_as(_normalize_last_axis)),
    # Training keeps the norm apart, so only the conversion goes wrong.
    _on_last_axis("fx_qat", converted_as(_normalize_last_axis)),
    _on_last_axis("eager_qat", lowered_with("aten::native_batch_norm", _with_channels_last)),
)


@defect(
    op="eager, FX: fuse_linear_bn",
    condition="Linear is followed by BatchNorm1d on a 3-D input whose last two dimensions are equally long.",
    symptom=_FOLDED_ON_LAST_AXIS[0].symptom,
    workaround="Use a BatchNorm2d, with a last dimension of 1 added around it.",
    control_is_workaround=True,
    models=_FOLDED_ON_LAST_AXIS,
)
def fuse_linear_bn_wrong_axis(trigger: bool) -> None:
    """A batch norm over the second dimension is folded into a linear layer that acts on the last."""
    if trigger:
        model: nn.Module = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6))
    else:
        model = Net(
            lambda m, x: m.bn(m.a(x).unsqueeze(3)).squeeze(3), a=nn.Linear(4, 6), bn=nn.BatchNorm2d(6)
        )
    assert_right(by_fx, model, 8, 6, 4)


def _relus_after_shared_linear(node: fx.Node) -> list[fx.Node]:
    is_shared = nodes.calls(node, F.linear) and len(node.users) > 1
    return [user for user in node.users if is_shared and nodes.calls(user, nn.ReLU, F.relu)]


def _keep_relus_apart(linear: fx.Node) -> None:
    for relu in _relus_after_shared_linear(linear):
        nodes.add_before(relu, nn.Identity())


def _add_relu(linear: fx.Node) -> None:
    nodes.add_after(linear, torch.relu)


_RELU_FOR_ALL_USERS = Predicted(
    instead="every user of the linear result gets it after the ReLU",
    revise=together(
        lowered_as(_relus_after_shared_linear, _add_relu),
        with_other_kernels,
    ),
)


@defect(
    op="FX: convert_fx",
    condition="The result of a dynamically quantized `F.linear` goes to a ReLU and to something else.",
    symptom=_RELU_FOR_ALL_USERS,
    workaround="Put an nn.Identity before the ReLU, or use `nn.Linear`.",
    control_is_workaround=True,
    models=AtNodes(
        flows="fx_dynamic",
        when=_relus_after_shared_linear,
        symptom=_RELU_FOR_ALL_USERS,
        workaround=_keep_relus_apart,
    ),
)
def fx_dynamic_fuses_shared_relu(trigger: bool) -> None:
    """Lowering fuses a ReLU into a dynamic F.linear, whose other users then get no negative values."""
    from torch.ao import quantization as tq

    def forward(m: Any, x: Any) -> Any:
        y = F.linear(x, m.weight)
        return F.relu(y if trigger else m.same(y)) + y

    dynamic = tq.QConfigMapping().set_global(tq.default_dynamic_qconfig)
    model = Net(forward, weight=torch.randn(4, 4) / 4, same=nn.Identity())
    assert_right(partial(by_fx, mapping=dynamic), model, 6, 4)
