"""GABRIL: a squared error between the activation map and the gaze mask."""

import torch

from agents.method import BaseMethod
from gaze.networks.layers import log_map

WEIGHT = 1.0


class Method(BaseMethod):
    needs_human_gaze = True

    def regularise(self, features: torch.Tensor, gaze: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        log_activity = log_map(features.abs().mean(dim=1))
        activity = (log_activity - log_activity.amax(dim=(1, 2), keepdim=True)).exp()
        return features, WEIGHT * (activity - gaze).square().mean(dim=(1, 2))
