"""Counters and bars that stand at a fixed place on the screen, as an input to the policy."""

import torch
from torch import nn

_LEVELS = 8
_HIDDEN = 256


class Gauges(nn.Module):
    """Reads ``count`` gauges off the frames, and lets the readings change a policy's last features.

    A network that pools over places can hardly count icons. A gauge is a weighted sum of pixels, from 0 to 1, which
    fine-tuning finds in the person's play. A new ``Gauges`` changes nothing until it is trained.
    """

    def __init__(self, count: int, frame_shape: tuple[int, ...], features: int) -> None:
        super().__init__()
        self.pixels = nn.Buffer(torch.zeros(count, *frame_shape).flatten(1))
        self.zero = nn.Buffer(torch.zeros(count))
        self.paid = nn.Buffer(torch.zeros(count, dtype=torch.bool))
        self.mix = nn.Linear(features + count * _LEVELS, _HIDDEN)
        self.back = nn.Linear(_HIDDEN, features, bias=False)
        nn.init.zeros_(self.back.weight)

    def __len__(self) -> int:
        return len(self.zero)

    def read(self, image: torch.Tensor) -> torch.Tensor:
        """``[n, count]``: each gauge's highest reading in a stack of frames, since a full one often flashes."""
        frames = image.reshape(len(image), -1, self.pixels.shape[1]).float()
        with torch.autocast(image.device.type, enabled=False):
            return (frames @ self.pixels.T).amax(dim=1) - self.zero

    def forward(self, features: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
        levels = torch.arange(_LEVELS, device=image.device)
        code = (self.read(image)[:, :, None] * _LEVELS - levels).clamp(0, 1).flatten(1) * 2 - 1
        return features + self.back(self.mix(torch.cat([features, code.to(features.dtype)], dim=1)).relu())
