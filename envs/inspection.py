"""``envs inspect``: what a recording or a data set holds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from envs.common.cli import progress
from envs.driving.dataset import WatchedClip, find_clips, split_folders, watched_clip
from envs.driving.env import DrivingClipEnv, episode
from envs.errors import UserError
from envs.maps import is_on_screen
from envs.trials.search import list_trials, open_trial
from envs.trials.summary import summarise, write_video
from envs.trials.trial import Trial
from envs.video.reader import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from envs.video.writer import check_video_path


def _summarise_clip(clip: WatchedClip) -> dict[str, Any]:
    env = DrivingClipEnv(clip)
    seen = [bool(np.any(info.get("map", 0))) for _, info in episode(env)]
    points = np.zeros((0, 2)) if clip.fixations is None else clip.fixations.points
    return {
        "name": clip.key,
        "frames": sum(1 for _ in env.clip),
        "gaze_samples": len(points),
        "missing_share": 1 - float(np.mean(seen)),
        "off_screen_share": float(np.sum(~is_on_screen(points, env.clip.shape)) / max(1, len(points))),
        "oddities": [] if any(seen) else ["It has no gaze."],
    }


def inspect(path: Path, video: Path | None = None) -> dict[str, Any]:
    """Totals, one entry for each trial or clip, and an error for each that cannot be read."""
    items: list[Any] = [clip for folder in split_folders(path).values() for clip in find_clips(folder)]
    if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
        items = [watched_clip(path)]
    if video:
        check_video_path(video, path)
        if items:
            raise UserError(f"{path} holds clips, and --video is for one recorded trial. Leave it out.")
    items = items or ([open_trial(path)] if video else list_trials(path))
    found, errors = [], []
    with progress("Reading", len(items)) as advance:
        for item in items:
            try:
                found.append(
                    summarise(recording := item.read_as_stored()) if isinstance(item, Trial) else _summarise_clip(item)
                )
            except UserError as error:
                errors.append(str(error))
            advance(1)
    if video and found:
        write_video(recording, video)
    totals = {
        name: sum(each.get(name, 0) for each in found)
        for name in ("frames", "episodes", "gaze_samples", "proxy_samples")
    }
    return {**totals, "items": found, "errors": errors}


def describe(result: dict[str, Any]) -> Iterator[str]:
    for found in result["items"]:
        yield found["name"] + (f" ({found['game']})" if found.get("game") else "")
        play = f" in {found['episodes']} episode(s), total reward {found['reward']:,g}" if "episodes" in found else ""
        yield f"  {found['frames']:,} frames{play}" + (
            f"; continues trial {found['continues']}" if found.get("continues") else ""
        )
        if actions := found.get("actions"):
            shares = sorted(((count / sum(actions.values()), name) for name, count in actions.items()), reverse=True)
            yield "  actions: " + ", ".join(f"{name} {share:.1%}" for share, name in shares)
        for axis, (low, mean, high) in enumerate(found.get("action_ranges", ())):
            yield f"  action_{axis}: from {low:.3g} to {high:.3g}, mean {mean:.3g}"
        kind, name = ("proxy_samples", "mouse-proxy") if "proxy_samples" in found else ("gaze_samples", "gaze")
        yield f"  {found[kind]:,} {name} samples, {found['off_screen_share']:.1%} of them off the screen"
        yield f"  {found['missing_share']:.1%} of the frames have none"
        yield from (f"  note: {oddity}" for oddity in found["oddities"])
    if len(result["items"]) > 1:
        yield f"In all: {result['frames']:,} frames and {result['gaze_samples']:,} gaze samples."
