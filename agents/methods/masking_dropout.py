"""Masking+Image whose whole image is often blank in training, so that the masked one must be enough."""

import torch
from torch import nn

from agents.methods import masking_image
from envs.errors import check_range


class _Blank(nn.Dropout):
    """Drops whole samples. The rest are not scaled up: play must see the image as training did."""

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return image * (torch.rand(len(image), 1, 1, 1, device=image.device) >= self.p) if self.training else image


class Method(masking_image.Method):
    tuning = ("method_options.dropout=0.8", "method_options.dropout=0.95")

    def __init__(self, size: tuple[int, int], dropout: float = 0.5) -> None:
        super().__init__(size)
        check_range("The image's dropout", dropout, 0, 1)
        self.dropout = dropout

    def make_scaffold(self, channels: int) -> nn.Module:
        return _Blank(self.dropout)

    def views(self, image: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
        return [self.scaffold(image), image * mask]
