"""A backbone's features for every frame of a clip, computed once and memory-mapped."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from envs.common.files import array_writer
from envs.driving.dataset import WatchedClip
from envs.driving.env import DrivingClipEnv, episode
from envs.errors import UnusableClip
from gaze.model import GazeModel
from wrappers.cache import entry, load

Item = TypeVar("Item")
CPU_BATCH, GPU_BATCH = 3, 32


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


@dataclass(frozen=True)
class ClipFeatures:
    features: np.ndarray
    """float16 ``[frames, channels, rows, columns]``."""
    maps: np.ndarray
    """float32 ``[frames, 36, 64]``: the human maps, all zeros where there was no gaze."""


def clip_features(model: GazeModel, clip: WatchedClip, *, mirrored: bool = False) -> ClipFeatures:
    network: Any = model.network
    key = (
        clip.fingerprint(),
        asdict(model.pipeline),
        f"{model.architecture['checksum']:.6e}",
        model.architecture["layers"],
    )
    with entry("features", [*key, network.rate, mirrored]) as folder:
        paths = folder / "features.npy", folder / "maps.npy"
        if any(load(path) is None for path in paths):
            env = model.pipeline.wrap(DrivingClipEnv(clip, rate=network.rate))
            frames = ((observation["image"], info["map"]) for observation, info in episode(env))
            with array_writer(paths[1]) as add_maps, array_writer(paths[0]) as add_features:
                for chunk in chunks(frames, CPU_BATCH if model.device.type == "cpu" else GPU_BATCH):
                    images, maps = (np.stack(part)[..., :: -1 if mirrored else 1].copy() for part in zip(*chunk))
                    add_features(network.features(torch.from_numpy(images).to(model.device)).cpu().numpy())
                    add_maps(maps)
        features, maps = map(load, paths)
    if not maps.any():
        raise UnusableClip(f"{clip.path} has no gaze in any frame.")
    return ClipFeatures(features, maps)
