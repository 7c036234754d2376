"""Gaze networks for games. They read any subset of the image, motion and saliency channels."""

from collections.abc import Mapping, Sequence

import torch
from torch import nn
from torch.nn import functional as F

from gaze.networks.layers import EquivariantTrunk, Stride4, Upsample4, compute_type, interleave, log_map, output_layer


class PaperGaze(nn.Module):
    """Zhang et al.'s network: one convolution-deconvolution stack for each channel, averaged before the softmax."""

    def __init__(self, depths: Mapping[str, int], dropout: float = 0.3) -> None:
        super().__init__()
        self.channels = nn.ModuleDict()
        for name, depth in depths.items():
            hidden = (
                Stride4(depth, 32),
                nn.Conv2d(32, 64, 4, stride=2),
                nn.Conv2d(64, 64, 3),
                nn.ConvTranspose2d(64, 64, 3),
                nn.ConvTranspose2d(64, 32, 4, stride=2),
            )
            blocks = (
                nn.Sequential(layer, nn.ReLU(inplace=True), nn.BatchNorm2d(layer.out_channels), nn.Dropout(dropout))
                for layer in hidden
            )
            self.channels[name] = nn.Sequential(*blocks, Upsample4(32))

    def forward(self, observation: Mapping[str, torch.Tensor]) -> torch.Tensor:
        maps = [stack(compute_type(observation[name]) / 255) for name, stack in self.channels.items()]
        return log_map(torch.cat(maps, dim=1).mean(dim=1))


class EquivariantGaze(nn.Module):
    """All channels enter one trunk, and each of its cells gives the logits of a 4×4 block of the map."""

    def __init__(
        self,
        depths: Mapping[str, int],
        width: int = 32,
        dilations: Sequence[int] = (1, 2, 4, 8, 1),
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.names = tuple(depths)
        self.trunk = EquivariantTrunk(sum(depths.values()), width, dilations, dropout)
        self.head = output_layer(nn.Conv2d(width, 16, 3, padding=1))
        self.head.weight.data *= 0.1

    def forward(self, observation: Mapping[str, torch.Tensor]) -> torch.Tensor:
        features = self.trunk(interleave([observation[name] for name in self.names]))
        return log_map(F.pixel_shuffle(self.head(features), 4)[:, 0])
