"""Coverage-based gaze loss (Saran et al. 2021): a map read off the last convolution must cover the person's gaze."""

import torch
from torch import nn

from agents.method import BaseMethod
from envs.errors import check_range
from gaze.networks.layers import log_map, output_layer
from gaze.training.core.losses import kl_loss


class Method(BaseMethod):
    needs_human_gaze = True
    tuning = ("method_options.weight=0.1", "method_options.weight=1")

    def __init__(self, size: tuple[int, int], weight: float = 0.01) -> None:
        super().__init__(size)
        check_range("CGL's weight", weight, 0)
        self.weight = weight

    def make_scaffold(self, channels: int) -> nn.Module:
        return output_layer(nn.Conv2d(channels, 1, 1, bias=False))

    def regularise(self, features: torch.Tensor, gaze: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # This direction of KL punishes a gazed-at place without activity, but not activity elsewhere.
        return features, self.weight * kl_loss(log_map(self.scaffold(features)[:, 0]), gaze)
