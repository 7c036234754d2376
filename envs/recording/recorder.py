"""Recording a person's play and gaze."""

import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import ale_py
import numpy as np

from envs.atari.env import AtariEnv
from envs.atari.protocol import FRAMES_PER_SECOND
from envs.common.cli import note
from envs.common.files import check_writable
from envs.errors import check_range
from envs.recording.pointers import Mouse, Pointer
from envs.recording.window import Window
from envs.recording.writer import TrialWriter
from envs.trackers.screen import Screen
from envs.trackers.track import clear_of_blinks
from envs.trials.frames import encode
from envs.trials.labels import MAX_FRAMES
from envs.trials.trial import Facts

STEPPED_RATE = 20
LATENCY = 0.35
"""Seconds for which a frame waits, before it is written, for gaze samples that are still on their way."""
SYNC_SECONDS = 0.3
KEYS = "Arrows or WASD move, Space fires, P pauses and Esc saves and stops."


@dataclass(frozen=True)
class _Shown:
    png: bytes
    start: float
    end: float
    episode: int
    score: float
    reward: float
    action: int


class _Aligner:
    """Gives each frame the samples that were taken while it was on the screen, and writes it."""

    def __init__(self, writer: TrialWriter) -> None:
        self.writer, self.waiting, self._samples = writer, deque[_Shown](), [np.zeros((0, 3))]
        self._synced = 0.0

    def add_samples(self, samples: np.ndarray) -> None:
        if len(samples):
            self._samples.append(samples)

    def write(self, now: float) -> None:
        if now - self._synced < SYNC_SECONDS or not self.waiting:
            return
        samples = np.concatenate(self._samples)
        kept = samples[clear_of_blinks(samples[:, 0], samples[:, 1:])]
        while self.waiting and self.waiting[0].end < now - LATENCY:
            shown = self.waiting.popleft()
            values = shown.episode, shown.score, round(1000 * (shown.end - shown.start)), shown.reward, shown.action
            self.writer.add(shown.png, values, kept[(shown.start <= kept[:, 0]) & (kept[:, 0] < shown.end), 1:])
            self._samples = [samples[samples[:, 0] > shown.end - 1]]
        self.writer.sync()
        self._synced = now


def record(
    game: str,
    out: Path,
    *,
    pointer: Pointer | None = None,
    screen: Callable[[tuple[int, int]], Screen] = Screen,
    frame_by_frame: bool = False,
    fps: float | None = None,
    max_frames: int = MAX_FRAMES,
    zoom: int = 3,
    fullscreen: bool = False,
) -> Path | None:
    """Open a window and record until the person stops. Return the label file, or None if nothing was played.

    Without a ``pointer`` the mouse is recorded, as a proxy. ``screen`` describes the desktop, given its size.
    """
    fps = fps if fps is not None else STEPPED_RATE if frame_by_frame else FRAMES_PER_SECOND
    check_range("fps", fps, 1, 1000)
    check_range("zoom", zoom, 1, 20)
    check_range("The number of frames", max_frames, 1, MAX_FRAMES)
    check_writable(out)
    # With no sticky actions and no no-op starts, the actions alone replay the trial exactly.
    env = AtariEnv(game, frame_skip=1, max_of_two=False, sticky=0, noop_max=0, max_frames=MAX_FRAMES)
    shape = env.reset()[0].shape
    with closing(Window(f"gazegym: {env.game}", shape, zoom, fullscreen)) as window:
        pointer, display = pointer or Mouse(window.mouse), screen(window.desktop)
        degree = replace(display, area=window.area()).degree(shape)
        facts = Facts(env.game, colour_averaging=False, pointer=pointer.kind, degree=degree)
        extra = {"emulator": {"ale_py": ale_py.__version__, "sticky": 0, "noops": 0, "frame_skip": 1}}
        note(f"Recording {env.game} with the {pointer.kind}. {KEYS}")
        note("The game moves only while a key is down; Tab waits." if frame_by_frame else "The game is running.")

        def samples() -> np.ndarray:
            new = pointer.pull()
            new[:, 1:] = replace(display, area=window.area()).to_frame(new[:, 1:], shape)
            return new

        # Ctrl-C ends the recording between frames, as Esc does, and never in the middle of a write.
        usual = signal.signal(signal.SIGINT, lambda *_: setattr(window, "closed", True))
        try:
            with TrialWriter(out, facts, extra) as writer:
                _play(env, window, samples, _Aligner(writer), frame_by_frame, 1 / fps, max_frames)
        finally:
            signal.signal(signal.SIGINT, usual)
    return writer.path if writer.frames else None


def _play(
    env: AtariEnv,
    window: Window,
    samples: Callable[[], np.ndarray],
    aligner: _Aligner,
    frame_by_frame: bool,
    interval: float,
    max_frames: int,
) -> None:
    frame, episode, score = env.reset()[0], 0, 0.0
    window.show(frame)
    start = due = time.perf_counter()
    for _ in range(max_frames):
        png, action = encode(frame), None
        due = max(due + interval, start + interval / 2)  # A late frame does not make the next ones rush.
        while action is None and not window.closed:
            time.sleep(0.002)
            window.poll()
            aligner.add_samples(samples())
            aligner.write(now := time.perf_counter())
            if window.paused:
                start = now  # Where the person looks during a pause says nothing about the game.
            elif now >= due and (action := window.take_action()) is None and not frame_by_frame:
                action = 0
        if action is None:
            break
        frame, reward, over, _, _ = env.step(action)
        frame = env.reset()[0] if over else frame
        window.show(frame)
        aligner.waiting.append(_Shown(png, start, end := time.perf_counter(), episode, score, reward, action))
        start, episode, score = end, episode + over, 0 if over else score + reward
    time.sleep(LATENCY)
    aligner.add_samples(samples())
    aligner.write(np.inf)
