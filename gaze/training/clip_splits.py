"""Which clips train, and which are held out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from envs.common.cli import note
from envs.driving.dataset import find_clips, some, split_folders
from envs.errors import UserError
from gaze.training.watched import Human, copies, read_clips


@dataclass(frozen=True)
class ClipSplit:
    train: list[Human]
    held_out: list[Human]
    chooses: bool = False
    """Whether the held-out clips choose the weights. They do so only if a test folder is left to be scored."""


def split_clips(data: str | Path | Sequence[str | Path], share: float, rate: float) -> ClipSplit:
    """Hold out each data set's validation folder, or else ``share`` of its frames. A test folder is never read."""
    train, held_out, tested = list[Human](), list[Human](), []
    for each in [data] if isinstance(data, str | Path) else data:
        folders = split_folders(each)
        if (first := folders.get("training", folders.get("all"))) is None:
            raise UserError(
                f"{each} has no clips to train on. Give a folder with fixations.csv or camera_videos, "
                "or one with a training folder."
            )
        clips = read_clips(find_clips(first), rate)
        if "validation" in folders:
            (held_out if share else clips).extend(read_clips(find_clips(folders["validation"]), rate))
        elif share:
            chosen = _held_out(clips, share)
            held_out += [watched for watched, held in zip(clips, chosen) if held]
            clips = [watched for watched, held in zip(clips, chosen) if not held]
        train += clips
        tested.append("test" in folders)
    leaked = copies(train + held_out)[len(train) :] < len(train)
    if leaked.any():
        names = (watched.clip.key for watched, leak in zip(held_out, leaked) if leak)
        note(f"Not held out, since the same footage trains: {some(names)}.")
    held_out = [watched for watched, leak in zip(held_out, leaked) if not leak]
    return ClipSplit(train, held_out, all(tested) and bool(held_out))


def _held_out(clips: Sequence[Human], share: float) -> np.ndarray:
    """Clips that make up about ``share`` of the frames, spread over the folder. Copies stay together."""
    groups = np.unique(copies(clips), return_inverse=True)[1]
    sizes = np.bincount(groups, [watched.has_gaze.sum() for watched in clips])
    wanted, total, chosen = share * sizes.sum(), 0.0, []
    spread = np.argsort((np.arange(len(sizes))[::-1] * 0.618034) % 1, kind="stable")
    for group in spread.tolist():
        if abs(total + sizes[group] - wanted) < abs(total - wanted) and total + sizes[group] <= sizes.sum() / 2:
            total += sizes[group]
            chosen.append(group)
    if not chosen and len(sizes) > 1:
        chosen = [int(sizes.argmin())]
    if not chosen:
        note("There is only one clip, or copies of it, so nothing is held out. Add another to score the model on.")
    return np.isin(groups, chosen)
