"""Clips with people's maps at a model's rate, read once and cached, for training and scoring alike."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from envs.common.cli import progress
from envs.common.files import array_writer, atomic
from envs.driving.attention import Fixations
from envs.driving.dataset import WatchedClip, each_usable
from envs.driving.env import DrivingClipEnv, episode
from envs.driving.fixations import PIXELS
from envs.errors import UnusableClip
from envs.plausibility import check_positions
from envs.video.identity import first_alike, looks, thumbnail
from gaze.storage.provenance import TRAINED, VALIDATED
from wrappers.cache import entry, load


@lru_cache(maxsize=48)
def _mapped(path: Path, written: int) -> np.ndarray:
    return np.load(path, mmap_mode="r")


class Stored:
    """An array in a file. A memory map holds a file open, so only those used last are kept."""

    def __init__(self, path: Path) -> None:
        self._key = path, path.stat().st_mtime_ns
        array = _mapped(*self._key)
        self.shape, self.dtype, self.nbytes = array.shape, array.dtype, array.nbytes

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.array(_mapped(*self._key)[rows])


@dataclass(frozen=True)
class Human:
    """A clip sampled at ``rate``, with people's map at each time."""

    clip: WatchedClip
    rate: float
    shape: tuple[int, ...]
    maps: Stored
    """float32 ``[frames, 36, 64]``, all zeros where there was no gaze."""
    has_gaze: np.ndarray
    fixations: Fixations | None
    looks: str

    @property
    def times(self) -> np.ndarray:
        return np.arange(len(self.maps)) / self.rate


def human(clip: WatchedClip, rate: float) -> Human:
    with entry("human maps", [clip.fingerprint(), rate]) as folder:
        if (facts := load(folder / "facts.npz", mmap=False)) is None or load(folder / "maps.npy") is None:
            env, thumbnails, has_gaze = DrivingClipEnv(clip, rate=rate), [], []
            with array_writer(folder / "maps.npy") as append:
                for rgb, info in episode(env):
                    append(info["map"][None])
                    thumbnails.append(thumbnail(rgb))
                    has_gaze.append(info["map"].any())
            columns = {f.name: getattr(env.fixations, f.name) for f in fields(Fixations)} if env.fixations else {}
            facts = {"shape": env.clip.shape, "has_gaze": np.array(has_gaze), "looks": looks(thumbnails), **columns}
            with atomic(folder / "facts.npz") as scratch:
                np.savez(scratch, **facts)
    if not facts["has_gaze"].any():
        raise UnusableClip(f"{clip.path} has no gaze in any frame.")
    fixations = Fixations(*(facts[field.name] for field in fields(Fixations))) if "points" in facts else None
    shape, maps = tuple(map(int, facts["shape"])), Stored(folder / "maps.npy")
    return Human(clip, rate, shape, maps, facts["has_gaze"], fixations, str(facts["looks"]))


def read_clips(clips: Sequence[WatchedClip], rate: float) -> list[Human]:
    """The clips that can be used. The others are named."""
    with progress("Reading clips", len(clips)) as advance:

        def read(clip: WatchedClip) -> Human:
            advance(1)
            return human(clip, rate)

        found = [watched for _, watched in each_usable(clips, read)]
    # A few fixations on one clip cannot show that they are at another scale, but those of all clips can.
    pooled = defaultdict(list)
    for watched in found:
        if watched.fixations:
            pooled[watched.clip.rows[0].table, watched.shape].append(watched.fixations.points)
    for (table, shape), points in pooled.items():
        check_positions(f"The gaze in {table}", np.concatenate(points), shape, PIXELS)
    return found


def copies(clips: Sequence[Human]) -> np.ndarray:
    """For each clip, the index of the first that shows the same footage, which is its own unless it is a copy."""
    every = [watched.looks for watched in clips]
    first = first_alike(every, every)
    while (first != first[first]).any():
        first = first[first]
    return first


def seen_clips(trained: Iterable[Human], chose_weights: Iterable[Human]) -> dict[str, str]:
    """What a checkpoint stores so that ``roles`` knows these clips again."""
    return {
        watched.looks: role for role, clips in ((VALIDATED, chose_weights), (TRAINED, trained)) for watched in clips
    }


def _roles_by_name(provenance: Mapping[str, Any], clips: Sequence[Human]) -> list[str | None]:
    """The first format names only the clips that trained. The rest of their folder, or a validation folder, chose."""
    names, keys = set(provenance.get("data", ())), [watched.clip.key for watched in clips]
    own = {key.partition("/")[0] for key in names.intersection(keys)}
    chose = own | {"validation"} if own and provenance.get("validation") else set()
    return [TRAINED if key in names else VALIDATED if key.partition("/")[0] in chose else None for key in keys]


def roles(provenance: Mapping[str, Any], clips: Sequence[Human]) -> list[str | None]:
    """For each of a data set's clips: ``TRAINED``, ``VALIDATED`` if it chose the model's weights, or None."""
    if (seen := provenance.get("seen_clips")) is None:
        return _roles_by_name(provenance, clips)
    known = sorted(seen, key=lambda each: seen[each] != TRAINED)
    earlier = roles(provenance.get("started_from", {}), clips)
    found = first_alike([watched.looks for watched in clips], known)
    return [seen[known[at]] if at >= 0 else role for at, role in zip(found, earlier)]
