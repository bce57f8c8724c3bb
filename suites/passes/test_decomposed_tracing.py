"""What export sees of the decomposed operators: their meta kernels, and the input that they refuse.

The op-level suites check the values that these operators compute.
"""

from functools import partial

import pytest
import torch
from torch.ao.quantization.fx._decomposed import quantized_decomposed_lib  # noqa: F401
from torch.utils._pytree import tree_leaves, tree_map_only

from qtest import instantiate_parametrized_tests, parametrize
from qtest.catalog.defects.passes.compatibility import per_token_meta_dtypes
from qtest.defects import known

pytestmark = pytest.mark.flow("fx")


def valid_calls():
    """The arguments of each operator by name, in the order of its schema."""
    x, one, bounds = torch.ones(2, 4), torch.ones(1), {"low": -128, "high": 127}
    grids = {
        "per_tensor.default": {"scale": 1.0, "zero_point": 1, **bounds},
        "per_tensor.tensor": {"scale": one, "zero_point": one.long(), **bounds},
        "per_tensor.tensor2": {
            "scale": one,
            "zero_point": one.long(),
            "low": -one.long(),
            "high": one.long(),
        },
        "per_channel.default": {"scale": x[0], "zero_point": x[0].long(), "axis": 1, **bounds},
        "per_token.default": {"scale": x[:, :1], "zero_point": x[:, :1], **bounds},
        "per_channel_group.default": {"scale": x[:, :2], "zero_point": x[:, :2], **bounds},
    }
    calls = {}
    for name, grid in grids.items():
        rest = {**grid, "dtype": torch.int8, **({"group": 2} if "group" in name else {})}
        output = {"output": torch.float64} if name.startswith(("per_token", "per_channel_group")) else {}
        calls |= {
            f"quantize_{name}": {"x": x, **rest},
            f"dequantize_{name}": {"x": x.char(), **rest, **output},
        }
    for kind in ("", "_symmetric"):
        calls[f"choose_qparams{kind}.tensor"] = {"x": x, **bounds, "eps": 1e-5, "dtype": torch.int8}
    for name in ("choose_qparams_per_token", "choose_qparams_per_token_asymmetric"):
        calls[f"{name}.default"] = {"x": x, "dtype": torch.int8}
    calls["fake_quant_per_channel.default"] = {"x": x, **grids["per_channel.default"]}
    calls["convert_element_type.no_fuse"] = {"x": x, "dtype": torch.int8}
    return calls


def call(name, device, options=None, **changes):
    packet, overload = name.split(".")
    arguments = tree_map_only(torch.Tensor, lambda x: x.to(device), valid_calls()[name] | changes)
    return getattr(getattr(torch.ops.quantized_decomposed, packet), overload)(
        *arguments.values(), **options or {}
    )


X, BOTH, REAL = torch.ones(2, 4), ("cpu", "meta"), ("cpu",)
TENSOR_GRIDS = [f"{way}quantize_per_tensor.{kind}" for way in ("", "de") for kind in ("tensor", "tensor2")]
CHANNELS = ["quantize_per_channel.default", "dequantize_per_channel.default"]
GROUPS = ["quantize_per_channel_group.default", "dequantize_per_channel_group.default"]
CHOOSERS = ["choose_qparams.tensor", "choose_qparams_symmetric.tensor"]
BOUNDED = [*CHANNELS, "quantize_per_token.default"]
FROM_FLOAT = ["quantize_per_tensor.default", *TENSOR_GRIDS[:2], CHANNELS[0], "fake_quant_per_channel.default"]
# Operators, devices, the arguments that are wrong, and what the error says.
REFUSALS = {
    "double_input": ([*FROM_FLOAT, CHOOSERS[0]], BOTH, {"x": X.double()}, "to have dtype torch.float32"),
    "double_input_to_choose": (CHOOSERS, REAL, {"x": X.double()}, "to have dtype torch.float32/16"),
    "other_integers": ([*TENSOR_GRIDS[2:], CHANNELS[1]], BOTH, {"x": X.byte()}, "to have dtype:? torch.int8"),
    "two_scales": (TENSOR_GRIDS, BOTH, {"scale": X[:, 0]}, "scale tensor to be one element"),
    "two_zero_points": (TENSOR_GRIDS, BOTH, {"zero_point": X[:, 0]}, "zero_point tensor to be one element"),
    "axis": ([*CHANNELS, FROM_FLOAT[-1]], BOTH, {"axis": 2}, "Expecting axis to be < 2"),
    "low": (BOUNDED, BOTH, {"low": -129}, "quant_min out of bounds"),
    "high": (BOUNDED, BOTH, {"high": 128}, "quant_max out of bounds"),
    "high_per_tensor": (FROM_FLOAT[:1], REAL, {"high": 128}, "quant_max out of bounds"),
    "high_per_token": (["dequantize_per_token.default"], ("meta",), {"high": 128}, "quant_max out of bounds"),
    "empty_range": (CHOOSERS, REAL, {"low": 0, "high": 0}, "strictly less than"),
    "empty_range_traced": (CHOOSERS[:1], ("meta",), {"low": 0, "high": 0}, "smaller than quant_max"),
    "target": (CHOOSERS, REAL, {"dtype": torch.int64}, "Expecting target dtype to be one of"),
    "token_scales": (BOUNDED[2:], REAL, {"scale": X}, "num_tokens: 2 scales"),
    "token_zero_points": (BOUNDED[2:], REAL, {"zero_point": X}, "num_tokens: 2 zero_points"),
    "group_of_one": (GROUPS, BOTH, {"group": 1}, "group_size must be > 1"),
    "uneven_groups": (GROUPS, BOTH, {"group": 3}, "must be divisible by group_size"),
    "long_groups": (GROUPS, BOTH, {"group": 8}, "must be divisible by group_size"),
    "grouped_rank": (GROUPS, BOTH, {"x": X[None]}, "must be 2-dimensional"),
    "nan": (GROUPS[:1], REAL, {"x": X * torch.nan}, "must not contain NaNs"),
}


def assert_dtypes(results, expected):
    assert [x.dtype for x in results] == expected, "the dtypes differ"


@instantiate_parametrized_tests
class TestDecomposedTracing:
    @parametrize("name", list(valid_calls()), name_fn=lambda name: name.replace(".", "_"))
    def test_meta_kernel_predicts_the_result(self, name):
        variants = [{}]
        if name in FROM_FLOAT[:-1] or name in CHOOSERS:
            variants += [{"x": X.half()}, {"x": X.bfloat16()}]
        if name.startswith(("dequantize_per_tensor", CHANNELS[1])):
            variants += [{"options": {"out_dtype": torch.float64}}]
        if name.startswith("choose_qparams_per_token"):
            variants += [{"x": torch.ones(3, 2, 4)}]
        if name in GROUPS:  # One group may be asked to be longer than the row.
            variants += [{"group": 8, "scale": X[:, :1], "zero_point": X[:, :1]}]
        for changes in variants:
            real, traced = (tree_leaves(call(name, device, **changes)) for device in BOTH)
            assert [x.shape for x in traced] == [x.shape for x in real], changes
            wide = partial(assert_dtypes, traced, [torch.float64, torch.int64])
            with known(per_token_meta_dtypes, when=name == "choose_qparams_per_token.default", instead=wide):
                assert_dtypes(traced, [x.dtype for x in real])

    @parametrize("fault", list(REFUSALS), name_fn=str)
    def test_refuses(self, fault):
        names, devices, changes, message = REFUSALS[fault]
        for name in names:
            for device in devices:
                with pytest.raises(AssertionError, match=message):
                    call(name, device, **changes)

    def test_refuses_dtypes_without_bounds(self):
        for name, device in [
            (FROM_FLOAT[0], "cpu"),
            ("dequantize_per_tensor.default", "cpu"),
            (TENSOR_GRIDS[2], "meta"),
        ]:
            with pytest.raises(ValueError, match="Unsupported dtype"):
                call(name, device, x=X, dtype=torch.float32)
        with pytest.raises(AssertionError, match=r"Expecting input to have dtype: torch\.int8"):
            call("dequantize_per_tensor.default", "cpu", x=X)
        with pytest.raises(Exception, match="unsupported dtype in choose_qparams_per_token"):
            call("choose_qparams_per_token.default", "cpu", dtype=torch.uint8)

    def test_fake_quantize_passes_gradients_up_to_both_bounds(self):
        x = torch.tensor([[-1.5, -1.0, 1.0, 1.5]], requires_grad=True)
        grid = {"scale": X[0].double() / 2, "low": -1, "high": 3}
        output = call("fake_quant_per_channel.default", "cpu", x=x, **grid)
        output.backward(torch.tensor([[1.0, 2, 3, 4]]))
        assert (output.tolist(), output.dtype, x.grad.tolist()) == ([[-1, -1, 1, 1]], x.dtype, [[0, 2, 3, 0]])

    @parametrize("name", [CHANNELS[1], GROUPS[1]], name_fn=lambda name: name.partition(".")[0])
    def test_zero_points_may_be_left_out(self, name):
        scale = valid_calls()[name]["scale"] / 4
        assert call(name, "cpu", scale=scale, zero_point=None).unique().tolist() == [0.25]

    @parametrize("name", GROUPS, name_fn=lambda name: name.partition(".")[0])
    def test_one_long_group_holds_a_whole_row(self, name):
        """With three rows, the length of a row cannot be mistaken for their number."""
        scale, x = torch.tensor([[1.0], [0.5], [0.25]]), torch.full((3, 4), 4.0)
        changes = {
            "x": x if name == GROUPS[0] else x.char(),
            "scale": scale,
            "zero_point": scale * 0,
            "group": 8,
        }
        assert torch.equal(
            call(name, "cpu", **changes).float(), x / scale if name == GROUPS[0] else x * scale
        )

    def test_each_row_of_each_sequence_is_a_token(self):
        x = torch.tensor([[[0.0, 0.0, 0.0]], [[254.0, -127.0, 2.0]]]).repeat(1, 4, 1)
        for dtype in (torch.float32, torch.float16):
            scale, _ = call("choose_qparams_per_token.default", "cpu", x=x.to(dtype))
            torch.testing.assert_close(
                scale, torch.tensor([1e-5 / 127, 2]).view(2, 1, 1).expand(2, 4, 1), atol=0, rtol=1e-6
            )
        integers = call("quantize_per_token.default", "cpu", x=x, scale=scale, zero_point=scale * 0)
        assert integers[1].tolist() == [[127, -64, 1]] * 4
