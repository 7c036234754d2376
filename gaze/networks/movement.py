"""The default driver network: what things look like, plus what has been moving by itself."""

from collections.abc import Mapping, Sequence

import torch
from torch import nn
from torch.nn import functional as F

from envs.driving.attention import MAP_SIZE
from gaze.networks.driver import ConvLSTM, Driver, Read, Tensors, gaussian, places

MOTION_GRID = (18, 32)
_SKETCH = 32
_RECALL = 0.2
"""The ConvLSTM counts this much beside the cues themselves. At more, it learns a few clips by heart."""
_QUICK = 10
"""The few weights of the prior and of movement count this many times, so that they learn before appearance overfits."""


def _zeroed(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    nn.init.zeros_(layer.weight)
    return layer


class Blur(nn.Module):
    """A Gaussian over the last two axes. At the edges it keeps a flat plane flat, or else it keeps the total."""

    def __init__(self, size: Sequence[int], sigma: float, *, keep_total: bool = False) -> None:
        super().__init__()
        kernels = (gaussian(side, sigma) for side in size)
        self.down, self.across = (nn.Buffer(each.T if keep_total else each, persistent=False) for each in kernels)

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        return self.down @ planes @ self.across.T


class Appearance(nn.Module):
    """Logits at twice the resolution of the backbone's grid, from what stands out of the frame's mean feature."""

    def __init__(self, channels: int, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.project, self.position = nn.Linear(channels, width), nn.Conv2d(4, width, 1, bias=False)
        self.neighbours = _zeroed(nn.Conv2d(width, width, 5, padding=2, groups=width))
        self.coarse, self.fine = nn.Conv2d(width, width // 2, 1), _zeroed(nn.Conv2d(width, 4 * (width // 2), 1))
        self.scene = _zeroed(nn.Linear(width, 4 * (width // 2)))
        self.head = nn.Conv2d(width // 2, 1, 1, bias=False)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        where = places(features.shape[2:], features.device)
        # Dropping a channel's weights and centring afterwards come to the same, and spare two passes over the features.
        kept = F.dropout(torch.ones_like(features[:, None, :, 0, 0]), self.dropout, self.training)
        hidden = (self.project.weight * kept) @ features.flatten(2)
        hidden = (hidden - hidden.mean(dim=2, keepdim=True) + self.project.bias[:, None]).unflatten(2, where.shape[1:])
        hidden = hidden + self.neighbours(hidden.relu()) + self.position(where[None])
        hidden = F.dropout2d(hidden.relu(), self.dropout / 5, self.training)
        # The whole scene shifts the bias, as a bend or a hill shifts the road ahead.
        shift = self.scene(hidden.mean(dim=(2, 3))).unflatten(1, (-1, 4)) @ where.flatten(1)
        coarse = self.coarse(hidden) + shift.unflatten(2, where.shape[1:])
        fine = F.interpolate(coarse, scale_factor=2, mode="bilinear") + F.pixel_shuffle(self.fine(hidden), 2)
        return self.head(fine.relu())


def _contrast(amounts: torch.Tensor) -> torch.Tensor:
    """One thing that moves in a quiet scene draws the eye more than each of a crowd."""
    return (amounts / (amounts.mean(dim=(3, 4), keepdim=True) + 0.01)).log1p()


class Movement(nn.Module):
    """Logits from the flow, from how much each place's features have changed, and from a ConvLSTM's memory of both.

    The features change where a thing appears or jumps too far for the flow, but little where more road replaces road.
    Its memory is the ConvLSTM's state, then a sketch of the last features. It has no bias, so for a still it adds 0.
    """

    def __init__(self, channels: int, memory: int) -> None:
        super().__init__()
        self.blur, self.lstm = Blur(MOTION_GRID, 1), ConvLSTM(3, memory, bias=False) if memory else None
        self.head = _zeroed(nn.Conv2d(3 + memory, 1, 1, bias=False))
        self.planes = [2 * memory, min(_SKETCH, channels)]

    def _sketch(self, features: torch.Tensor) -> torch.Tensor:
        """Sums of channels, which keep distances about as they are."""
        depth, group = self.planes[1], features.shape[2] // self.planes[1]
        sums = features[:, :, : depth * group].flatten(0, 1).unflatten(1, (depth, group)).sum(dim=2)
        return F.interpolate(sums / group**0.5, MOTION_GRID, mode="bilinear").unflatten(0, features.shape[:2])

    def forward(self, runs: Tensors, memory: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        (state, last), sketches = memory.split(self.planes, dim=1), self._sketch(runs["features"])
        before = torch.cat([last[:, None], sketches[:, :-1]], dim=1)
        seen = before.abs().amax(dim=(2, 3, 4), keepdim=True) > 0
        change = (sketches - before).square().mean(dim=2, keepdim=True) * seen
        speed = self.blur(runs["motion"] / 255)
        cues = torch.cat([_contrast(speed), (50 * speed).log1p() / 2, _contrast(change)], dim=2)
        if self.lstm is not None:
            remembered, state = self.lstm(cues, state)
            cues = torch.cat([cues, _RECALL * remembered], dim=2)
        return _QUICK * self.head(cues.flatten(0, 1)), torch.cat([state, sketches[:, -1]], dim=1)


class MovementDriver(Driver):
    """The logits are the sum of a centre bias, ``Appearance`` and ``Movement``.

    A few clips are soon known by their looks, which would leave movement nothing to explain. So in training a share
    ``blind`` of the runs of frames gets no appearance.
    """

    encodes = ("features", "motion")

    def __init__(
        self,
        depths: Mapping[str, int],
        backbone: str,
        layers: Sequence[int],
        channels: int,
        checksum: float,
        rate: float = 3.0,
        width: int = 32,
        dropout: float = 0.5,
        memory: int = 4,
        motion: bool = True,
        blind: float = 0.25,
    ) -> None:
        super().__init__(backbone, layers, checksum, rate)
        self.appearance = Appearance(channels, width, dropout)
        self.movement = Movement(channels, memory) if motion else None
        self.memory_shape, self._blind = (sum(self.movement.planes) if self.movement else 1, *MOTION_GRID), blind
        where = places(MAP_SIZE).permute(1, 2, 0)
        radius = where[..., :2].norm(dim=2, keepdim=True)
        self.places = nn.Buffer(torch.cat([where, radius], dim=2), persistent=False)
        self.prior = nn.Parameter(torch.zeros(5))
        self.smooth, self.spread = Blur(MAP_SIZE, 1), Blur(MAP_SIZE, 1.2, keep_total=True)

    @property
    def project(self) -> nn.Linear:
        return self.appearance.project

    def beside_features(self, observation: Tensors) -> dict[str, torch.Tensor]:
        # Through a whole multiple of the grid, since ONNX has no pooling of uneven windows.
        even = F.interpolate(observation["motion"].float(), [8 * side for side in MOTION_GRID], mode="bilinear")
        return {"motion": F.avg_pool2d(even, 8)}

    def step(self, runs: Tensors, memory: torch.Tensor) -> Read:
        count, length = runs["features"].shape[:2]
        logits = self.appearance(runs["features"].flatten(0, 1))
        logits = F.interpolate(logits.float(), MAP_SIZE, mode="bilinear").unflatten(0, (count, length))
        if self.movement is not None:
            moved, memory = self.movement(runs, memory)
            if self.training and length > 1:
                logits = logits * F.dropout(torch.ones_like(logits[:, :1, :, :1, :1]), self._blind)
            logits = logits + F.interpolate(moved.float(), MAP_SIZE, mode="bilinear").unflatten(0, (count, length))
        with torch.autocast(logits.device.type, enabled=False):
            logits = self.smooth(logits[:, :, 0]) + self.places @ (2 * _QUICK * self.prior)
            heat = self.spread(logits.flatten(2).softmax(2).unflatten(2, MAP_SIZE))
        return (heat + 1e-9).log(), memory
