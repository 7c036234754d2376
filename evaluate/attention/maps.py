"""A policy's own map: how much its output depends on the detail in each place.

Both methods blur the frames that the policy reads (Greydanus et al. 2018). Its gaze mask, if it has one, stays fixed.
"""

import copy
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

Decide = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""From float images of 0 to 255 and their masks to ``[n, outputs]``, which all zero where the policy is indifferent."""
BLUR, SPOT, STRIDE = 3 / 84, 4 / 84, 5 / 84
"""As shares of the frame: the blur's sigma, the sigma of the spot that is blurred, and the step between spots."""
_CHUNK = 64


def _bells(length: int, centres: torch.Tensor, sigma: float) -> torch.Tensor:
    """``[centres, length]``: Gaussians with a peak of 1. Their far tails are cut, since subnormal numbers are slow."""
    distances = (torch.arange(length, device=centres.device) - centres[:, None]) / (sigma * length)
    return (-0.5 * distances.square()).exp() * (distances.abs() < 4)


def _smooth(planes: torch.Tensor, sigma: float) -> torch.Tensor:
    down, across = (
        F.normalize(_bells(length, torch.arange(length, device=planes.device), sigma), p=1, dim=1)
        for length in planes.shape[-2:]
    )
    return down @ planes @ across.T


def _blurred(image: torch.Tensor) -> torch.Tensor:
    """Close to a Gaussian of ``BLUR``, and several times quicker on a stack of frames."""
    coarse = F.avg_pool2d(image, [max(2, round(2 * BLUR * side)) for side in image.shape[2:]], ceil_mode=True)
    return F.interpolate(coarse, image.shape[2:], mode="bilinear")


@torch.no_grad()
def by_perturbation(decide: Decide, image: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """``[n, rows, columns]``: how far the outputs move when a spot is blurred in every frame of the stack."""
    count = round(1 / STRIDE)
    centres = (torch.arange(count, device=image.device) + 0.5) / count
    down, across = (_bells(length, centres * length - 0.5, SPOT) for length in image.shape[2:])
    spots = (down[:, None, :, None] * across[None, :, None, :]).flatten(0, 1)[:, None]
    maps = []
    for frame, blurred, own_mask, before in zip(image, _blurred(image), mask, decide(image, mask)):
        after = [
            decide(frame.lerp(blurred, some), own_mask.expand(len(some), -1, -1, -1)) for some in spots.split(_CHUNK)
        ]
        maps.append((torch.cat(after) - before).square().sum(dim=1).view(1, count, count))
    return F.interpolate(torch.stack(maps), image.shape[2:], mode="bilinear")[:, 0]


@torch.enable_grad()
def by_gradient(decide: Decide, image: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """An estimate of the same from one backward pass: how much blurring each pixel would weaken the decision."""
    image = image.detach().requires_grad_()
    (slope,) = torch.autograd.grad(decide(image, mask).norm(dim=1).sum(), image)
    with torch.no_grad():
        return _smooth(_blurred(image).sub_(image).mul_(slope).sum(dim=1).abs(), BLUR).square()


METHODS = {"gradient": by_gradient, "perturbation": by_perturbation}


def by_motion(image: torch.Tensor, depth: int) -> torch.Tensor:
    """The floor that needs no network: where the last two frames of a stack, each of ``depth`` planes, differ."""
    change = image[:, -depth:].float() - image[:, -2 * depth : -depth]
    return _smooth(change.abs().sum(dim=1), BLUR)


def untrained(agent: nn.Module, seed: int) -> nn.Module:
    """A copy with fresh weights. It keeps any gaze network, so it shows what the mask gives before any learning."""
    fresh = copy.deepcopy(agent).cpu()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        for name, layer in fresh.named_modules():
            if "gaze" not in name.split(".") and hasattr(layer, "reset_parameters"):
                layer.reset_parameters()
    return fresh.to(next(agent.parameters()).device)
