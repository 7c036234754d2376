"""Augmentation that moves the channels, the mask and the target together."""

import torch

from envs.worlds import World
from gaze.networks.layers import compute_type
from gaze.recipes import Augmentation
from gaze.training.core.step import Batch


def _spread(*shape: int, device: torch.device) -> torch.Tensor:
    return torch.rand(shape, device=device) * 2 - 1


def _axis(length: int, flipped: torch.Tensor, settings: Augmentation) -> tuple[torch.Tensor, torch.Tensor]:
    """``[n, length]``: where each sample's shift, stretch and flip of an axis reads from, and if that is inside."""
    count, device, middle = len(flipped), flipped.device, (length - 1) / 2
    shift = torch.randint(-settings.shift, settings.shift + 1, (count, 1), device=device)
    scale = (1 + settings.zoom * _spread(count, 1, device=device)) * (1 - 2 * flipped[:, None].float())
    source = ((torch.arange(length, device=device) - middle) * scale + middle).round().int() + shift.int()
    return source, (source >= 0) & (source < length)


def augment(batch: Batch, settings: Augmentation, world: World | None, colour: bool) -> tuple[Batch, torch.Tensor]:
    """The batch with its 4-D tensors changed, and which of its samples are mirrored left to right.

    Each pixel is fetched whole, as bytes with its planes side by side, which is the order that convolutions prefer.
    """
    planes = {name: value for name, value in batch.items() if value.ndim == 4}
    first = next(iter(planes.values()))
    (count, _, height, width), device = first.shape, first.device
    flips = torch.rand(count, device=device) < 0.5 * (settings.flips and bool(world and world.mirror))
    if settings == Augmentation():
        return batch, flips
    (rows, rows_in), (columns, columns_in) = _axis(height, flips & False, settings), _axis(width, flips, settings)
    rows = (rows + height * torch.arange(count, device=device, dtype=torch.int32)[:, None]) * width + 1
    # Pixel 0 is black, and stands for all that lies outside the frame.
    source = ((rows[:, :, None] + columns[:, None]) * (rows_in[:, :, None] & columns_in[:, None])).flatten()
    moved = {}
    for name, value in planes.items():
        pixels = value.new_zeros(1 + len(source), value.shape[1])
        pixels[1:].view(count, height, width, -1).copy_(value.permute(0, 2, 3, 1))
        pixels = compute_type(pixels.index_select(0, source)).view(count, height * width, -1)
        if settings.tone and name == "image":
            pixels = _retone(pixels, settings.tone, colour)
        moved[name] = pixels.view(count, height, width, -1).permute(0, 3, 1, 2)
    return {**batch, **moved}, flips


def _retone(pixels: torch.Tensor, amount: float, colour: bool) -> torch.Tensor:
    """``[n, pixels, planes]`` with another contrast and brightness and, alike in each frame, another mix of colours."""
    (count, _, depth), device = pixels.shape, pixels.device
    gain = 1 + amount * _spread(count, 1, 1, device=device)
    offset = (68 * amount * _spread(count, 1, 1, device=device)).to(pixels.dtype)
    if not colour:
        return pixels.mul_(gain.to(pixels.dtype)).add_(offset)
    mix = gain * torch.eye(3, device=device) + amount / 2 * torch.randn(count, 3, 3, device=device)
    each_frame = torch.kron(torch.eye(depth // 3, device=device)[None], mix)
    return torch.bmm(pixels, each_frame.to(pixels.dtype)).add_(offset)
