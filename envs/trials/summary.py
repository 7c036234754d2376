"""What a trial holds, and what is odd about it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from envs.atari.games import ACTIONS
from envs.atari.protocol import FRAMES_PER_SECOND
from envs.maps import degree_blur, is_on_screen, to_cells
from envs.trials.trial import MOUSE_PROXY, Recording
from envs.video.overlay import overlay
from envs.video.writer import video_writer

_VIDEO_ROWS = 640


def _longest_run(flags: np.ndarray) -> int:
    return int(np.diff(np.flatnonzero(~np.r_[False, flags, False])).max()) - 1


def _oddities(recording: Recording, found: dict[str, Any]) -> Iterator[str]:
    labels, facts = recording.labels, recording.trial.facts
    counts = np.diff(labels.offsets)
    if not facts.complete:
        yield "The recording did not end cleanly. Everything up to its last whole frame is used."
    if recording.pointer_rests:
        yield "The mouse never moved, so it counts as no gaze, and only the no-gaze method can learn from it."
    elif facts.pointer == MOUSE_PROXY:
        yield "The positions are a mouse proxy."
    if not counts.any():
        yield "It has no gaze, so only the no-gaze method can learn from it."
    elif (gap := _longest_run(counts == 0)) > 120:
        yield f"{gap:,} frames in a row have no samples."
    if found["off_screen_share"] > 0.05:
        yield f"{found['off_screen_share']:.0%} of the samples are off the screen. Check the calibration."
    eye = facts.pointer != MOUSE_PROXY
    if eye and len(labels.samples) > 1 and (held := (np.diff(labels.samples, axis=0) == 0).all(axis=1).mean()) > 0.5:
        yield f"{held:.0%} of the samples repeat the one before, so the positions are coarse."
    if not labels.has_action.any():
        yield "It has no actions, so it can train a gaze network but no policy."
    elif not np.ptp(labels.action[labels.has_action], axis=0).any():
        yield "The action never changes."
    elif found["missing_actions"] > 0.01 * len(labels):
        yield f"{found['missing_actions']:,} frames have no action."
    first = recording.frames.png(labels.first)
    if len(labels) > 1 and all(recording.frames.png(number) == first for number in recording.frames.numbers):
        yield "Every frame is the same picture."
    if facts.listed_episodes not in (None, found["episodes"]):
        yield f"It is listed with {facts.listed_episodes} games, which its labels do not show. See envs replay."
    if facts.environment is None and recording.shape[1] != 160:
        yield f"Its frames are {recording.shape[1]}×{recording.shape[0]}, not the emulator's size."
    if facts.colour_averaging:
        yield "It was recorded with colour averaging, which live play does not have."
    if facts.game is None:
        yield "Nothing says which game it shows. Put it in a folder named for the game, or give --game to commands."


def _action_name(recording: Recording, action: Any) -> str:
    return recording.world.action_name(action) if recording.world else ACTIONS[int(action)]


def _actions(recording: Recording) -> dict[str, Any]:
    """How often each discrete action is taken, or the least, mean and greatest of each number of a continuous one."""
    known = recording.labels.action[recording.labels.has_action]
    if known.ndim == 1:
        counts = zip(*np.unique(known, return_counts=True))
        return {"actions": {_action_name(recording, action): int(count) for action, count in counts}}
    return {"action_ranges": [[axis.min(), axis.mean(), axis.max()] for axis in known.T if len(axis)]}


def summarise(recording: Recording) -> dict[str, Any]:
    """Counts and oddities. Every frame is decoded, so a damaged one is found now and not during training."""
    labels, trial = recording.labels, recording.trial
    recording.check_gaze()
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda part: [recording.frame(index).shape for index in part], np.array_split(range(len(labels)), 4)
            )
        )
    found = {
        "name": trial.name,
        "game": trial.facts.game,
        "part": trial.part,
        "pointer": trial.facts.pointer,
        "continues": trial.facts.continues,
        "frames": len(labels),
        "episodes": len(labels.episode_starts()),
        "reward": float(np.nansum(labels.reward)),
        **_actions(recording),
        "missing_actions": int(np.sum(~labels.has_action)),
        "proxy_samples" if trial.facts.pointer == MOUSE_PROXY else "gaze_samples": len(labels.samples),
        "missing_share": float(np.mean(np.diff(labels.offsets) == 0)),
        "off_screen_share": float(np.sum(~is_on_screen(labels.samples, recording.shape)) / max(1, len(labels.samples))),
    }
    return {**found, "oddities": list(_oddities(recording, found))}


def write_video(recording: Recording, path: Path) -> None:
    """The play at its own speed, with the person's samples over it and their action below."""
    labels, blur = recording.labels, degree_blur((84, 84), recording.shape, recording.trial.facts.degree)
    zoom, acted = max(1, _VIDEO_ROWS // recording.shape[0]), labels.has_action
    with video_writer(path, recording.world.fps if recording.world else FRAMES_PER_SECOND) as write:
        for index in range(len(recording)):
            heat = blur(to_cells(labels.gaze(index), recording.shape, blur.size))
            action = _action_name(recording, labels.action[index]) if acted[index] else None
            write(overlay(recording.frame(index), heat, zoom, action=action))
