"""Gaze-modulated dropout: in training, features are dropped less often where the person looks."""

import torch

from agents.method import BaseMethod

DROPOUT = 0.5


class Method(BaseMethod):
    needs_human_gaze = True

    def regularise(self, features: torch.Tensor, gaze: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        keep = (1 - DROPOUT * (1 - gaze))[:, None]
        # Dividing by the chance of staying keeps each feature's mean, so play needs neither dropout nor gaze.
        scale = ((torch.rand_like(keep) < keep) / keep).to(features.dtype)
        return features * scale, features.new_zeros(len(features))
