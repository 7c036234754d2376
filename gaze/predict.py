"""Gaze maps and overlays for a video, an image, a trial or a live source. Everything is streamed."""

import itertools
import math
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from envs.common.cli import progress
from envs.common.files import array_writer, check_output, is_own_output, output, write_output
from envs.errors import UserError, check_range
from envs.video.decoding import Frame
from envs.video.live import is_live, open_live
from envs.video.overlay import GAME_ZOOM, overlay, peak
from envs.video.reader import FPS, IMAGE_SUFFIXES, VIDEO_SUFFIXES, Clip, images_in
from envs.video.window import live_window
from envs.video.writer import check_video_path, video_writer
from gaze.model import GazeModel
from gaze.stream import Stream, game_fps

if TYPE_CHECKING:
    from envs.trials.trial import Trial
    from gaze.training.frames import FrameSet

Timed = Iterator[tuple[float, np.ndarray]]
Shown = Iterator[tuple[float, np.ndarray, np.ndarray]]
"""Each frame's time, pixels and map."""
_SHARED_FRAMES = 40
"""With more frames than this to a prediction, decoding twice is better than holding them for the overlay."""


def open_clip(model: GazeModel, clip: str | Path | Clip, fps: float | None = None) -> Clip:
    """Without ``fps``, a folder of frames runs at the rate of the model's game, or else at 30 a second."""
    usual = FPS if model.rate else game_fps(model)
    return clip if isinstance(clip, Clip) else Clip(clip, usual if fps is None else fps)


def predict_clip(
    model: GazeModel, clip: str | Path | Clip, *, rate: float | None = None, fps: float | None = None
) -> Timed:
    """The time and the map of each prediction on a video, a folder of frames or a still."""
    clip = open_clip(model, clip, fps)
    return _predictions(model.stream(rate), clip, clip)


def _predictions(stream: Stream, clip: Clip, frames: Iterable[Frame]) -> Timed:
    if stream.model.pipeline.max_of_two and math.isclose(clip.fps, game_fps(stream.model), rel_tol=0.01):
        frames = _without_flicker(frames)
    maps = stream.maps(frame.rgb for _, frame in clip.at_rate(stream.rate, frames))
    return ((index / stream.rate, heat) for index, heat in enumerate(maps))


def _without_flicker(frames: Iterable[Frame]) -> Iterator[Frame]:
    def brighter(before: Frame, now: Frame) -> np.ndarray:
        return np.maximum(before.rgb, now.rgb)

    before = None
    for frame in frames:
        yield Frame(frame.time, partial(brighter, before or frame, frame))
        before = frame


def predict_frames(model: GazeModel, frames: FrameSet, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The map for each of the frames ``rows`` of some trials."""
    for batch in frames.batches(rows, model.pipeline.channels, model.device):
        yield from model.predict(batch)


def faded(predictions: Timed, frames: Iterable[Frame]) -> Shown:
    """Each frame with a map that fades between the predictions on either side of it."""
    before = after = next(predictions)
    for frame in frames:
        while after[0] < frame.time and (following := next(predictions, None)):
            before, after = after, following
        share = min(1, (frame.time - before[0]) / (after[0] - before[0])) if after[0] > before[0] else 1
        yield frame.time, frame.rgb, before[1] + np.float32(share) * (after[1] - before[1])


def drawn(rgb: np.ndarray, heat: np.ndarray, zoom: int = 1) -> np.ndarray:
    """The frame with a predicted map and its point of gaze."""
    return overlay(rgb, heat, zoom, gaze=peak(heat, rgb.shape))


def times_path(maps: Path) -> Path:
    return maps.with_suffix(".times.csv")


Keep = Callable[[float, np.ndarray, tuple[int, ...]], None]
"""Takes each prediction's time and map, and the shape of its frame."""


@dataclass(frozen=True)
class _Input:
    fps: float
    seconds: float | None
    zoom: int
    run: Callable[[Keep, bool], Shown]
    """Makes the predictions. If its second argument asks for them, it yields the frames too."""


def _replayed(predictions: Timed, frames: Iterable[Frame] | None, shape: tuple[int, ...], keep: Keep) -> Shown:
    def kept() -> Timed:
        for time, heat in predictions:
            keep(time, heat, shape)
            yield time, heat

    remaining = kept()
    if frames is not None:
        yield from faded(remaining, frames)
    for _ in remaining:
        pass


def _from_clip(stream: Stream, clip: Clip) -> _Input:
    def run(keep: Keep, pictures: bool) -> Shown:
        if not pictures or clip.fps > _SHARED_FRAMES * stream.rate:
            return _replayed(_predictions(stream, clip, clip), clip if pictures else None, clip.shape, keep)
        # A prediction is made only once a later frame has been read, so the overlay never overtakes the reading.
        waiting: deque[Frame] = deque()

        def read() -> Iterator[Frame]:
            for frame in clip:
                waiting.append(frame)
                yield frame

        def shown() -> Iterator[Frame]:
            while waiting:
                yield waiting.popleft()

        return _replayed(_predictions(stream, clip, read()), shown(), clip.shape, keep)

    return _Input(clip.fps, clip.duration, 1, run)


def _from_trial(model: GazeModel, trial: Trial) -> _Input:
    from envs.trials.recognise import check_game
    from gaze.training.frames import FrameSet

    if model.rate:
        raise UserError(f"{trial.name} is recorded play, but the model is for driving. Choose a game's gaze model.")
    if model.world:
        check_game(trial, model.world)
    prepared, fps = FrameSet([trial], model.pipeline, model.game), game_fps(model)
    rows, shape = np.arange(len(prepared)), prepared.locate(0)[0].frame_shape

    def frames() -> Iterator[Frame]:
        recording = trial.read()
        yield from (Frame(row / fps, partial(recording.frame, row)) for row in rows.tolist())

    def run(keep: Keep, pictures: bool) -> Shown:
        predictions = zip((rows / fps).tolist(), predict_frames(model, prepared, rows))
        return _replayed(predictions, frames() if pictures else None, shape, keep)

    return _Input(fps, len(rows) / fps, GAME_ZOOM, run)


def _from_live(stream: Stream, fps: float, frames: Iterator[Frame]) -> _Input:
    def run(keep: Keep, pictures: bool) -> Shown:
        due = 0.0
        with _interrupts() as interrupted:
            for frame in itertools.takewhile(lambda _: not interrupted.is_set(), frames):
                if (tick := frame.time * stream.rate + 0.01) >= due:
                    due, heat = math.floor(tick) + 1, stream(frame.rgb)
                    keep(frame.time, heat, frame.rgb.shape)
                if pictures:
                    yield frame.time, frame.rgb, heat

    return _Input(fps, None, 1, run)


@contextmanager
def _interrupts() -> Iterator[threading.Event]:
    """Ctrl-C is how a live source ends, so it sets an event and what was recorded is saved. A second one aborts."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def first(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, usual)

    usual = signal.signal(signal.SIGINT, first)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, usual)


def _trial_at(path: Path) -> Trial | None:
    if path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES and not path.is_dir():
        return None
    from envs.trials.search import is_trial, open_trial

    return open_trial(path) if is_trial(path) or (path.is_dir() and not images_in(path)) else None


def predict(
    source: str | Path,
    model: GazeModel,
    *,
    video: str | Path | None = None,
    maps: str | Path | None = None,
    watch: bool = False,
    on_point: Callable[[float, float, float], None] | None = None,
    rate: float | None = None,
    fps: float | None = None,
    seconds: float = math.inf,
) -> int:
    """Write an overlay ``video`` and the ``maps`` as float32 ``[n, rows, columns]``, or ``watch`` live. Return n.

    ``on_point`` is given each prediction's time, x and y as it is made. ``seconds`` ends a live source.
    """
    check_range("--seconds", seconds, 0.001)
    if seconds < math.inf and not is_live(source):
        raise UserError(f"--seconds ends a camera or a stream, and {source} is neither. Leave it out.")
    trial = None if is_live(source) else _trial_at(Path(source))
    if video:
        check_video_path(Path(video), Path(source))
    maps = Path(maps) if maps else None
    if maps:
        if maps.suffix.lower() != ".npy":
            raise UserError(f"Cannot write {maps}: the name for --maps must end in .npy.")
        for path in (maps,) if trial else (maps, times_path(maps)):
            check_output(path, Path(source))

    times: list[float] = []
    with ExitStack() as stack:
        if is_live(source):
            live_fps, frames = stack.enter_context(open_live(str(source)))
            given = _from_live(model.stream(rate), live_fps, itertools.takewhile(lambda f: f.time < seconds, frames))
        elif trial:
            given = _from_trial(model, trial)
        else:
            given = _from_clip(model.stream(rate), open_clip(model, source, fps))
        show = stack.enter_context(live_window("gazegym", given.fps)) if watch else None
        advance = stack.enter_context(progress("Predicting", given.seconds or None))
        append = stack.enter_context(array_writer(maps, output)) if maps else None
        write = stack.enter_context(video_writer(video, given.fps)) if video else None

        def keep(time: float, heat: np.ndarray, shape: tuple[int, ...]) -> None:
            if append:
                append(heat[None])
            if on_point:
                on_point(time, *peak(heat, shape).tolist())
            advance(time - (times[-1] if times else 0))
            times.append(time)

        for time, rgb, heat in given.run(keep, bool(write or show)):
            picture = drawn(rgb, heat, given.zoom)
            if write:
                write(picture, time)
            # Closing the window ends a live source, but a file's outputs are still finished.
            if show and not show(picture, 0 if is_live(source) else time) and (is_live(source) or not (write or maps)):
                break
        if not times:
            raise UserError("The source gave no frames. Check that it is sending.")
        if maps and not trial:
            write_output(times_path(maps), "time_s\n" + "".join(f"{time:.6f}\n" for time in times))
        elif maps and is_own_output(times_path(maps)):
            times_path(maps).unlink()
    return len(times)
