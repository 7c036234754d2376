"""Masking+Image: the image, and the image times the predicted gaze mask (Zhang et al. 2017)."""

import torch

from agents.method import BaseMethod


class Method(BaseMethod):
    branches = 2
    masked = True
    needs_gaze_network = True

    def views(self, image: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
        return [image, image * mask]
