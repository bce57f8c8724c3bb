"""Real architectures from the model hub. Each also serves ``qtest check benchmarks.model_check.hub:NAME``."""

import copy
import os
import sys
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization import quantize_fx
from transformers.pytorch_utils import Conv1D

import qtest
from benchmarks.figure import QTEST, Figure, cost

TEXT = [
    "Quantization trades a little accuracy for a lot of speed.",
    "A heron stood in the shallows all morning.",
]

Checked = tuple[nn.Module, list[Any], nn.Module]


def _images(count: int) -> torch.Tensor:
    """Noise with about the spectrum of a photograph."""
    octaves = (torch.randn(count, 3, size, size) * size**-0.35 for size in (3, 7, 14, 28, 56, 112, 224))
    return sum(nn.functional.interpolate(each, size=224, mode="bicubic") for each in octaves).clamp(-2.1, 2.6)


def _sound(seconds: int) -> torch.Tensor:
    time = torch.arange(16_000 * seconds) / 16_000
    tone = torch.sin(2 * torch.pi * (200 + 80 * torch.sin(5 * time)) * time) * torch.sin(9 * time)
    return 0.3 * tone + 0.01 * torch.randn_like(time)


def _with_text(name: str, kind: Any = transformers.AutoModel) -> tuple[nn.Module, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return kind.from_pretrained(name, dtype=torch.float32), tokenizer(TEXT, return_tensors="pt", padding=True)


def _dynamic(model: nn.Module, batch: Any) -> Checked:
    return tq.quantize_dynamic(model.eval(), {nn.Linear}), [batch], model


def _static(model: nn.Module, images: torch.Tensor) -> Checked:
    mapping = tq.get_default_qconfig_mapping(torch.backends.quantized.engine)
    prepared = quantize_fx.prepare_fx(copy.deepcopy(model.eval()), mapping, (images,))
    with torch.no_grad():
        prepared(images)
    return quantize_fx.convert_fx(prepared), [images], model


def resnet50(images: int = 1) -> Checked:
    """In a form that FX can trace."""
    whole = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    stem, blocks = (
        whole.resnet.embedder,
        [each for stage in whole.resnet.encoder.stages for each in stage.layers],
    )
    model = nn.Sequential(stem.embedder, stem.pooler, *blocks, whole.resnet.pooler, whole.classifier)
    return _static(model, _images(images))


def resnet50_on_8_images() -> Checked:
    return resnet50(8)


def distilbert() -> Checked:
    return _dynamic(*_with_text("distilbert/distilbert-base-uncased"))


def distilbert_on_1024_tokens() -> Checked:
    quantized, _, model = distilbert()
    return quantized, [{"input_ids": torch.randint(1000, 20_000, (8, 128))}], model


def gpt2() -> Checked:
    """Its projections become linear layers, which are all that dynamic quantization knows."""
    model, batch = _with_text("openai-community/gpt2", transformers.AutoModelForCausalLM)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, Conv1D):
            linear = nn.Linear(*layer.weight.shape)
            linear.weight, linear.bias = nn.Parameter(layer.weight.t().contiguous()), layer.bias
            model.set_submodule(name, linear)
    return _dynamic(model, batch)


def vit() -> Checked:
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return _dynamic(model, {"pixel_values": _images(1)})


def whisper() -> Checked:
    name = "openai/whisper-tiny"
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    batch = extract(_sound(3).numpy(), sampling_rate=16_000, return_tensors="pt")
    prompt = {"decoder_input_ids": torch.tensor([[50258, 50259, 50359, 50363, 440]])}
    return _dynamic(transformers.WhisperForConditionalGeneration.from_pretrained(name), {**batch, **prompt})


def minilm() -> Checked:
    model, batch = _with_text("sentence-transformers/all-MiniLM-L6-v2")
    qconfigs = {nn.Linear: tq.per_channel_dynamic_qconfig, nn.Embedding: tq.float_qparams_weight_only_qconfig}
    return tq.quantize_dynamic(model.eval(), qconfigs), [batch], model


def t5() -> Checked:
    model, batch = _with_text("google-t5/t5-small")
    return _dynamic(model, {**batch, "decoder_input_ids": batch["input_ids"][:, :6]})


def dinov2() -> Checked:
    return _dynamic(transformers.AutoModel.from_pretrained("facebook/dinov2-small"), _images(1))


def wav2vec2() -> Checked:
    return _dynamic(
        transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h"), _sound(1)[None]
    )


def smollm2() -> Checked:
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    model, batch = _with_text("HuggingFaceTB/SmolLM2-135M-Instruct")
    quantized = copy.deepcopy(model)
    quantize_(quantized, Int8DynamicActivationInt8WeightConfig())
    return quantized, [batch], model


HEALTHY = (resnet50, distilbert, gpt2, vit, whisper, minilm, t5, dinov2, wav2vec2, smollm2)
TIMED = (resnet50, resnet50_on_8_images, distilbert, distilbert_on_1024_tokens)


def measure() -> Iterator[Figure]:
    torch.backends.quantized.engine = "x86"
    passed = 0
    for build in HEALTHY:
        torch.manual_seed(0)
        result = qtest.check(*build())
        passed += bool(result)
        print(f"{build.__name__}: {result}", file=sys.stderr)
    yield Figure("Real architectures with no finding", f"{passed} of {len(HEALTHY)}", "target", "all")
    for build in TIMED:
        spent = cost(
            [*QTEST, "check", f"{__name__}:{build.__name__}", "--backend=x86"], os.getcwd(), repeat=1
        )
        title = f"`qtest check` of {build.__name__}, with loading and quantizing"
        yield Figure(title, f"{spent.cpu:.0f} CPU s, {spent.megabytes:.0f} MB", "target", "60 CPU s")
