"""DINOv2's forward pass on its published weights. Importing transformers takes longer than predicting a short clip."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from gaze.networks.layers import compute_type

Weights = Mapping[str, torch.Tensor]


def is_plain_dinov2(config: Mapping[str, Any]) -> bool:
    """Whether a ``config.json`` describes the small, base or large model. Variants are left to transformers."""
    usual = {"model_type": "dinov2", "hidden_act": "gelu", "qkv_bias": True, "use_swiglu_ffn": False}
    return all(config.get(name) == value for name, value in usual.items()) and config.get("apply_layernorm", True)


class _Norm(nn.Module):
    def __init__(self, weights: Weights, name: str, epsilon: float) -> None:
        super().__init__()
        self.weight, self.bias = (nn.Buffer(weights[f"{name}.{kind}"]) for kind in ("weight", "bias"))
        self._epsilon = epsilon

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return F.layer_norm(tokens, self.weight.shape, self.weight, self.bias, self._epsilon)


class _Linear(nn.Module):
    """The stored layers ``names``, side by side."""

    def __init__(self, weights: Weights, *names: str) -> None:
        super().__init__()
        self.weight, self.bias = (
            nn.Buffer(torch.cat([weights[f"{name}.{kind}"] for name in names])) for kind in ("weight", "bias")
        )
        self._rounded: dict[torch.device, torch.Tensor] = {}

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        if (tokens := compute_type(tokens)).dtype != torch.bfloat16:
            return F.linear(tokens, self.weight, self.bias)
        if tokens.device not in self._rounded:  # Autocast would round the weights again for every frame.
            self._rounded[tokens.device] = self.weight.bfloat16()
        return F.linear(tokens, self._rounded[tokens.device], self.bias)


class _Block(nn.Module):
    def __init__(self, weights: Weights, prefix: str, heads: int, epsilon: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = (_Norm(weights, f"{prefix}norm{n}", epsilon) for n in (1, 2))
        self.scale1, self.scale2 = (nn.Buffer(weights[f"{prefix}layer_scale{n}.lambda1"]) for n in (1, 2))
        self.qkv = _Linear(weights, *(f"{prefix}attention.attention.{part}" for part in ("query", "key", "value")))
        self.mix = _Linear(weights, f"{prefix}attention.output.dense")
        self.widen, self.narrow = (_Linear(weights, f"{prefix}mlp.fc{n}") for n in (1, 2))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        query, key, value = self.qkv(self.norm1(tokens)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + self.scale1 * self.mix(attended)
        return tokens + self.scale2 * self.narrow(F.gelu(self.widen(self.norm2(tokens))))


class Dinov2(nn.Module):
    """The normalised patch tokens after each of ``layers``, as one grid. Later layers are not built."""

    def __init__(self, config: Mapping[str, Any], weights: Weights, layers: Sequence[int]) -> None:
        super().__init__()
        weights = {name.removeprefix("dinov2."): value.float() for name, value in weights.items()}
        self._layers, self._patch, self._epsilon = sorted(layers), config["patch_size"], config["layer_norm_eps"]
        self.channels = config["hidden_size"] * len(layers)
        self.patch_weight = nn.Buffer(weights["embeddings.patch_embeddings.projection.weight"])
        self.patch_bias = nn.Buffer(weights["embeddings.patch_embeddings.projection.bias"])
        self.summary = nn.Buffer(weights["embeddings.cls_token"])
        self.unused_mask = nn.Buffer(weights.get("embeddings.mask_token", torch.zeros(0)))  # The checksum counts it.
        self.places = nn.Buffer(weights["embeddings.position_embeddings"])
        self.norm = _Norm(weights, "layernorm", self._epsilon)
        self.blocks = nn.ModuleList(
            _Block(weights, f"encoder.layer.{index}.", config["num_attention_heads"], self._epsilon)
            for index in range(max(layers))
        )

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        patches = F.conv2d(pixels, self.patch_weight, self.patch_bias, self._patch)
        grid, side = patches.shape[2:], round((self.places.shape[1] - 1) ** 0.5)
        places = F.interpolate(self.places[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2), grid, mode="bicubic")
        summary = (self.summary + self.places[:, :1]).expand(patches.shape[0], -1, -1)
        tokens, read = torch.cat([summary, (patches + places).flatten(2).mT], dim=1), []
        for depth, block in enumerate(self.blocks, 1):
            tokens = block(tokens)
            if depth in self._layers:
                read.append(self.norm(tokens[:, 1:]))
        return torch.cat(read, dim=2).mT.unflatten(2, grid)
