"""A control: Masking+Image with a mask of ones, so the extra weights remain and the gaze is gone."""

from collections.abc import Mapping

import torch

from agents.methods import masking_image


class Method(masking_image.Method):
    needs_gaze_network = False

    def mask(self, observation: Mapping[str, torch.Tensor], predicted: torch.Tensor | None) -> torch.Tensor:
        return torch.full_like(observation["image"][:, :1], 255)
