"""torchao's patterns for Inductor: which graphs become one oneDNN kernel, and with which arguments.

The graphs are traced with Inductor's decompositions, and never compiled. Each test goes through a family.
"""

import collections
from dataclasses import dataclass
from functools import partial
from itertools import product
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx

from qtest.defects import unsupported
from qtest.graph import pt2e
from qtest.graph.stages import tensors
from qtest.suites.passes.pt2e.onednn import InFloat

pytestmark = [pytest.mark.torchao, pytest.mark.flow("pt2e")]

FLOAT8 = torch.float8_e4m3fn
DTYPES, BOTH = (torch.float32, torch.bfloat16), (False, True)
IMAGES, FILTERS, MATRIX = (2, 4, 3, 3), (4, 4, 1, 1), (6, 8)
decomposed, convert = torch.ops.quantized_decomposed, torch.ops.prims.convert_element_type


def small(*shape):
    """Integers from -4 to 4, which every format holds."""
    return (torch.arange(torch.Size(shape).numel()) ** 2 % 19 % 9 - 4).view(shape).float()


@dataclass(frozen=True)
class Format:
    """A graph holds "static" or "dynamic" integers, or "float8", and computes in ``dtype``."""

    kind: str = "static"
    dtype: torch.dtype = torch.float32

    def codes(self, *shape):
        return small(*shape).to(FLOAT8) if self.kind == "float8" else (small(*shape) + 5).to(torch.uint8)

    def dequantized(self, codes):
        if self.kind == "float8":
            return from_float8(codes, 0.5)
        if self.kind == "dynamic":
            grid = torch.full([], 0.5), torch.full([], 5)
            return decomposed.dequantize_per_tensor.tensor(codes, *grid, 0, 255, torch.uint8)
        return decomposed.dequantize_per_tensor(codes, 0.5, 5, 0, 255, torch.uint8)

    def input(self, codes):
        return self.dequantized(codes).to(self.dtype)

    def layer(self, shape, bias=True):
        """A function that gives the weight and the bias."""
        codes, offsets = small(*shape), small(shape[0]).to(self.dtype) if bias else None
        if self.kind == "float8":
            codes = codes.to(FLOAT8)
            return lambda: (from_float8(codes, 0.25).to(self.dtype), offsets)
        grid = 2.0 ** -(torch.arange(shape[0]) % 2 + 2), torch.zeros(shape[0], dtype=torch.int64)
        dequantize = partial(decomposed.dequantize_per_channel, codes.char(), *grid, 0, -128, 127, torch.int8)
        return lambda: (dequantize().to(self.dtype), offsets)

    def output(self, y, quantized=True):
        if not quantized:
            return y
        if self.kind == "float8":
            return to_float8(y, 0.25)
        return decomposed.quantize_per_tensor(y, 0.25, 100, 0, 255, torch.uint8)


def from_float8(codes, scale):
    dequantize = torch.ops.torchao.dequantize_affine_float8_non_decomposed
    return dequantize(codes, torch.full([1], scale))


def to_float8(y, scale):
    quantize = torch.ops.torchao.quantize_affine_float8_non_decomposed
    return quantize(y, torch.full([1], scale))


def formats(*kinds):
    return [Format(kind, dtype) for kind in kinds for dtype in DTYPES]


def traced(function, inputs):
    from torch._inductor.decomposition import select_decomp_table
    from torch._inductor.fx_passes.post_grad import view_to_reshape

    model = make_fx(function, select_decomp_table())(*inputs)
    view_to_reshape(model)
    model.graph.eliminate_dead_code()
    for constant in model.graph.find_nodes(op="get_attr"):
        constant.meta["tensor_meta"] = getattr(model, constant.target)
    return model


@pytest.fixture
def check(monkeypatch):
    """Asserts what a function becomes under torchao's patterns alone, and that its result stays."""
    from torch._inductor.fx_passes import freezing_patterns
    from torchao.quantization.pt2e.inductor_passes import x86

    if not torch.backends.mkldnn.is_available() or torch.ops.mkldnn._is_mkldnn_acl_supported():
        unsupported("the patterns are for oneDNN on x86")
    passes, counts = [], collections.Counter()
    monkeypatch.setattr(freezing_patterns, "pass_patterns", passes)
    monkeypatch.setattr(x86, "counters", {"inductor": counts})
    x86._register_quantization_weight_pack_pass.__wrapped__()

    def assert_becomes(expected, function, *inputs, case=None):
        model, wanted = traced(function, inputs), function(*inputs)
        counts.clear()
        rewrites = sum(each.apply(model.graph) for each in passes)
        calls = [name for name in pt2e.operators(model) if name != "full" and "prepack" not in name]
        assert " ".join(calls).replace("_pointwise", "").replace("_element_type", "") == expected, case
        assert sum(count for name, count in counts.items() if name.endswith("count")) == rewrites, case
        assert all(counts[name.replace("count", "nodes")] >= count for name, count in counts.items()), case
        torch._inductor.pattern_matcher.stable_topological_sort(model.graph)
        got, noted = InFloat(model).run(*inputs), model.graph.output_node().args[0].meta["val"]
        assert got.dtype == wanted.dtype and got.shape == wanted.shape == tensors(noted)[0].shape, case
        # bfloat16 rounds the sums, which may then go to the next code.
        steps = {"rtol": 2**-3 if got.dtype is FLOAT8 else 2**-6, "atol": 1 if got.itemsize == 1 else 2**-5}
        assert torch.allclose(got.float(), wanted.float(), **steps), case

    return assert_becomes


def convolution(form, layer, then, quantized, codes):
    return form.output(then(F.conv2d(form.input(codes), *layer(), 2, 1, 1, 1)), quantized)


def linear(form, layer, then, quantized, codes):
    return form.output(then(F.linear(form.input(codes), *layer())), quantized)


def unchanged(y):
    return y


def added(other, swapped, then, y):
    return then(other + y if swapped else y + other)


def batched(x, weight, bias):
    """What a linear layer becomes on a batch that is not contiguous."""
    y = torch.bmm(x.expand(x.shape), weight.t().expand(len(x), *weight.t().shape))
    return y if bias is None else y + bias


class TestInductorPatterns:
    def test_convolution_and_activation(self, check):
        activations = (unchanged, F.relu, partial(F.hardtanh, min_val=-1.0, max_val=2.0), F.hardswish, F.silu)
        for form, then, quantized in product(formats("static", "float8"), activations, BOTH):
            function = partial(convolution, form, form.layer(FILTERS), then, quantized)
            check("qconv", function, form.codes(*IMAGES), case=(form, then, quantized))

    def test_convolution_of_each_rank_and_layout(self, check):
        def convolve(form, layer, last, codes):
            weight, bias = layer()
            weight = weight.clone(memory_format=torch.channels_last) if last else weight
            return getattr(F, f"conv{codes.ndim - 2}d")(form.input(codes), weight, bias, dilation=2, groups=2)

        for form in formats("static", "float8"):
            check("qconv", partial(convolve, form, form.layer((4, 2, 2, 2)), True), form.codes(*IMAGES))
        form, in_float = Format(), "dequantize_per_channel dequantize_per_tensor convolution"
        check("qconv", partial(convolve, form, form.layer((4, 2, 2), False), False), form.codes(2, 4, 3))
        check(in_float, partial(convolve, form, form.layer((4, 2, 1, 1, 1)), False), form.codes(*IMAGES, 2))

    def test_convolution_and_sum(self, check):
        def residual(form, layer, swapped, then, quantized, codes, other):
            y = F.conv2d(form.input(codes), *layer())
            y = added(form.dequantized(other), swapped, lambda y: y.to(form.dtype), y)
            return form.output(then(y), quantized)

        for form, swapped, then, quantized in product(formats("static"), BOTH, (unchanged, F.relu), BOTH):
            function = partial(residual, form, form.layer(FILTERS), swapped, then, quantized)
            expected = "qconv2d" if quantized else "dequantize_per_tensor qconv2d"
            inputs = form.codes(*IMAGES), form.codes(*IMAGES).flip(1)
            check(expected, function, *inputs, case=(form, swapped, then, quantized))
        form = Format("float8")
        for swapped, then in product(BOTH, (unchanged, F.relu)):
            function = partial(residual, form, form.layer(FILTERS), swapped, then, False)
            inputs = form.codes(*IMAGES), form.codes(*IMAGES)
            check("dequantize_affine_float8_non_decomposed qconv2d", function, *inputs, case=(swapped, then))

    def test_a_sum_that_cannot_be_written_in_place_stays(self, check):
        form = Format()
        layer, codes = form.layer(FILTERS), form.codes(*IMAGES)

        def convolved(codes):
            return F.conv2d(form.input(codes), *layer())

        check("qconv add", lambda x, other: convolved(x) + other, codes, small(*IMAGES))
        check("qconv add", lambda x: convolved(x) + 2, codes)
        broadcast = "qconv dequantize_per_tensor add"
        check(broadcast, lambda x, other: convolved(x) + form.input(other), codes, codes[:1])
        form = Format("float8")
        layer, codes = form.layer(FILTERS), form.codes(*IMAGES)
        check("qconv2d", lambda x, other: convolved(x) + other, codes, small(*IMAGES))
        check("qconv add mul", lambda x, other: (convolved(x) + other) * other, codes, small(*IMAGES))

    def test_linear_of_each_rank(self, check):
        def multiply(form, layer, function, codes):
            return function(form.input(codes), *layer())

        shapes = [(F.linear, (5, 8)), (F.linear, (2, 5, 8)), (batched, (2, 5, 8))]
        for form, (function, shape), bias in product(formats("static", "dynamic", "float8"), shapes, BOTH):
            multiplied = partial(multiply, form, form.layer(MATRIX, bias), function)
            check("qlinear", multiplied, form.codes(*shape), case=(form, function, shape, bias))

    def test_a_batched_product_that_is_no_linear_layer_stays(self, check):
        form = Format()
        layer, start = form.layer((8, 8)), "dequantize_per_tensor expand dequantize_per_channel permute"

        def multiply(order, codes):
            return torch.bmm(form.input(codes).expand(2, 5, 8), layer()[0].permute(order).expand(2, 8, 8))

        check(f"{start} expand bmm", partial(multiply, (0, 1)), form.codes(2, 5, 8))
        check(f"{start} expand bmm", partial(multiply, (1, 0)), form.codes(1, 5, 8))

    def test_linear_and_activation(self, check):
        activations = (unchanged, F.relu, F.gelu, partial(F.gelu, approximate="tanh"))
        for form, then, quantized in product(formats("static", "dynamic", "float8"), activations, BOTH):
            function = partial(linear, form, form.layer(MATRIX), then, quantized)
            check("qlinear", function, form.codes(5, 8), case=(form, then, quantized))

    def test_linear_and_sum(self, check):
        def residual(form, layer, swapped, then, quantized, codes, other):
            add = partial(added, other, swapped, lambda y: then(y.to(form.dtype)))
            return linear(form, layer, add, quantized, codes)

        chosen = [*formats("static"), Format("dynamic"), Format("float8")]
        for form, swapped, then, quantized in product(chosen, BOTH, (unchanged, F.relu), BOTH):
            function = partial(residual, form, form.layer(MATRIX), swapped, then, quantized)
            check("qlinear", function, form.codes(5, 8), small(5, 6), case=(form, swapped, then, quantized))

    def test_each_layer_of_one_input_gets_its_own_kernel(self, check):
        def twice(form, layer, codes):
            x = form.input(codes)
            rows = x.view(-1, 8) if x.ndim > 2 else x
            first, second = (F.linear(rows, *layer()) for _ in range(2))
            return first.view(2, 5, 6) * second.view(2, 5, 6) if x.ndim > 2 else first * second

        for form, shape in product(formats("static", "dynamic", "float8"), [(5, 8), (2, 5, 8)]):
            function = partial(twice, form, form.layer(MATRIX))
            check("qlinear qlinear mul", function, form.codes(*shape), case=(form, shape))

    def test_a_sum_of_another_shape_or_with_the_input_stays(self, check):
        form = Format("float8")
        layer, codes = form.layer((8, 8)), form.codes(5, 8)

        def multiplied(codes):
            return F.linear(form.input(codes), *layer())

        check("qlinear add", lambda x, other: multiplied(x) + other, codes, small(8))
        check("qlinear add", lambda x: multiplied(x) + 2, codes)
        check("qlinear add mul", lambda x, other: (multiplied(x) + other) * other, codes, small(5, 8))

    def test_a_dequantized_input_with_a_float_user_is_copied(self, check):
        for form in formats("static"):
            layer, codes = form.layer(FILTERS), form.codes(*IMAGES)
            expected = "dequantize_per_tensor" + " convert" * (form.dtype is torch.bfloat16)
            function = partial(lambda form, layer, x: F.conv2d(y := form.input(x), *layer()) * y, form, layer)
            check(f"qconv {expected} mul", function, codes)

    def test_linear_with_a_float16_weight(self, check):
        weight, cast = small(*MATRIX) / 3, decomposed.convert_element_type.no_fuse

        def multiply(function, bias, then, narrow, x):
            return then(function(x, cast(cast(weight, narrow), torch.float32), bias))

        shapes = [(F.linear, (5, 8)), (F.linear, (2, 5, 8)), (batched, (2, 5, 8))]
        for (function, shape), bias, then in product(shapes, (None, small(6)), (unchanged, F.relu)):
            expected = "linear_relu_dynamic_fp16" if then is F.relu else "linear_dynamic_fp16"
            multiplied = partial(multiply, function, bias, then, torch.float16)
            check(expected, multiplied, small(*shape), case=(function, shape, bias, then))
        in_bfloat16 = partial(multiply, F.linear, None, unchanged, torch.bfloat16)
        check("convert convert permute mm", in_bfloat16, small(5, 8))

    def test_integer_product_with_scales(self, check):
        """What Int8DynamicActivationInt8WeightConfig traces to, with unsigned codes where VNNI wants them."""
        weight, scales = small(8, 6).char(), 2.0 ** -(torch.arange(6) % 2)
        offsets = 128 * weight.sum(0, dtype=torch.int32)

        def multiply(unsigned, narrowed, bias, codes, scale):
            rows = codes.view(-1, 8) if codes.ndim > 2 else codes
            if unsigned:
                sums = torch._int_mm(convert(convert(rows, torch.int32) + 128, torch.uint8), weight) - offsets
            else:
                sums = torch._int_mm(rows, weight)
            y = convert(sums, torch.float32) * scale
            y = (convert(y, torch.bfloat16) if narrowed else y) * scales
            y = y.view(2, 2, 6) if codes.ndim > 2 else y
            y = y if bias is None else y + bias
            return convert(y, torch.bfloat16) if narrowed else y

        for case in product(BOTH, BOTH, (None, small(6)), [(4, 8), (2, 2, 8)], (1, 4)):
            unsigned, narrowed, bias, shape, count = case
            by_row, batch = count > 1, len(shape) > 2
            steps = [
                ("permute contiguous convert", True),
                ("reshape", by_row and batch),
                ("convert add convert", unsigned),
                ("qlinear", True),
                ("mul", by_row),
                ("add", by_row and bias is not None),
                ("reshape", by_row and batch),
                ("convert", by_row and narrowed),
            ]
            expected = " ".join(step for step, taken in steps if taken)
            inputs = small(*shape).char(), 2.0 ** -(torch.arange(count) + 1).view(-1, 1)
            check(expected, partial(multiply, unsigned, narrowed, bias), *inputs, case=case)

    def test_embedding_bag(self, check):
        def bags(float8, quantized, codes, indices, offsets):
            grid = 0, -128, 127, torch.int8
            table = from_float8(codes, 0.5) if float8 else decomposed.dequantize_per_tensor(codes, 0.5, *grid)
            y = torch._embedding_bag_forward_only(table, indices, offsets, False, 0, False, None, True)[0]
            if quantized:
                return to_float8(y, 0.25) if float8 else decomposed.quantize_per_tensor(y, 0.25, *grid)
            return y

        for float8, quantized in product(BOTH, BOTH):
            inputs = (
                small(4, 8).to(FLOAT8 if float8 else torch.int8),
                torch.arange(4),
                torch.tensor([0, 1, 4]),
            )
            check(
                "_scaled_embedding_bag", partial(bags, float8, quantized), *inputs, case=(float8, quantized)
            )

    def test_rounding_again_after_cat_goes_if_the_grid_is_the_same(self, check):
        def again(join, scale, zero_point, codes):
            if codes.dtype is FLOAT8:
                return to_float8(from_float8(join(codes), 0.5), scale)
            values = Format().dequantized(join(codes))
            return decomposed.quantize_per_tensor(values, scale, zero_point, 0, 255, torch.uint8)

        def cat(codes):
            return torch.cat([codes, torch.full([2, 1], 3, dtype=codes.dtype)], 1)

        integers = "dequantize_per_tensor quantize_per_tensor"
        floats = "dequantize_affine_float8_non_decomposed quantize_affine_float8_non_decomposed"
        for form, both in [(Format(), integers), (Format("float8"), floats)]:
            check("cat", partial(again, cat, 0.5, 5), form.codes(2, 4))
            check(f"cat {both}", partial(again, cat, 0.501, 5), form.codes(2, 4))
            check(f"permute {both}", partial(again, torch.t, 0.5, 5), form.codes(2, 4))
        check(f"cat {integers}", partial(again, cat, 0.5, 6), Format().codes(2, 4))

    def test_an_output_scale_is_read_from_any_constant(self):
        from torchao.quantization.pt2e.inductor_passes.x86 import _extract_const_float_from_node as read

        root = torch.nn.Module()
        root.one, root.two, root.number = torch.tensor([0.5]), torch.ones(2), 0.5
        graph = fx.Graph(root)
        noted, noted_tensor, unknown = (graph.placeholder(name) for name in "abc")
        noted.meta["val"], noted_tensor.meta["val"], unknown.meta["val"] = 0.5, root.one, root.two
        constants = [0.5, noted, noted_tensor, graph.get_attr("one"), graph.create_node("get_attr", "number")]
        constants += [graph.call_function(torch.tensor, ([0.5],))]
        others = [unknown, graph.get_attr("two"), graph.call_function(torch.tensor, ([0.5, 1],)), "0.5"]
        others += [graph.call_function(torch.ops.aten.full.default, ([1], unknown))]
        assert [read(each) for each in constants + others] == [0.5] * len(constants) + [None] * len(others)

    def test_quantizing_moves_up_past_views_that_nothing_else_reads(self):
        from torchao.quantization.pt2e.inductor_passes.x86 import quant_lift_up

        def quantize(x):
            return decomposed.quantize_per_tensor.default(x, 0.5, 5, 0, 255, torch.uint8)

        def by_scale(x):
            return decomposed.quantize_per_tensor.tensor(x.view(4), x.max(), 5, 0, 255, torch.uint8)

        aten, transpose = torch.ops.aten, torch.ops.aten.transpose.int
        for function, expected in [
            (lambda x: quantize(transpose(x.sin(), 0, 1).reshape(4)), "sin Q transpose reshape"),
            (
                lambda x: quantize(aten.view.default(aten.permute.default(x, (1, 0)), (2, 2))),
                "Q permute view",
            ),
            (
                lambda x: quantize(aten.reshape.default(x.transpose(0, 1).permute(1, 0), (4,)).view(4)),
                "Q transpose permute reshape view",
            ),
            (
                lambda x: decomposed.quantize_per_tensor.tensor(x.view(4), 0.5, 5, 0, 255, torch.uint8),
                "Q view",
            ),
            (lambda x: quantize(x.sin().cos()), "sin cos Q"),
            (lambda x: (quantize((y := x.permute(1, 0)).view(2, 2)), y), "permute view Q"),
            (lambda x: (quantize(x.view(4)), x.sin()), "view Q sin"),
            (by_scale, "view max Q"),
        ]:
            model, x = fx.symbolic_trace(function), small(2, 2)
            quant_lift_up(model.graph)
            names = [node.name.split("_")[0].replace("quantize", "Q") for node in model.graph.nodes]
            assert " ".join(names[1:-1]) == expected
            if function is not by_scale and expected != "Q view":
                torch.testing.assert_close(fx.Interpreter(model).run(x), function(x))

    def test_a_float8_scale_moves_up_with_its_quantizing(self):
        from torchao.quantization.pt2e.inductor_passes.x86 import quant_lift_up

        for source, expected in [(torch.tensor, "scale codes view"), (torch.ones, "scale view codes")]:
            graph, quantize = fx.Graph(), torch.ops.torchao.quantize_affine_float8_non_decomposed.default
            x, scale = (
                graph.placeholder("x"),
                graph.create_node("call_function", source, ([1],), name="scale"),
            )
            graph.output(
                graph.create_node(
                    "call_function", quantize, (graph.call_method("view", (x, 4)), scale), name="codes"
                )
            )
            quant_lift_up(graph)
            assert [node.name.split("_")[0] for node in graph.nodes][1:-1] == expected.split()

    def test_the_loops_of_float8_casts(self, monkeypatch):
        """Inductor's builders are replaced by eager ones, whose one index stands for every element."""
        from torchao.quantization.pt2e.inductor_passes import lowering

        def loaded(tensor):
            sizes = {"get_size": tensor.size, "get_numel": tensor.numel, "get_device": lambda: tensor.device}
            return SimpleNamespace(
                **sizes, get_dtype=lambda: tensor.dtype, make_loader=lambda: tensor.__getitem__, tensor=tensor
            )

        lowerings = []
        arithmetic = {"truediv": torch.div, "minimum": torch.minimum, "maximum": torch.maximum}
        for name, stand_in in {
            "register_lowering": lambda *_, **__: lowerings.append,
            "to_dtype": lambda box, dtype: loaded(box.tensor.to(dtype)),
            "ops": SimpleNamespace(
                **arithmetic, to_dtype=torch.Tensor.to, constant=lambda value, _: torch.tensor(value)
            ),
            "Pointwise": SimpleNamespace(create=lambda inner_fn, **_: inner_fn(...)),
        }.items():
            monkeypatch.setattr(lowering, name, stand_in)
        lowering._register_quantize_dequantize_fp8_lowering()
        quantize, dequantize = lowerings
        for scale in (torch.tensor([0.25]), torch.tensor(0.25)):
            box = loaded(scale)
            box.make_loader = lambda scale=scale: lambda index: scale[index if scale.ndim else tuple(index)]
            codes = quantize(loaded(torch.tensor([-200, 0.26, 200]).bfloat16()), box)
            assert codes.dtype is FLOAT8 and dequantize(loaded(codes), box).tolist() == [-112, 0.25, 112]
