"""Foveation: the frame as a retina would resolve it."""

from typing import Any

import gymnasium as gym
import numpy as np

from envs.maps import ATARI_HEAD_DEGREE
from wrappers.channel import ChannelWrapper, Observation

HALF_RESOLUTION = 2.3
"""Degrees from the point of gaze at which acuity has halved."""
LEVELS = 4


def blur_matrices(length: int) -> np.ndarray:
    """``[LEVELS, length, length]``: blurs along one axis, each halving the resolution of the one before."""
    offsets = np.subtract.outer(np.arange(length), np.arange(length))
    sigmas = np.sqrt((4.0 ** np.arange(LEVELS) - 1) / 12) + 1e-3
    kernels = np.exp(-np.minimum(0.5 * (offsets / sigmas[:, None, None]) ** 2, 50))
    return (kernels / kernels.sum(axis=2, keepdims=True)).astype(np.float32)


def foveate(image: Any, mask: Any, blurs: tuple[Any, Any], grid: Any, xp: Any = np) -> Any:
    """Blur ``[n, planes, rows, columns]`` more and more with distance from the peak of ``[n, 1, rows, columns]``.

    ``xp`` is numpy or torch, so that a wrapper and a policy's batch share this code. ``blurs`` are the
    ``blur_matrices`` of the rows and the columns, and ``grid`` is ``degree_grid``.
    """
    points = grid.reshape(-1, 2)[mask.reshape(len(mask), -1).argmax(1)]
    eccentricity = xp.sqrt(((grid - points[:, None, None]) ** 2).sum(-1))[:, None]
    level = xp.clip(xp.log2(1 + eccentricity / HALF_RESOLUTION), 0, LEVELS - 1)
    blurred = (rows @ image @ columns.T for rows, columns in zip(*blurs))
    return sum(xp.clip(1 - abs(level - index), 0, 1) * layer for index, layer in enumerate(blurred))


def degree_grid(size: tuple[int, ...], degree: tuple[float, float] = ATARI_HEAD_DEGREE) -> np.ndarray:
    """``[rows, columns, 2]``: each pixel's place in visual degrees."""
    return (np.moveaxis(np.indices(size), 0, -1) / size / degree).astype(np.float32)


class Foveation(ChannelWrapper, gym.utils.RecordConstructorArgs):
    """Adds ``foveated``: ``image``, sharp at the peak of ``mask`` and blurred as acuity falls off round it.

    It goes outside ``FrameStack`` and ``GazeMask``. ``degree`` is one visual degree as a share of the frame's height
    and width.

    >>> from wrappers import FrameStack, GazeMask
    >>> env = FrameStack(gym.make("gazegym/Atari-v0", game="seaquest"), frames=1, size=(210, 160), colour=True)
    >>> env = Foveation(GazeMask(env, predictor=lambda o: o["rgb"][..., 0], size=(210, 160)))
    >>> env.reset(seed=0)[0]["foveated"].shape
    (3, 210, 160)
    """

    def __init__(self, env: gym.Env[Any, Any], *, degree: tuple[float, float] = ATARI_HEAD_DEGREE) -> None:
        shapes = {name: space.shape for name, space in getattr(env.observation_space, "spaces", {}).items()}
        if not {"image", "mask"} <= shapes.keys() or shapes["image"][1:] != shapes["mask"][1:]:
            raise ValueError(f"Expected 'image' and 'mask' of one size, from FrameStack and GazeMask; got {shapes}.")
        gym.utils.RecordConstructorArgs.__init__(self, degree=degree)
        ChannelWrapper.__init__(self, env, "foveated", shapes["image"])
        size = shapes["image"][1:]
        self._blurs, self._grid = (blur_matrices(size[0]), blur_matrices(size[1])), degree_grid(size, degree)

    def channel(self, observation: Observation, first: bool) -> np.ndarray:
        image = observation["image"][None].astype(np.float32)
        return (foveate(image, observation["mask"][None], self._blurs, self._grid)[0] + 0.5).astype(np.uint8)
