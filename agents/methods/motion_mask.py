"""A control: Masking+Image with optical flow for its mask."""

from collections.abc import Mapping

import torch

from agents.methods import masking_image


class Method(masking_image.Method):
    needs_gaze_network = False
    channels = ("motion",)

    def mask(self, observation: Mapping[str, torch.Tensor], predicted: torch.Tensor | None) -> torch.Tensor:
        return observation["motion"]
