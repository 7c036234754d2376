"""Counters and bars that stand at a fixed place on the screen, as an input to the policy."""

import torch
from torch import nn

from gaze.networks.layers import output_layer

_LEVELS = 8


class Gauges(nn.Module):
    """Reads ``count`` gauges off the frames, and lets the readings scale and shift a policy's last features.

    A network that pools over places can hardly count icons. A gauge is a weighted sum of pixels, from 0 to 1, which
    fine-tuning finds in the person's play. A new ``Gauges`` changes nothing until it is trained.
    """

    def __init__(self, count: int, frame_shape: tuple[int, ...], features: int) -> None:
        super().__init__()
        self.pixels = nn.Buffer(torch.zeros(count, *frame_shape).flatten(1))
        self.zero = nn.Buffer(torch.zeros(count))
        self.paid = nn.Buffer(torch.zeros(count, dtype=torch.bool))
        self.effect = output_layer(nn.Linear(count * _LEVELS, 2 * features, bias=False))
        nn.init.zeros_(self.effect.weight)

    def __len__(self) -> int:
        return len(self.zero)

    def read(self, image: torch.Tensor) -> torch.Tensor:
        """``[n, count]``: each gauge's highest reading in a stack of frames, since a full one often flashes."""
        frames = image.reshape(len(image), -1, self.pixels.shape[1]).float()
        with torch.autocast(image.device.type, enabled=False):
            return (frames @ self.pixels.T).amax(dim=1) - self.zero

    def forward(self, features: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
        levels = torch.arange(_LEVELS, device=image.device)
        code = (self.read(image)[:, :, None] * _LEVELS - levels).clamp(0, 1).flatten(1)
        gain, shift = self.effect(code).float().chunk(2, dim=1)
        return features * (1 + gain) + shift
