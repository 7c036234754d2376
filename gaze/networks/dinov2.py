"""DINOv2's forward pass on its published weights. Importing transformers takes longer than predicting a short clip."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

_BLOCK_NAMES = {
    "norm1": "norm1",
    "mix": "attention.output.dense",
    "norm2": "norm2",
    "widen": "mlp.fc1",
    "narrow": "mlp.fc2",
}


def is_plain_dinov2(config: Mapping[str, Any]) -> bool:
    """Whether a ``config.json`` describes the small, base or large model. Variants are left to transformers."""
    usual = {"model_type": "dinov2", "hidden_act": "gelu", "qkv_bias": True, "use_swiglu_ffn": False}
    return all(config.get(name) == value for name, value in usual.items()) and config.get("apply_layernorm", True)


class _Block(nn.Module):
    def __init__(self, weights: Mapping[str, torch.Tensor], prefix: str, heads: int, epsilon: float) -> None:
        super().__init__()
        self.heads, self.epsilon = heads, epsilon
        for kind in ("weight", "bias"):
            own = {name: weights[f"{prefix}{stored}.{kind}"] for name, stored in _BLOCK_NAMES.items()}
            parts = (weights[f"{prefix}attention.attention.{part}.{kind}"] for part in ("query", "key", "value"))
            for name, value in {**own, "qkv": torch.cat(list(parts))}.items():
                self.register_buffer(f"{name}_{kind}", value)
        self.scale1, self.scale2 = (nn.Buffer(weights[f"{prefix}layer_scale{n}.lambda1"]) for n in (1, 2))

    def _pair(self, name: str) -> tuple[torch.Tensor, torch.Tensor]:
        return getattr(self, f"{name}_weight"), getattr(self, f"{name}_bias")

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        width = tokens.shape[-1:]
        joined = F.linear(F.layer_norm(tokens, width, *self._pair("norm1"), self.epsilon), *self._pair("qkv"))
        query, key, value = joined.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + self.scale1 * F.linear(attended, *self._pair("mix"))
        hidden = F.linear(F.layer_norm(tokens, width, *self._pair("norm2"), self.epsilon), *self._pair("widen"))
        return tokens + self.scale2 * F.linear(F.gelu(hidden), *self._pair("narrow"))


class Dinov2(nn.Module):
    """The normalised patch tokens after each of ``layers``, as one grid. Later layers are not built."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, torch.Tensor], layers: Sequence[int]) -> None:
        super().__init__()
        weights = {name.removeprefix("dinov2."): value.float() for name, value in weights.items()}
        self._layers, self._patch, self._epsilon = sorted(layers), config["patch_size"], config["layer_norm_eps"]
        self.channels = config["hidden_size"] * len(layers)
        self.patch_weight = nn.Buffer(weights["embeddings.patch_embeddings.projection.weight"])
        self.patch_bias = nn.Buffer(weights["embeddings.patch_embeddings.projection.bias"])
        self.summary = nn.Buffer(weights["embeddings.cls_token"])
        self.unused_mask = nn.Buffer(weights.get("embeddings.mask_token", torch.zeros(0)))  # The checksum counts it.
        self.places = nn.Buffer(weights["embeddings.position_embeddings"])
        self.norm_weight, self.norm_bias = nn.Buffer(weights["layernorm.weight"]), nn.Buffer(weights["layernorm.bias"])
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
                width = tokens.shape[-1:]
                read.append(F.layer_norm(tokens[:, 1:], width, self.norm_weight, self.norm_bias, self._epsilon))
        return torch.cat(read, dim=2).mT.unflatten(2, grid)
