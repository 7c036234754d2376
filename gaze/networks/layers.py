"""Layers that gaze networks and policies share. Inputs are pixel values from 0 to 255, of any type."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional as F

from gaze.networks.dilated import Dilated


def compute_type(values: torch.Tensor) -> torch.Tensor:
    """Cast straight to the type that the convolutions will use, so that no pass over the pixels is wasted."""
    device = values.device.type
    mixed = device in ("cpu", "cuda") and torch.is_autocast_enabled(device)
    return values.to(torch.get_autocast_dtype(device) if mixed else torch.float32)


def interleave(planes: Sequence[torch.Tensor]) -> torch.Tensor:
    """Join ``[n, depth, rows, columns]`` tensors with the channels last in memory, as convolutions prefer."""
    joined = planes[0] if len(planes) == 1 else torch.cat(list(planes), dim=1)
    return joined.contiguous(memory_format=torch.channels_last)


def log_map(logits: torch.Tensor) -> torch.Tensor:
    """A softmax over the last two axes, as logarithms in float32."""
    return logits.flatten(-2).float().log_softmax(-1).view(logits.shape)


def output_layer[Layer: nn.Module](layer: Layer) -> Layer:
    """Mark a layer whose rows or columns are unrelated to each other, such as a head. Muon leaves those to Adam."""
    layer.is_output = True  # type: ignore[assignment]
    return layer


def cell_places(features: torch.Tensor) -> torch.Tensor:
    """``[rows, columns, 2]``: where each cell of ``[n, depth, rows, columns]`` is, from -2 to 2."""
    sides = (torch.linspace(-2, 2, side, device=features.device) for side in features.shape[2:])
    return torch.stack(torch.meshgrid(*sides, indexing="ij"), dim=2)


class EquivariantTrunk(nn.Module):
    """A stride-4 stem, then residual 3×3 layers whose growing dilation lets each cell see the whole frame.

    No layer is tied to a position, so what it learns in one place holds everywhere; ``places`` tells each cell where
    it is. It has no BatchNorm, and dropout only if asked, so a policy on it acts the same in training and in play.
    """

    def __init__(
        self, planes: int, width: int, dilations: Sequence[int], dropout: float = 0, places: bool = False
    ) -> None:
        super().__init__()
        self.stem = nn.Conv2d(planes, width, 8, stride=4, padding=2)
        self.place_head = output_layer(nn.Linear(2, width, bias=False)) if places else None
        self.layers = nn.ModuleList(Dilated(width, gap) for gap in dilations)
        self.dropout = nn.Dropout2d(dropout) if dropout else nn.Identity()

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        features = self.stem((compute_type(pixels) * (4 / 255)).sub_(1)).relu_()
        if self.place_head is not None:
            features = features + 0.1 * self.place_head(cell_places(features)).permute(2, 0, 1)
        for layer in self.layers:
            features = features + layer(self.dropout(features)).relu_()
        return features


class Stride4(nn.Conv2d):
    """An unpadded 8×8 convolution of stride 4, computed as a 2×2 one on 4×4 blocks, which is faster."""

    def __init__(self, planes: int, width: int) -> None:
        super().__init__(planes * 16, width, 2)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return super().forward(interleave([F.pixel_unshuffle(pixels, 4)]))


class Upsample4(nn.Conv2d):
    """An unpadded, transposed 8×8 convolution of stride 4 onto one plane, rewritten in the same way."""

    def __init__(self, width: int) -> None:
        super().__init__(width, 16, 2, padding=1, bias=False)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return F.pixel_shuffle(super().forward(features), 4)
