"""Coverage-based gaze loss: the last convolution must be active wherever the person looks."""

import torch

from agents.method import BaseMethod
from gaze.networks.layers import log_map
from gaze.training.core.losses import kl_loss

WEIGHT = 0.05


class Method(BaseMethod):
    needs_human_gaze = True

    def regularise(self, features: torch.Tensor, gaze: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # This direction of KL punishes a gazed-at place without activity, but not activity elsewhere.
        return features, WEIGHT * kl_loss(log_map(features.mean(dim=1)), gaze)
