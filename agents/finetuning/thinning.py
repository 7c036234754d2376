"""Updating on a part of each rollout without biasing the gradient.

A step's pull on the policy and on the critic is in proportion to its advantage, and most advantages are small. So
every step with a large one is kept, and the others are drawn by chance and weighted up to stand for those left out.
"""

import torch

_FLOOR = 0.3
"""Added to each advantage's size, in mean sizes, since entropy and the anchor pull on every step alike."""


def chances(advantages: torch.Tensor, share: float) -> torch.Tensor:
    """Each step's chance of being in an epoch. The chances are at most 1, and their mean is ``share``."""
    sizes = advantages.double().abs()
    sizes = sizes + _FLOOR * sizes.mean() + 1e-12
    # With the k largest certain, the rest share what is left. The right k is the one that gives the largest scale.
    ranked = sizes.sort(descending=True).values
    left = share * len(sizes) - torch.arange(len(sizes))
    return (sizes * (left / ranked.flip(0).cumsum(0).flip(0)).max()).clamp(max=1)


def draw(odds: torch.Tensor, count: int) -> torch.Tensor:
    """``count`` steps in random order, each with its chance in ``odds``, which sum to ``count``. None comes twice."""
    order = torch.randperm(len(odds))
    marks = torch.arange(count) + torch.rand((), dtype=odds.dtype)
    return order[torch.searchsorted(odds[order].cumsum(0), marks).clamp(max=len(odds) - 1)]
