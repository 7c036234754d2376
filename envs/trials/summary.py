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
from envs.video.overlay import GAME_ZOOM, overlay
from envs.video.writer import video_writer


def _longest_run(flags: np.ndarray) -> int:
    return int(np.diff(np.flatnonzero(~np.r_[False, flags, False])).max()) - 1


def _oddities(recording: Recording, found: dict[str, Any]) -> Iterator[str]:
    labels, facts = recording.labels, recording.trial.facts
    counts = np.diff(labels.offsets)
    if not facts.complete:
        yield "The recording did not end cleanly. Everything up to its last whole frame is used."
    if facts.pointer == MOUSE_PROXY:
        yield "The positions are a mouse proxy."
    if not counts.any():
        yield "It has no gaze, so only the no-gaze method can learn from it."
    elif (gap := _longest_run(counts == 0)) > 120:
        yield f"{gap:,} frames in a row have no samples."
    if found["off_screen_share"] > 0.05:
        yield f"{found['off_screen_share']:.0%} of the samples are off the screen. Check the calibration."
    if len(labels.samples) > 1 and (held := (np.diff(labels.samples, axis=0) == 0).all(axis=1).mean()) > 0.5:
        yield f"{held:.0%} of the samples repeat the one before, so the positions are coarse."
    if not found["actions"]:
        yield "It has no actions, so it can train a gaze network but no policy."
    elif len(found["actions"]) == 1:
        yield "The action never changes."
    elif found["missing_actions"] > 0.01 * len(labels):
        yield f"{found['missing_actions']:,} frames have no action."
    if len(set(recording.frames.encoded.values())) == 1 < len(labels):
        yield "Every frame is the same picture."
    if recording.shape[1] != 160:
        yield f"Its frames are {recording.shape[1]}×{recording.shape[0]}, not the emulator's size."
    if facts.colour_averaging:
        yield "It was recorded with colour averaging, which live play does not have."
    if facts.game is None:
        yield "Nothing says which game it shows. Put it in a folder named for the game, or give --game to commands."


def summarise(recording: Recording) -> dict[str, Any]:
    """Counts and oddities. Every frame is decoded, so a damaged one is found now and not during training."""
    labels, trial = recording.labels, recording.trial
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda part: [recording.frame(index).shape for index in part], np.array_split(range(len(labels)), 4)
            )
        )
    known = labels.action[~np.isnan(labels.action)].astype(int)
    found = {
        "name": trial.name,
        "game": trial.facts.game,
        "pointer": trial.facts.pointer,
        "continues": trial.facts.continues,
        "frames": len(labels),
        "episodes": len(labels.episode_starts()),
        "reward": float(np.nansum(labels.reward)),
        "actions": {ACTIONS[action]: int(count) for action, count in enumerate(np.bincount(known)) if count},
        "missing_actions": len(labels) - len(known),
        "proxy_samples" if trial.facts.pointer == MOUSE_PROXY else "gaze_samples": len(labels.samples),
        "missing_share": float(np.mean(np.diff(labels.offsets) == 0)),
        "off_screen_share": float(np.sum(~is_on_screen(labels.samples, recording.shape)) / max(1, len(labels.samples))),
    }
    return {**found, "oddities": list(_oddities(recording, found))}


def write_video(recording: Recording, path: Path) -> None:
    """The play at the game's own speed, with the person's samples over it."""
    blur = degree_blur((84, 84), recording.shape, recording.trial.facts.degree)
    with video_writer(path, FRAMES_PER_SECOND) as write:
        for index in range(len(recording)):
            heat = blur(to_cells(recording.labels.gaze(index), recording.shape, blur.size))
            write(overlay(recording.frame(index), heat, GAME_ZOOM))
