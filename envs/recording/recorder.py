"""Recording a person's play and gaze."""

import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np

from envs.atari.protocol import Protocol
from envs.common.cli import note
from envs.errors import UserError, check_range
from envs.recording.pointers import Mouse, Pointer
from envs.recording.window import Window
from envs.recording.wrapper import RecordTrial
from envs.trackers.screen import Screen
from envs.trackers.track import clear_of_blinks
from envs.trials.labels import MAX_FRAMES, Values
from envs.trials.search import open_trial
from envs.trials.trial import EYE_TRACKER
from envs.worlds import AtariWorld, World

STEPPED_RATE = 20
LATENCY = 0.35
"""Seconds for which a frame waits, before it is written, for gaze samples that are still on their way."""
SYNC_SECONDS = 0.3
_WAIT_KEY = "tab"


class _LateGaze(RecordTrial):
    """Holds each frame back, and gives it the samples that were taken while it was on the screen."""

    def __init__(self, env: gym.Env[Any, Any], folder: Path, **options: Any) -> None:
        super().__init__(env, folder, **options)
        self._waiting, self._spans = deque[tuple[bytes, Values]](), deque[tuple[float, float]]()
        self._samples, self._written = [np.zeros((0, 3))], 0.0

    def save(self, png: bytes, values: Values, gaze: np.ndarray) -> None:
        self._waiting.append((png, values))

    def was_shown(self, start: float, end: float) -> None:
        """When the frame of the last step was on the screen."""
        self._spans.append((start, end))

    def write(self, samples: np.ndarray, now: float) -> None:
        """Take new samples, and write the frames that have waited long enough."""
        if len(samples):
            self._samples.append(samples)
        if now - self._written < SYNC_SECONDS or not self._spans:
            return
        samples = np.concatenate(self._samples)
        kept = samples[clear_of_blinks(samples[:, 0], samples[:, 1:])]
        while self._spans and self._spans[0][1] < now - LATENCY:
            (png, (episode, score, _, reward, action)), (start, end) = self._waiting.popleft(), self._spans.popleft()
            gaze = kept[(start <= kept[:, 0]) & (kept[:, 0] < end), 1:]
            super().save(png, (episode, score, round(1000 * (end - start)), reward, action), gaze)
            self._samples = [samples[samples[:, 0] > end - 1]]
        self.sync()
        self._written = now


def record(
    world: World,
    out: Path,
    *,
    pointer: Pointer | None = None,
    screen: Callable[[tuple[int, int]], Screen] = Screen,
    frame_by_frame: bool = False,
    fps: float | None = None,
    max_frames: int = MAX_FRAMES,
    zoom: int | None = None,
    fullscreen: bool = False,
) -> Path | None:
    """Open a window and record until the person stops. Return the label file, or None if nothing was played.

    Without a ``pointer`` the mouse is recorded, as a proxy. ``screen`` describes the desktop, given its size.
    """
    fps = fps if fps is not None else min(STEPPED_RATE, world.fps) if frame_by_frame else world.fps
    check_range("fps", fps, 1, 1000)
    check_range("zoom", 1 if zoom is None else zoom, 1, 20)
    check_range("The number of frames", max_frames, 1, MAX_FRAMES)
    # With no sticky actions and no no-op starts, the actions alone replay an ALE game exactly.
    with closing(world.make(Protocol(sticky=0, noop_max=0, max_frames=MAX_FRAMES))) as env:
        shape = env.observation_space.shape or ()
        with closing(Window(f"gazegym: {world}", shape, world.pixel_aspect, zoom, fullscreen)) as window:
            pointer, display = pointer or Mouse(window.mouse), screen(window.desktop)
            degree = replace(display, area=window.area()).degree(shape)
            recording = _LateGaze(env, out, pointer=pointer.kind, degree=degree, world=world)
            if isinstance(world, AtariWorld):
                recording.extra["emulator"] = {"ale_py": ale_py.__version__, "sticky": 0, "noops": 0, "frame_skip": 1}
            note(f"Recording {world} with the {pointer.kind}. {world.key_help}. P pauses, and Esc saves and stops.")
            note("The game moves only while a key is down; Tab waits." if frame_by_frame else "The game is running.")
            samples = partial(_samples, pointer, display, window, shape)
            # Ctrl-C ends the recording between frames, as Esc does, and never in the middle of a write.
            usual = signal.signal(signal.SIGINT, lambda *_: setattr(window, "closed", True))
            try:
                _play(recording, world, window, samples, frame_by_frame, 1 / fps, max_frames)
                recording.finish()
            finally:
                signal.signal(signal.SIGINT, usual)
    if recording.path:
        _check(recording.path, pointer)
    return recording.path


def _samples(pointer: Pointer, display: Screen, window: Window, shape: tuple[int, ...]) -> np.ndarray:
    new = pointer.pull()
    new[:, 1:] = replace(display, area=window.area()).to_frame(new[:, 1:], shape)
    return new


def _play(
    env: _LateGaze,
    world: World,
    window: Window,
    samples: Callable[[], np.ndarray],
    frame_by_frame: bool,
    interval: float,
    max_frames: int,
) -> None:
    window.show(env.reset()[0])
    start = due = time.perf_counter()
    for _ in range(max_frames):
        due, action = max(due + interval, start + interval / 2), None  # A late frame does not make the next ones rush.
        while action is None and not window.closed:
            time.sleep(0.002)
            window.poll()
            env.write(samples(), now := time.perf_counter())
            if window.paused:
                start = now  # Where the person looks during a pause says nothing about the game.
            elif now >= due and (action := world.action_for(keys := window.take_keys())) is None:
                action = world.idle if _WAIT_KEY in keys or not frame_by_frame else None
        if action is None:
            break
        frame, _, terminated, truncated, _ = env.step(action)
        window.show(env.reset()[0] if terminated or truncated else frame)
        env.was_shown(start, start := time.perf_counter())
    time.sleep(LATENCY)
    env.write(samples(), np.inf)


def _check(path: Path, pointer: Pointer) -> None:
    """Say at once, while the person is still there, if the gaze is of no use. The play is kept either way."""
    try:
        labels = open_trial(path).read().labels
    except UserError as error:
        raise UserError(
            f"{error} The play is saved. Before the next, check --units, --origin and the screen."
        ) from error
    if pointer.kind == EYE_TRACKER and (share := np.mean(np.diff(labels.offsets) > 0)) < 0.25:
        note(f"Only {share:.0%} of the frames have gaze. Check the tracker before the next recording.")
