"""How a policy uses gaze. Each method is one file in ``agents/methods`` that defines a class called ``Method``."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from envs.common.plugins import find_class, import_named
from envs.errors import UserError
from gaze.training.frames import FrameSet


def method_names() -> list[str]:
    return sorted(path.stem.replace("_", "-") for path in (Path(__file__).parent / "methods").glob("[a-z]*.py"))


def method_name(spelling: str) -> str:
    """A method's own name, from a spelling such as ``Masking+Image`` or ``NoGaze``.

    A user's ``MODULE:CLASS`` is imported, so this is for what the user typed, never for what a file says.
    """
    if ":" in spelling:
        return import_named(spelling)
    for name in method_names():
        if name.replace("-", "") == "".join(filter(str.isalnum, spelling.lower())):
            return name
    raise UserError(
        f"There is no method called {spelling!r}. Choose {', '.join(method_names())}, or your own MODULE:CLASS."
    )


def method_class(name: str) -> type[BaseMethod]:
    """One of ours, or a user's that is loaded already."""
    if ":" in name:
        return find_class(name, BaseMethod)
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
    tuning: ClassVar[tuple[str, ...]] = ("schedule.learning_rate=1e-3", "schedule.learning_rate=9e-3")
    """What a study tries besides the defaults, as ``--set`` spells it. Every method gets two."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.scaffold: nn.Module = nn.Identity()

    def make_scaffold(self, channels: int) -> nn.Module:
        """Layers for cloning alone, given the last convolution's depth. They are ``self.scaffold``, never saved."""
        return nn.Identity()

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
