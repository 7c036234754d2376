"""A dilated 3×3 convolution that learns quickly on processors without AVX-512.

There PyTorch has no direct kernel for the weights' gradient, and its fallback takes over twice as long as this.
"""

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

_CHUNK = 32  # So that the shifted copies stay in the processor's cache.
_LACKS_KERNEL = torch.backends.cpu.get_cpu_capability() == "AVX2"


def _weight_gradient(pixels: torch.Tensor, pull: torch.Tensor, gap: int) -> torch.Tensor:
    """Both are ``[n, rows, columns, depth]``. A tap's column is a shifted copy, and its row is a slice."""
    shifted = pixels.new_empty(*pixels.shape[:3], 3, pixels.shape[3])
    left, middle, right = shifted.unbind(3)
    left[:, :, :gap] = right[:, :, -gap:] = 0
    left[:, :, gap:], middle[:], right[:, :, :-gap] = pixels[:, :, :-gap], pixels, pixels[:, :, gap:]
    taps, pull, skip = shifted.flatten(3).flatten(1, 2), pull.flatten(1, 2).mT, gap * pixels.shape[2]
    rows = pull[..., skip:] @ taps[:, :-skip], pull @ taps, pull[..., :-skip] @ taps[:, skip:]
    return torch.stack([row.sum(dim=0) for row in rows], dim=1).unflatten(2, (3, -1)).permute(0, 3, 1, 2)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, pixels: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, gap: int) -> torch.Tensor:
        context.save_for_backward(pixels, weight)
        context.gap = gap
        return F.conv2d(pixels, weight, bias, padding=gap, dilation=gap)

    @staticmethod
    def backward(context: Any, pull: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, None]:
        (pixels, weight), gap = context.saved_tensors, context.gap
        chunks = zip(*(values.permute(0, 2, 3, 1).split(_CHUNK) for values in (pixels, pull)))
        of_weight = torch.stack([_weight_gradient(seen, pulled, gap) for seen, pulled in chunks]).sum(dim=0)
        of_pixels = F.conv_transpose2d(pull, weight, padding=gap, dilation=gap)
        return of_pixels, of_weight, pull.permute(0, 2, 3, 1).flatten(0, 2).sum(dim=0), None


class Dilated(nn.Conv2d):
    """A 3×3 convolution whose taps are ``gap`` apart, padded to keep its input's shape."""

    def __init__(self, width: int, gap: int) -> None:
        super().__init__(width, width, 3, padding=gap, dilation=gap)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        learning = torch.is_grad_enabled() and self.weight.requires_grad and not torch.is_autocast_enabled("cpu")
        if _LACKS_KERNEL and learning and pixels.is_cpu and self.dilation[0] > 1:
            return _Convolve.apply(pixels, self.weight, self.bias, self.dilation[0])
        return super().forward(pixels)
