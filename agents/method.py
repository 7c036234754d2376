"""How a policy uses gaze. Each method is one file in ``agents/methods`` that defines a class called ``Method``."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from envs.errors import UserError
from gaze.training.frames import FrameSet


def method_names() -> list[str]:
    return sorted(path.stem.replace("_", "-") for path in (Path(__file__).parent / "methods").glob("[a-z]*.py"))


def method_name(spelling: str) -> str:
    """A method's own name, from a spelling such as ``Masking+Image`` or ``NoGaze``."""
    for name in method_names():
        if name.replace("-", "") == "".join(filter(str.isalnum, spelling.lower())):
            return name
    raise UserError(f"There is no method called {spelling!r}. Choose one of: {', '.join(method_names())}.")


def method_class(name: str) -> type["BaseMethod"]:
    return importlib.import_module(f"agents.methods.{method_name(name).replace('-', '_')}").Method


class BaseMethod(nn.Module):
    """Plain cloning from the image. A method overrides the parts that it changes."""

    branches: ClassVar[int] = 1
    """How many tensors ``views`` returns."""
    masked: ClassVar[bool] = False
    """Whether the policy is given a mask, in training and in play."""
    needs_gaze_network: ClassVar[bool] = False
    """Whether ``mask`` is given a gaze network's prediction."""
    needs_human_gaze: ClassVar[bool] = False
    """Whether ``learn`` or ``regularise`` reads the person's gaze."""
    channels: ClassVar[tuple[str, ...]] = ()
    """Channels that ``mask`` reads, besides the image."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()

    def learn(self, frames: FrameSet, rows: np.ndarray) -> None:
        """Fill any buffers from the training frames ``rows``. They are saved with the policy."""

    def mask(self, observation: Mapping[str, torch.Tensor], predicted: torch.Tensor | None) -> torch.Tensor:
        """uint8 ``[n, 1, rows, columns]``, 255 at its peak."""
        if predicted is None:
            raise NotImplementedError("A masked method without a gaze network must make its own mask.")
        return predicted

    def views(self, image: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
        """What each branch of the policy reads. The image runs from 0 to 255 and the mask from 0 to 1."""
        return [image]

    def regularise(self, features: torch.Tensor, gaze: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """In training only: the last convolution's features, and a penalty for each sample.

        ``gaze`` is the human map on the features' grid, ``[n, rows, columns]``, over its maximum. Samples without
        gaze have a map of zeros, and their penalty is ignored.
        """
        return features, features.new_zeros(len(features))
