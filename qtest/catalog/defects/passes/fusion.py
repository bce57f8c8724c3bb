"""Known defects of fusion and of folding batch norms."""

from torch import nn

from qtest.catalog.defects.passes.checks import assert_right, pointwise
from qtest.defects import ENGINES, Raises, defect
from qtest.graph.cases import Net
from qtest.graph.symptoms import CHANGES_FLOAT, FAR_FROM_FLOAT, NOISE, WRONG_KERNELS


@defect(
    op="FX: fuse_fx",
    backends=ENGINES,
    condition="A convolution or linear module is called twice, and a ReLU or batch norm follows one call.",
    symptom=(CHANGES_FLOAT, FAR_FROM_FLOAT, WRONG_KERNELS),
    workaround="Give each call a module of its own, and tie their weights.",
)
def fuse_fx_shared_conv(trigger: bool) -> None:
    """fuse_fx changes the float result when one layer has two call sites."""
    first = pointwise()
    second = first if trigger else pointwise()
    assert_right("fx_static", Net(lambda m, x: m.relu(m.a(x)) + m.b(x), a=first, b=second, relu=nn.ReLU()))


@defect(
    op="eager, FX: fuse_convtranspose_bn",
    backends=ENGINES,
    condition="A transposed convolution with more than one group is followed by a batch norm.",
    symptom=Raises("The size of tensor a .* must match the size of tensor b"),
    workaround="Put an nn.Identity between the two, so that they stay apart.",
    report="https://github.com/pytorch/pytorch/issues/180995",
)
def fuse_grouped_deconv_bn(trigger: bool) -> None:
    """A grouped ConvTranspose cannot be fused with its batch norm."""
    conv = nn.ConvTranspose2d(4, 4, 1, groups=2 if trigger else 1)
    assert_right("eager_static", nn.Sequential(conv, nn.BatchNorm2d(4)))


@defect(
    op="eager, FX: fuse_linear_bn",
    backends=ENGINES,
    condition="Linear is followed by BatchNorm1d on a 3-D input whose last two dimensions are equally long.",
    symptom=(CHANGES_FLOAT, WRONG_KERNELS, *NOISE),
    workaround="Put an nn.Identity between the two, so that they stay apart.",
)
def fuse_linear_bn_wrong_axis(trigger: bool) -> None:
    """A batch norm over the second dimension is folded into a linear layer that acts on the last."""
    shape = (8, 6, 4) if trigger else (8, 4)
    assert_right("eager_static", nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6)), shape)
