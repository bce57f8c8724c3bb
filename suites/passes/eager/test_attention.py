"""The quantizable attention: it equals torch's own in float, and stays near it once converted."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import quantizable, quantized

from qtest import instantiate_backend_tests, instantiate_parametrized_tests
from qtest.catalog.defects.passes.attention import (
    attention_batch_first,
    attention_bias_v_range,
    attention_dequantize_loses_weights,
)
from qtest.defects import known
from qtest.graph.diagnosis import sqnr
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.eager.parts import as_integers, configured

pytestmark = pytest.mark.flow("eager")

BATCH, HEADS, QUERIES, KEYS, WIDTH = 4, 2, 3, 5, 8
LATER_KEYS = torch.ones(QUERIES, KEYS, dtype=torch.bool).triu(2)
PADDING = torch.arange(KEYS) > torch.arange(1, BATCH + 1)[:, None]

each_attention = cases(
    "options",
    plain={},
    no_bias={"bias": False},
    own_widths={"kdim": 5, "vdim": 7},
    own_widths_no_bias={"kdim": 5, "vdim": 7, "bias": False},
    extra_key={"add_bias_kv": True},
    zero_key={"add_zero_attn": True},
)


def float_attention(**options):
    attention = nn.MultiheadAttention(WIDTH, HEADS, dropout=0.5, **options)
    for name, parameter in attention.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(std=0.3)
    return configured(attention).eval()


def inputs_for(attention):
    shapes = (QUERIES, BATCH, WIDTH), (KEYS, BATCH, attention.kdim), (KEYS, BATCH, attention.vdim)
    return [
        torch.randn(shape).transpose(0, 1) if attention.batch_first else torch.randn(shape)
        for shape in shapes
    ]


def lower(attention, inputs):
    prepared = tq.prepare(configured(nn.Sequential(attention)))
    prepared[0](*inputs)
    return tq.convert(prepared)[0]


def with_projections(attention, *linears):
    other = copy.deepcopy(attention)
    other._qkv_same_embed_dim = False
    other.q_proj_weight, other.k_proj_weight, other.v_proj_weight = (linear.weight for linear in linears)
    if linears[0].bias is not None:
        other.in_proj_bias = nn.Parameter(torch.cat([linear.bias for linear in linears]))
    return other


def with_heads_outermost(attention, inputs):
    """The result of an attention with the batch first, had it joined its heads without a transposition."""
    bare = copy.deepcopy(attention)
    bare.out_proj.load_state_dict({"weight": torch.eye(WIDTH), "bias": torch.zeros(WIDTH)})
    joined = bare(*inputs)[0]
    return attention.out_proj(joined.unflatten(2, (HEADS, -1)).transpose(1, 2).reshape(joined.shape))


@instantiate_backend_tests
class TestQuantizeEagerModels:
    @each_attention
    def test_static_attention(self, options):
        attention = float_attention(**options)
        if attention.bias_v is not None:
            attention.bias_v.data = attention.bias_k.data.flip(2)
        inputs = inputs_for(attention)
        lowered = lower(attention, inputs)
        assert lowered._get_name() == "QuantizedMultiheadAttention"
        for expected, actual in zip(attention(*inputs), lowered(*map(as_integers, inputs)), strict=True):
            assert sqnr(expected, actual.dequantize()) > 18

    def test_static_attention_keeps_its_extra_value(self):
        attention = float_attention(add_bias_kv=True)
        attention.bias_v.data *= 10
        lowered = lower(attention, inputs_for(attention))
        assert_stored = partial(torch.testing.assert_close, lowered.bias_v.dequantize(), atol=0.1, rtol=0)
        clipped = by_hand.snap(attention.bias_v, *by_hand.grid(attention.bias_k))
        with known(attention_bias_v_range, instead=lambda: assert_stored(clipped)):
            assert_stored(attention.bias_v)

    @each_attention
    def test_static_attention_dequantizes(self, options):
        attention = float_attention(**options)
        if attention._qkv_same_embed_dim and attention.in_proj_bias is not None:
            attention.in_proj_bias.data.zero_()  # Anything else is refused.
        if attention.bias_v is not None:
            attention.bias_v.data = attention.bias_k.data.flip(2)
        with torch.no_grad():
            restored = lower(attention, inputs_for(attention)).dequantize()
        for name, parameter in attention.named_parameters():
            torch.testing.assert_close(restored.get_parameter(name), parameter, atol=0.01, rtol=0)
        assert restored.add_zero_attn == attention.add_zero_attn
        inputs = inputs_for(attention)
        assert_gives = partial(torch.testing.assert_close, restored.eval()(*inputs), atol=0.05, rtol=0)
        mistaken = with_projections(attention, restored.linear_Q, restored.linear_K, restored.linear_V)
        with known(attention_dequantize_loses_weights, instead=lambda: assert_gives(mistaken(*inputs))):
            assert_gives(attention(*inputs))


@instantiate_parametrized_tests
class TestQuantizeEagerOps:
    @each_attention
    @cases(
        "arguments",
        unmasked={},
        masks={"attn_mask": LATER_KEYS, "key_padding_mask": PADDING},
        added_mask={
            "attn_mask": torch.linspace(-2, 2, BATCH * HEADS * QUERIES * KEYS).sin().view(-1, QUERIES, KEYS)
        },
        each_head={"average_attn_weights": False},
        no_weights={"need_weights": False},
    )
    def test_quantizable_attention_equals_the_float_one(self, options, arguments):
        attention = float_attention(**options)
        inputs, prepared = inputs_for(attention), quantizable.MultiheadAttention.from_float(attention)
        torch.testing.assert_close(prepared(*inputs, **arguments), attention(*inputs, **arguments))

    def test_quantizable_attention_with_the_batch_first(self):
        attention = float_attention(batch_first=True)
        inputs = inputs_for(attention)
        (output, weights), expected = (
            quantizable.MultiheadAttention.from_float(attention)(*inputs),
            attention(*inputs),
        )
        torch.testing.assert_close(weights, expected[1])
        assert_gives = partial(torch.testing.assert_close, output)
        with known(
            attention_batch_first, instead=lambda: assert_gives(with_heads_outermost(attention, inputs))
        ):
            assert_gives(expected[0])

    def test_quantizable_attention_drops_weights_in_training(self):
        attention = float_attention()
        _, weights = quantizable.MultiheadAttention.from_float(attention).train()(
            *inputs_for(attention), average_attn_weights=False
        )
        assert 0.25 < weights.eq(0).float().mean() < 0.75

    @cases("name, mask", keys=("attn_mask", LATER_KEYS), padding=("key_padding_mask", PADDING))
    def test_quantizable_attention_still_takes_byte_masks(self, name, mask):
        attention = float_attention()
        inputs = inputs_for(attention)
        with pytest.warns(UserWarning, match=f"Byte tensor for `{name}`"):
            actual = quantizable.MultiheadAttention.from_float(attention)(*inputs, **{name: mask.byte()})
        torch.testing.assert_close(actual, attention(*inputs, **{name: mask}))

    @cases(
        "changes, error, message",
        causal=({"is_causal": True}, AssertionError, "causal mask not supported"),
        causal_and_mask=(
            {"is_causal": True, "attn_mask": LATER_KEYS},
            AssertionError,
            "Only allow causal mask or",
        ),
        width=({"query": torch.ones(QUERIES, BATCH, 6)}, AssertionError, "embed_dim mismatch: 8 != 6"),
        fewer_values=(
            {"value": torch.ones(KEYS - 1, BATCH, WIDTH)},
            AssertionError,
            "key and value size mismatch",
        ),
        smaller_batch=({"value": torch.ones(KEYS, 1, WIDTH)}, AssertionError, "key and value size mismatch"),
        mask_dtype=({"attn_mask": LATER_KEYS.long()}, AssertionError, "Only float and bool types"),
        mask_of_rank_1=({"attn_mask": LATER_KEYS[0]}, RuntimeError, "dimension 1 is not supported"),
        mask_of_rank_2=({"attn_mask": LATER_KEYS.T}, RuntimeError, "size of the 2D attn_mask"),
        mask_of_rank_3=({"attn_mask": LATER_KEYS[None]}, RuntimeError, "size of the 3D attn_mask"),
        padding_batch=({"key_padding_mask": PADDING[1:]}, AssertionError, r"size\(0\) must be 4, got 3"),
        padding_keys=({"key_padding_mask": PADDING[:, 1:]}, AssertionError, r"size\(1\) must be 5, got 4"),
    )
    def test_quantizable_attention_refuses(self, changes, error, message):
        attention = float_attention()
        arguments = dict(zip(("query", "key", "value"), inputs_for(attention), strict=True)) | changes
        with pytest.raises(error, match=message):
            quantizable.MultiheadAttention.from_float(attention)(**arguments)

    @cases(
        "convert, error, message",
        no_qconfig=(quantizable.MultiheadAttention.from_float, AssertionError, "must have 'qconfig'"),
        other_type=(
            lambda layer: quantizable.MultiheadAttention.from_float(layer.out_proj),
            AssertionError,
            "Expected type",
        ),
        too_early=(quantized.MultiheadAttention.from_float, NotImplementedError, "non-observed MHA"),
        to_quantizable=(quantizable.MultiheadAttention.from_observed, NotImplementedError, "prepare an MHA"),
    )
    def test_attention_conversion_refuses(self, convert, error, message):
        with pytest.raises(error, match=message):
            convert(nn.MultiheadAttention(WIDTH, HEADS))

    @cases("name", key="bias_k", value="bias_v")
    def test_quantizable_attention_needs_both_extras_or_neither(self, name):
        attention = float_attention(add_bias_kv=True)
        prepared = quantizable.MultiheadAttention.from_float(attention)
        setattr(prepared, name, None)
        with pytest.raises(AssertionError, match=f"must be None when self.{name} is None"):
            prepared(*inputs_for(attention))

    def test_quantizable_attention_projects_its_output_with_a_plain_linear_layer(self):
        assert type(quantizable.MultiheadAttention(WIDTH, HEADS).out_proj) is nn.Linear

    @cases("third", query=0, key=1, value=2)
    def test_static_attention_with_a_bias_does_not_dequantize(self, third):
        attention = float_attention()
        attention.in_proj_bias.data.zero_()[third * WIDTH + 1] = 1
        with torch.no_grad(), pytest.raises(AssertionError, match=f"all b{'QKV'[third]} elements to be 0"):
            lower(attention, inputs_for(attention)).dequantize()

    def test_static_attention_keeps_its_extra_key_in_eight_bits(self):
        attention = float_attention(add_bias_kv=True)
        attention.bias_v.data = attention.bias_k.data.flip(2)
        lowered = lower(attention, inputs_for(attention))
        step, _ = by_hand.grid(attention.bias_k)
        assert [lowered.bias_k.q_scale(), lowered.bias_v.q_scale()] == pytest.approx([step] * 2, rel=0.01)
        assert not any(hasattr(module, "qconfig") for module in lowered.modules())

    def test_converting_attention_leaves_the_observed_one_alone(self):
        prepared = quantizable.MultiheadAttention.from_float(float_attention())
        assert quantized.MultiheadAttention.from_observed(prepared) is not prepared
        assert type(prepared.linear_Q) is nn.Linear
