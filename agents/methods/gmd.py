"""Gaze-modulated dropout (Chen et al. 2019): in training, features are dropped less often where the person looks."""

import torch

from agents.method import BaseMethod
from envs.errors import check_range


class Method(BaseMethod):
    needs_human_gaze = True
    tuning = ("method_options.dropout=0.4", "method_options.dropout=0.9")

    def __init__(self, size: tuple[int, int], dropout: float = 0.7) -> None:
        super().__init__(size)
        check_range("GMD's dropout", dropout, 0, 0.99)
        self.dropout = dropout

    def regularise(self, features: torch.Tensor, gaze: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        keep = (1 - self.dropout * (1 - gaze))[:, None]
        # Dividing by the chance of staying keeps each feature's mean, so play needs neither dropout nor gaze.
        scale = ((torch.rand_like(keep) < keep) / keep).to(features.dtype)
        return features * scale, features.new_zeros(len(features))
