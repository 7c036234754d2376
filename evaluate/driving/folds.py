"""Cross-validation, for data sets so small that one split would be luck."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from envs.driving.dataset import find_clips, split_folders
from envs.errors import UserError, check_range
from evaluate.driving.scores import analyse, mean_map
from gaze.driver_recipes import DriverRecipe
from gaze.training.clip_splits import ClipSplit, split_clips
from gaze.training.driver import train_driver
from gaze.training.features import cached_maps
from gaze.training.watched import copies, read_clips


def cross_validate(
    data: str | Path,
    folds: int = 5,
    *,
    also: Sequence[str | Path] = (),
    recipe: DriverRecipe = DriverRecipe(),
    device: str = "auto",
    seed: int = 0,
) -> dict[str, Any]:
    """Score every clip of ``data`` with a model, and a mean map, made from the other folds. ``also`` always trains."""
    if not (folders := split_folders(data)):
        raise UserError(f"{data} has no fixations.csv or camera_videos folder. Check the path.")
    if recipe.start:
        raise UserError("Cross-validation trains from scratch, since a model may know the clips. Leave start out.")
    clips = [watched for folder in folders.values() for watched in read_clips(find_clips(folder), recipe.rate)]
    extra = split_clips(also, 0, recipe.rate).train if also else []
    firsts = copies(clips + extra)
    extra = [watched for watched, first in zip(extra, firsts[len(clips) :]) if first >= len(clips)]
    groups = np.unique(firsts[: len(clips)], return_inverse=True)[1]
    check_range("--folds", folds, 2, int(groups.max()) + 1)
    owners = np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % folds
    maps, baselines = {}, {}
    for fold in range(folds):
        train = [watched for watched, owner in zip(clips, owners) if owner != fold]
        with tempfile.TemporaryDirectory() as out:
            model = train_driver(ClipSplit(train + extra, []), out, recipe=recipe, device=device, seed=seed)
        baseline = mean_map(train)
        for watched in (watched for watched, owner in zip(clips, owners) if owner == fold):
            maps[watched.clip.path], baselines[watched.clip.path] = cached_maps(model, watched), baseline
    result = analyse(clips, lambda each: maps[each.clip.path], lambda each: baselines[each.clip.path]).result
    return {"split": f"{folds} folds", **result, "mean_map_from": "the other folds", "held_out": True}
