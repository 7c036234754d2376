"""Anyone's maps for a clip, from files."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from envs.common.tables import Table
from envs.driving.attention import MAP_SIZE, heat_video
from envs.driving.dataset import WatchedClip
from envs.errors import UserError
from envs.video.reader import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Clip, read_image
from evaluate.map_scores import fit_to, read_maps
from gaze.predict import times_path
from gaze.training.watched import Human

Source = Callable[[Human], np.ndarray]
"""Gives a map for each of a clip's times."""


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
        stack = read_maps(path) if path.suffix.lower() == ".npy" else read_image(path).mean(axis=2)[None]
        chosen = np.stack(
            [fit_to(np.array(stack[row], np.float32), MAP_SIZE) for row in _rows(path, len(stack), watched)]
        )
        if not (np.isfinite(chosen).all() and chosen.min() >= 0):
            raise UserError(f"{path} has negative or missing values. Give probabilities, not logits.")
        return chosen

    return maps


def _rows(path: Path, count: int, watched: Human) -> np.ndarray:
    """Which of a file's maps is nearest to each of the clip's times."""
    if times_path(path).exists():
        table = Table(times_path(path), ["time_s"])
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
