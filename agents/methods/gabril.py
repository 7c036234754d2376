"""GABRIL (Banayeeanzade et al. 2025): a squared error between the activation map and the gaze mask."""

import torch

from agents.method import BaseMethod
from envs.errors import check_range


class Method(BaseMethod):
    needs_human_gaze = True
    tuning = ("method_options.weight=1", "method_options.weight=100")

    def __init__(self, size: tuple[int, int], weight: float = 10, temperature: float = 50) -> None:
        super().__init__(size)
        check_range("GABRIL's weight", weight, 0)
        check_range("GABRIL's temperature", temperature, 0.001)
        self.weight, self.temperature = weight, temperature

    def regularise(self, features: torch.Tensor, gaze: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = features.abs().sum(dim=1, dtype=torch.float32) / self.temperature
        activity = (logits - logits.amax(dim=(1, 2), keepdim=True)).exp()  # Their softmax, over its maximum.
        return features, self.weight * (activity - gaze).square().mean(dim=(1, 2))
