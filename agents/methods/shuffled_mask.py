"""A control: Masking+Image with the person's real gaze, but from an unrelated frame."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from agents.methods import masking_image
from gaze.training.frames import FrameSet

MASKS = 251


class Method(masking_image.Method):
    needs_gaze_network = False
    needs_human_gaze = True

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__(size)
        self.bank = nn.Buffer(torch.zeros(MASKS, 1, *size, dtype=torch.uint8))

    def learn(self, frames: FrameSet, rows: np.ndarray) -> None:
        seen = torch.from_numpy(rows[frames.has_gaze[rows]])
        self.bank[:] = frames.gather(seen[torch.randint(len(seen), (MASKS,))], ["target"])["target"]

    def mask(self, observation: Mapping[str, torch.Tensor], predicted: torch.Tensor | None) -> torch.Tensor:
        # A checksum of the pixels picks the mask: as good as random, yet a game still depends on its seed alone.
        return self.bank[observation["image"].sum(dim=(1, 2, 3)) % MASKS]
