"""Policy networks. Each ends in one linear ``head`` that the action head reads, and none has dropout or BatchNorm."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional as F

from gaze.networks.layers import EquivariantTrunk, Stride4, cell_places, interleave, output_layer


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
            pointing = self.keypoint_head(features).flatten(2).float().softmax(dim=2)
            parts.append((pointing @ cell_places(features).flatten(0, 1)).flatten(1))
        return self.dense(torch.cat(parts, dim=1)).relu()


POLICIES = {"paper": "agents.policies:PaperPolicy", "equivariant": "agents.policies:EquivariantPolicy"}
