"""The base of a user's own gaze network."""

from collections.abc import Mapping

import torch
from torch import nn
from torch.nn import functional as F

from gaze.networks.layers import compute_type, interleave, log_map


class GazeNetwork(nn.Module):
    """A subclass is built with ``depths``, each channel's number of planes, and any keywords of its architecture."""

    def __init__(self, depths: Mapping[str, int]) -> None:
        super().__init__()
        self.channel_names, self.planes = tuple(depths), sum(depths.values())

    def logits(self, pixels: torch.Tensor) -> torch.Tensor:
        """From ``[n, self.planes, rows, columns]``, 0 to 1, to ``[n, 1, rows, columns]`` at any size."""
        raise NotImplementedError

    def forward(self, observation: Mapping[str, torch.Tensor]) -> torch.Tensor:
        pixels = compute_type(interleave([observation[name] for name in self.channel_names])) / 255
        return log_map(F.interpolate(self.logits(pixels), pixels.shape[2:], mode="bilinear")[:, 0])
