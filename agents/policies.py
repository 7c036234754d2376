"""Policy networks. Each ends in one linear ``head`` that the action head reads, and none has dropout or BatchNorm."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional as F

from gaze.networks.layers import EquivariantTrunk, Stride4, cell_places, interleave, output_layer

_SPEED_GAIN = 4  # Things move little in a step, and would be drowned by their places.


def _pointed_at(logits: torch.Tensor) -> torch.Tensor:
    """``[n, 2 * maps]``: the mean place of each of ``[n, maps, rows, columns]``, in float32."""
    shares = logits.flatten(2).float().softmax(dim=2)
    places = cell_places(logits).flatten(0, 1).T.contiguous()
    return (shares[:, :, None] * places).sum(dim=3).flatten(1)  # A matrix product would be rounded by autocast.


class Policy(nn.Module):
    """Convolutions (``encode``), then a vector (``summarise``), then the linear ``head``.

    A subclass is built with ``depths``, the planes of each view, ``outputs``, the width of its head, and any keywords
    of its architecture.
    """

    head: nn.Linear

    def encode(self, views: Sequence[torch.Tensor]) -> torch.Tensor:
        """From the method's views, each ``[n, depth, rows, columns]`` and 0 to 255, to features on a grid."""
        raise NotImplementedError

    def summarise(self, features: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """``[n, head.in_features]``. The mask is ``[n, 1, rows, columns]``, from 0 to 1."""
        return features.flatten(1)


class PaperPolicy(Policy):
    """Zhang et al.'s network: DQN's convolutions on each view, averaged, then a dense layer of 512."""

    def __init__(self, depths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(
                *(Stride4(depth, 32), nn.ReLU(inplace=True)),
                *(nn.Conv2d(32, 64, 4, stride=2), nn.ReLU(inplace=True)),
                *(nn.Conv2d(64, 64, 3), nn.ReLU(inplace=True)),
            )
            for depth in depths
        )
        self.dense = nn.Linear(64 * 7 * 7, 512)
        self.head = nn.Linear(512, outputs)

    def encode(self, views: Sequence[torch.Tensor]) -> torch.Tensor:
        first, *others = (branch(view / 255) for branch, view in zip(self.branches, views))
        return sum(others, first) / len(views)

    def summarise(self, features: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.dense(features.flatten(1)).relu()


class EquivariantPolicy(Policy):
    """One trunk on all the views, pooled over positions four ways, so that no weight is tied to a place.

    The pools are: weighted by the mask; by learned attention; by learned attention within the mask; and the maximum.
    With ``keypoints`` it also knows where things are: the trunk is told each cell's place, and that many more
    attention maps each report the place that they point at.
    """

    def __init__(
        self,
        depths: Sequence[int],
        outputs: int,
        width: int = 32,
        dilations: Sequence[int] = (1, 2, 4, 8, 1),
        hidden: int = 128,
        keypoints: int = 0,
    ) -> None:
        super().__init__()
        self.trunk = EquivariantTrunk(sum(depths), width, dilations, places=bool(keypoints))
        self.attention_head = output_layer(nn.Conv2d(width, 2, 1))
        self.keypoint_head = output_layer(nn.Conv2d(width, keypoints, 1)) if keypoints else None
        self.dense = nn.Linear(4 * width + 2 * keypoints, hidden)
        self.head = nn.Linear(hidden, outputs)

    def encode(self, views: Sequence[torch.Tensor]) -> torch.Tensor:
        return self.trunk(interleave(views))

    def summarise(self, features: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        gaze = (F.avg_pool2d(mask, 4).flatten(2).float() + 1e-3).log()
        free, guided = self.attention_head(features).flatten(2).float().split(1, dim=1)
        weights = torch.cat([gaze, free, guided + gaze], dim=1).softmax(dim=2).to(features.dtype)
        pooled = torch.bmm(weights, features.flatten(2).mT).flatten(1)
        peak = F.max_pool2d(features, features.shape[2:]).flatten(1)
        parts = [pooled, peak]
        if self.keypoint_head is not None:
            parts.append(_pointed_at(self.keypoint_head(features)))
        return self.dense(torch.cat(parts, dim=1)).relu()


class KeypointPolicy(Policy):
    """Finds a few points in each frame alone, and acts on where they are and how fast they move.

    Fine control needs speeds to a fraction of a pixel, which a trunk that reads all the frames at once learns only
    roughly. ``planes`` is the depth of one frame.
    """

    def __init__(
        self,
        depths: Sequence[int],
        outputs: int,
        planes: int = 3,
        width: int = 16,
        keypoints: int = 16,
        hidden: int = 128,
    ) -> None:
        super().__init__()
        self.planes, self.frames = planes, depths[0] // planes
        self.encoder = EquivariantTrunk(planes * len(depths), width, dilations=(1,))
        self.keypoint_head = output_layer(nn.Conv2d(width, keypoints, 1))
        self.dense = nn.Sequential(
            nn.Linear(2 * keypoints * self.frames + width, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()
        )
        self.head = nn.Linear(hidden, outputs)

    def encode(self, views: Sequence[torch.Tensor]) -> torch.Tensor:
        singles = [view.reshape(-1, self.planes, *view.shape[2:]) for view in views]
        return self.encoder(interleave(singles)).unflatten(0, (-1, self.frames)).flatten(1, 2)

    def summarise(self, features: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        each = features.unflatten(1, (self.frames, -1))
        points = _pointed_at(self.keypoint_head(each.flatten(0, 1))).unflatten(0, (-1, self.frames))
        lags = torch.arange(self.frames - 1, 0, -1, device=points.device)[:, None]
        speeds = _SPEED_GAIN * (points[:, -1:] - points[:, :-1]) / lags
        return self.dense(torch.cat([points[:, -1], speeds.flatten(1), each[:, -1].amax(dim=(2, 3))], dim=1))


POLICIES = {
    "keypoint": "agents.policies:KeypointPolicy",
    "paper": "agents.policies:PaperPolicy",
    "equivariant": "agents.policies:EquivariantPolicy",
}
