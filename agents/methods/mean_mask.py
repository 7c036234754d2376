"""A control: Masking+Image with one fixed mask, the person's mean gaze."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from agents.methods import masking_image
from envs.maps import quantise
from gaze.training.frames import FrameSet


class Method(masking_image.Method):
    needs_gaze_network = False
    needs_human_gaze = True

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__(size)
        self.mean = nn.Buffer(torch.zeros(1, 1, *size, dtype=torch.uint8))

    def learn(self, frames: FrameSet, rows: np.ndarray) -> None:
        self.mean[:] = torch.from_numpy(quantise(frames.mean_map(rows[frames.has_gaze[rows]])))

    def mask(self, observation: Mapping[str, torch.Tensor], predicted: torch.Tensor | None) -> torch.Tensor:
        return self.mean.expand(len(observation["image"]), -1, -1, -1)
