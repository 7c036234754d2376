"""Foveation: the image is sharp at the predicted point of gaze and blurred round it (Zhang et al. 2017, figure 1)."""

import torch
from torch import nn

from agents.method import BaseMethod
from wrappers.foveation import blur_matrices, degree_grid, foveate


class Method(BaseMethod):
    masked = needs_gaze_network = True

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__(size)
        self.down, self.across = (nn.Buffer(torch.tensor(blur_matrices(side)), persistent=False) for side in size)
        self.grid = nn.Buffer(torch.tensor(degree_grid(size)), persistent=False)

    def views(self, image: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
        return [foveate(image, mask, (self.down, self.across), self.grid, torch)]
