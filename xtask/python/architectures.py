"""Whole networks as their owners export them: at full size, or small and with random weights."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch  # type: ignore[import-not-found]
import transformers  # type: ignore[import-not-found]
from torch import nn

SMALL_ENCODER = {
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 12,
}


class Exported(nn.Module):  # type: ignore[misc]
    """A model, and the function of it that takes and gives plain tensors."""

    def __init__(self, model: Any, function: Callable[..., Any]) -> None:  # noqa: ANN401
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: object) -> object:
        return self.function(self.model, *inputs)


@dataclass
class Architecture:
    module: Exported
    inputs: dict[str, Any]
    open_axes: dict[str, dict[int, str]] = field(default_factory=dict)


def pretrained(kind: Any, name: str, small: dict[str, Any] | None) -> Any:  # noqa: ANN401
    """The Hub's model, or with the `small` settings one that is not trained."""
    if small is None:
        return kind.from_pretrained(name)
    model = kind(kind.config_class(**small))
    # Untrained biases are all zeros, which would hide faults and which exporters merge.
    for weights in model.parameters():
        weights.data += torch.randn_like(weights) * (0.2 if weights.ndim < 4 else 0.05)
    return model


def text(words: int, batch: int, tokens: int) -> dict[str, Any]:
    """The last sentence is padded."""
    mask = torch.ones(batch, tokens, dtype=torch.int64)
    mask[-1, -3:] = 0
    return {"input_ids": torch.randint(words, (batch, tokens)), "attention_mask": mask}


def bert(is_small: bool) -> Architecture:
    small = SMALL_ENCODER | {"vocab_size": 30, "max_position_embeddings": 16}
    kind = transformers.BertModel
    model = pretrained(kind, "google-bert/bert-base-uncased", small if is_small else None)
    inputs = text(model.config.vocab_size, 2, 9 if is_small else 64)
    module = Exported(model, lambda m, ids, mask: m(ids, mask).to_tuple())
    return Architecture(module, inputs, {name: {0: "batch", 1: "tokens"} for name in inputs})


def gpt2(is_small: bool) -> Any:  # noqa: ANN401
    small = {"n_embd": 8, "n_layer": 2, "n_head": 2, "vocab_size": 30, "n_positions": 16}
    small |= {"bos_token_id": 0, "eos_token_id": 0}
    kind = transformers.GPT2LMHeadModel
    return pretrained(kind, "distilbert/distilgpt2", small if is_small else None)


def with_cache(model: Any, ids: object, mask: object, *past: object) -> object:  # noqa: ANN401
    cache = transformers.DynamicCache(config=model.config)
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    logits = model(ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
    return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def gpt2_prefill(is_small: bool) -> Architecture:
    model = gpt2(is_small)
    inputs = text(model.config.vocab_size, 1, 9 if is_small else 32)
    return Architecture(Exported(model, with_cache), inputs)


def gpt2_step(is_small: bool) -> Architecture:
    model, tokens = gpt2(is_small).eval(), 9 if is_small else 32
    ids = torch.randint(model.config.vocab_size, (1, tokens + 1))
    _, *past = with_cache(model, ids[:, :-1], None)  # type: ignore[misc]
    inputs = {"input_ids": ids[:, -1:].clone(), "attention_mask": torch.ones_like(ids)}
    inputs |= {f"past_{place}": x.detach() for place, x in enumerate(past)}  # type: ignore[has-type]
    return Architecture(Exported(model, with_cache), inputs)


def vit(is_small: bool) -> Architecture:
    small = SMALL_ENCODER | {"image_size": 12, "patch_size": 4, "num_labels": 5}
    kind = transformers.ViTForImageClassification
    model = pretrained(kind, "google/vit-base-patch16-224", small if is_small else None)
    side = model.config.image_size
    module = Exported(model, lambda m, pixels: m(pixels).logits)
    return Architecture(module, {"pixels": torch.randn(1, 3, side, side)})


def encoder_decoder(layers: int) -> dict[str, Any]:
    each = {"layers": layers, "attention_heads": 2, "ffn_dim": 12}
    sides = {f"{side}_{key}": x for side in ("encoder", "decoder") for key, x in each.items()}
    return sides | {"d_model": 8}


def whisper(is_small: bool) -> Architecture:
    small = encoder_decoder(2) | {"num_mel_bins": 6, "max_source_positions": 11}
    kind = transformers.WhisperModel
    model = pretrained(kind, "openai/whisper-tiny", small if is_small else None).encoder
    shape = (1, model.config.num_mel_bins, 2 * model.config.max_source_positions)
    module = Exported(model, lambda m, features: m(features).last_hidden_state)
    return Architecture(module, {"features": torch.randn(shape)})


def detr(is_small: bool) -> Architecture:
    backbone = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8, 12], depths=[1, 1], out_features=["stage2"]
    )
    small = encoder_decoder(1) | {"backbone_config": backbone, "num_queries": 5, "num_labels": 3}
    kind = transformers.DetrForObjectDetection
    model = pretrained(kind, "facebook/detr-resnet-50", small if is_small else None)
    rows, columns = (30, 44) if is_small else (256, 320)
    mask = torch.ones(1, rows, columns, dtype=torch.int64)
    mask[..., -columns // 4 :] = 0
    module = Exported(model, lambda m, pixels, mask: m(pixels, mask).to_tuple()[:2])
    return Architecture(module, {"pixels": torch.randn(1, 3, rows, columns), "mask": mask})


def unet(is_small: bool) -> Architecture:
    """Each of its three ways up is one that U-Nets use."""
    width, side = (2, 24) if is_small else (32, 128)

    def double(inputs: int, outputs: int) -> object:
        convolutions = [nn.Conv2d(x, outputs, 3, padding=1) for x in (inputs, outputs)]
        layers = [[conv, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.1)] for conv in convolutions]
        return nn.Sequential(*layers[0], *layers[1])

    def function(model: Any, x: Any) -> object:  # noqa: ANN401
        skips = []
        for down in model.down:
            skips.append(down(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = model.middle(x)
        for grow, up in zip(model.grow, model.up, strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], 1))
        return model.head(x)

    model = nn.Module()
    model.down = nn.ModuleList(double(a or 3, b) for a, b in [(0, width), (width, 2 * width)])
    model.down.append(double(2 * width, 4 * width))
    model.middle, model.head = double(4 * width, 4 * width), nn.Conv2d(width, 2, 1)
    model.grow = nn.ModuleList(
        [
            nn.ConvTranspose2d(4 * width, 4 * width, 2, stride=2),
            nn.Upsample(scale_factor=2),
            nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
        ]
    )
    model.up = nn.ModuleList(double(a * width, b * width) for a, b in [(8, 2), (4, 1), (2, 1)])
    return Architecture(Exported(model, function), {"image": torch.randn(1, 3, side, side)})


def lstm(is_small: bool) -> Architecture:
    steps, batch, width = (7, 3, 6) if is_small else (50, 8, 256)
    model = nn.LSTM(width - 2, width, num_layers=2, batch_first=True)
    module = Exported(model, lambda m, x: (lambda y, state: (y, *state))(*m(x)))
    return Architecture(module, {"x": torch.randn(batch, steps, width - 2)})


ARCHITECTURES = [bert, gpt2_prefill, gpt2_step, vit, whisper, detr, unet, lstm]
