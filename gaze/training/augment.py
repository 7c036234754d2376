"""Augmentation that moves the channels, the mask and the target together."""

import torch

from envs.worlds import World
from gaze.networks.layers import compute_type
from gaze.recipes import Augmentation
from gaze.training.core.step import Batch


def _spread(*shape: int, device: torch.device) -> torch.Tensor:
    return torch.rand(shape, device=device) * 2 - 1


def _axis(length: int, flipped: torch.Tensor, settings: Augmentation) -> torch.Tensor:
    """``[n, length, length]``: each sample's shift, stretch and flip of one axis, as a resampling matrix."""
    count, device = len(flipped), flipped.device
    places = torch.arange(length, device=device) - (length - 1) / 2
    shift = torch.randint(-settings.shift, settings.shift + 1, (count, 1), device=device)
    scale = (1 + settings.zoom * _spread(count, 1, device=device)) * (1 - 2 * flipped[:, None].float())
    return compute_type(((places * scale + shift)[:, :, None] - places).abs_().neg_().add_(1).clamp_(min=0))


def augment(batch: Batch, settings: Augmentation, world: World | None, colour: bool) -> tuple[Batch, torch.Tensor]:
    """The batch with its 4-D tensors changed, and which of its samples are mirrored left to right.

    Resampling is two matrix products, which is fast on any device, needs no branch, and is exact for whole pixels.
    """
    planes = {name: value for name, value in batch.items() if value.ndim == 4}
    first = next(iter(planes.values()))
    (count, _, height, width), device = first.shape, first.device
    flips = torch.rand(count, device=device) < 0.5 * (settings.flips and bool(world and world.mirror))
    if settings == Augmentation():
        return batch, flips
    across, down = _axis(width, flips, settings).mT, _axis(height, torch.zeros_like(flips), settings)
    depths = [value.shape[1] for value in planes.values()]
    wide = torch.bmm(compute_type(torch.cat(list(planes.values()), dim=1)).view(count, -1, width), across)
    moved = dict(zip(planes, (down[:, None] @ wide.view(count, -1, height, width)).split(depths, dim=1)))
    if settings.tone and "image" in moved:
        moved["image"] = _retone(moved["image"], settings.tone, colour)
    return {**batch, **moved}, flips


def _retone(image: torch.Tensor, amount: float, colour: bool) -> torch.Tensor:
    count, device = len(image), image.device
    gain = 1 + amount * _spread(count, 1, 1, 1, device=device)
    offset = (68 * amount * _spread(count, 1, 1, 1, device=device)).to(image.dtype)
    if not colour:
        return (image * gain.to(image.dtype)).add_(offset)
    mix = gain * torch.eye(3, device=device) + amount / 2 * torch.randn(count, 1, 3, 3, device=device)
    return (mix.to(image.dtype) @ image.reshape(count, -1, 3, image[0, 0].numel())).view(image.shape).add_(offset)
