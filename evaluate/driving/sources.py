"""The maps that are compared on a clip: people's, a model's of ours, or anyone else's from files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from envs.common.files import atomic
from envs.common.tables import Table, read_text
from envs.driving.attention import MAP_SIZE, heat_video
from envs.driving.dataset import WatchedClip
from envs.driving.env import DrivingClipEnv, episode
from envs.errors import UnusableClip, UserError
from envs.video.reader import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Clip, read_image
from evaluate.map_scores import fit_to
from gaze.model import GazeModel
from gaze.predict import times_path
from gaze.training.features import clip_features
from wrappers.cache import entry, load


@dataclass(frozen=True)
class Human:
    """A clip sampled at ``rate``, with people's map at each time."""

    clip: WatchedClip
    rate: float
    shape: tuple[int, ...]
    maps: np.ndarray

    @property
    def times(self) -> np.ndarray:
        return np.arange(len(self.maps)) / self.rate


Source = Callable[[Human], np.ndarray]
"""Gives a map for each of a clip's times."""


def human(clip: WatchedClip, rate: float) -> Human:
    with entry("human maps", [clip.fingerprint(), rate]) as folder:
        if (stored := load(folder / "maps.npz", mmap=False)) is None:
            env = DrivingClipEnv(clip, rate=rate)
            stored = {"shape": np.array(env.clip.shape), "maps": np.stack([info["map"] for _, info in episode(env)])}
            with atomic(folder / "maps.npz") as scratch:
                np.savez(scratch, **stored)
    if not stored["maps"].any():
        raise UnusableClip(f"{clip.path} has no gaze in any frame.")
    return Human(clip, rate, tuple(stored["shape"].tolist()), stored["maps"])


def from_model(model: GazeModel) -> Source:
    @torch.inference_mode()
    def maps(watched: Human) -> np.ndarray:
        features = clip_features(model, watched.clip).features
        return model.network.follow({"features": torch.tensor(features, device=model.device)})[0].exp().cpu().numpy()

    return maps


def from_folder(folder: Path) -> Source:
    """For each clip, ``NAME.npy``, an image ``NAME.png`` or a video ``NAME.mp4``, at any size that covers the frame."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give one that holds a file of maps for each clip.")
    suffixes = {".npy"} | IMAGE_SUFFIXES | VIDEO_SUFFIXES
    # An array is preferred to a picture of the same name, which may be only an overlay.
    ranked = sorted(folder.iterdir(), key=lambda path: (path.suffix.lower() == ".npy", path))
    files = {path.stem.removesuffix("_pure_hm"): path for path in ranked if path.suffix.lower() in suffixes}

    def maps(watched: Human) -> np.ndarray:
        if (path := files.get(watched.clip.name)) is None:
            raise UserError(f"{folder} has no maps for the clip {watched.clip.name}. Add {watched.clip.name}.npy.")
        if path.suffix.lower() in VIDEO_SUFFIXES:
            video = WatchedClip(watched.clip.path, gaze_video=path).open_gaze_video(Clip(watched.clip.path))
            assert video is not None
            stack = np.stack(list(heat_video(video, watched.rate, watched.shape, MAP_SIZE)))
            return stack[np.minimum(np.arange(len(watched.maps)), len(stack) - 1)]
        stack = _array(path) if path.suffix.lower() == ".npy" else read_image(path).mean(axis=2)[None]
        chosen = np.stack(
            [fit_to(np.array(stack[row], np.float32), MAP_SIZE) for row in _rows(path, len(stack), watched)]
        )
        if not (np.isfinite(chosen).all() and chosen.min() >= 0):
            raise UserError(f"{path} has negative or missing values. Give probabilities, not logits.")
        return chosen

    return maps


def _array(path: Path) -> np.ndarray:
    stack = load(path)
    if stack is None or stack.ndim not in (2, 3) or not stack.size or stack.dtype.kind not in "fiub":
        raise UserError(f"{path} is not a whole array of shape [maps, rows, columns]. Save it again with numpy.save.")
    return stack.reshape(-1, *stack.shape[-2:])


def _rows(path: Path, count: int, watched: Human) -> np.ndarray:
    """Which of a file's maps is nearest to each of the clip's times."""
    if times_path(path).exists():
        table = Table(read_text(times_path(path)), str(times_path(path)), ["time_s"])
        times = np.array([table.number(row, "time_s") for row in table])
        if len(times) != count or not (np.diff(times) > 0).all() or not watched.times[-1] - times[-1] <= 1:
            raise UserError(f"{times_path(path)} must have one rising time for each map, up to the clip's end.")
    elif count == len(watched.maps):
        times = watched.times
    elif count == len(frame_times := [frame.time for frame in Clip(watched.clip.path)]):
        times = np.array(frame_times)
    else:
        raise UserError(
            f"{path} has {count} maps, but its clip has {len(frame_times)} frames and {len(watched.maps)} samples. "
            f"Give their times in {times_path(path).name}, under the header time_s."
        )
    return np.interp(watched.times, times, np.arange(count)).round().astype(int)
