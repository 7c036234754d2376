"""Gaze maps and overlay videos for a video, an image or a trial. Everything is streamed."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from envs.atari.protocol import FRAMES_PER_SECOND
from envs.common.cli import progress
from envs.common.files import array_writer, check_output, write_text
from envs.errors import UserError
from envs.trials.frames import ARCHIVE_SUFFIXES
from envs.trials.recognise import check_game
from envs.trials.search import open_trial
from envs.video.overlay import GAME_ZOOM, overlay
from envs.video.reader import Clip, images_in
from envs.video.writer import check_video_path, video_writer
from gaze.model import GazeModel
from gaze.stream import Stream
from gaze.training.frames import FrameSet

Timed = Iterator[tuple[float, np.ndarray]]


def predict_clip(model: GazeModel, clip: Path, *, rate: float | None = None, fps: float = 30) -> Timed:
    """The time and the map of each prediction on a video, a folder of frames or a still."""
    stream = Stream(model, rate)
    return ((time, stream(frame.rgb)) for time, frame in Clip(clip, fps).at_rate(stream.rate))


def predict_frames(model: GazeModel, frames: FrameSet, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The map for each of the frames ``rows`` of some trials."""
    for batch in frames.batches(rows, model.pipeline.channels, model.device):
        yield from model.predict(batch)


def faded(predictions: Timed, frames: Timed) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
    """Each frame's time and pixels, with a map that fades between the predictions on either side of it."""
    before = after = next(predictions)
    for time, rgb in frames:
        while after[0] < time and (following := next(predictions, None)):
            before, after = after, following
        share = min(1, (time - before[0]) / (after[0] - before[0])) if after[0] > before[0] else 1
        yield time, rgb, before[1] + np.float32(share) * (after[1] - before[1])


def times_path(maps: Path) -> Path:
    return maps.with_suffix(".times.csv")


def _is_trial(path: Path) -> bool:
    if path.is_dir():
        return path.with_name(path.name + ".txt").exists() or not images_in(path)
    return path.name.lower().endswith((".txt", ".csv", ".tsv", ".zip", *ARCHIVE_SUFFIXES))


def predict(
    source: Path,
    model: GazeModel,
    *,
    video: Path | None = None,
    maps: Path | None = None,
    rate: float | None = None,
    fps: float = 30,
) -> int:
    """Write an overlay ``video``, the ``maps`` as float32 ``[n, rows, columns]``, or both. Return n."""
    if video:
        check_video_path(video, source)
    if maps:
        if maps.suffix.lower() != ".npy":
            raise UserError(f"Cannot write {maps}: the name for --maps must end in .npy.")
        check_output(maps, source)
    frames: Timed
    if is_trial := _is_trial(source.absolute()):
        predictions, frames, count = _trial(model, source)
        shown_at, zoom, seconds = float(FRAMES_PER_SECOND), GAME_ZOOM, count / FRAMES_PER_SECOND
    else:
        clip = Clip(source, fps)
        predictions, frames = predict_clip(model, source, rate=rate, fps=fps), ((f.time, f.rgb) for f in clip)
        shown_at, zoom, seconds = clip.fps, 1, clip.duration or 0

    times: list[float] = []
    with ExitStack() as stack:
        advance = stack.enter_context(progress(f"Predicting {source.name}", seconds or None))
        append = stack.enter_context(array_writer(maps)) if maps else None

        def recorded() -> Timed:
            for time, heat in predictions:
                if append:
                    append(heat[None])
                advance(time - (times[-1] if times else 0))
                times.append(time)
                yield time, heat

        stream = recorded()
        if video:
            write = stack.enter_context(video_writer(video, shown_at))
            for time, rgb, heat in faded(stream, frames):
                write(overlay(rgb, heat, zoom), time)
        for _ in stream:
            pass
        if maps and not is_trial:
            write_text(times_path(maps), "time_s\n" + "".join(f"{time:.6f}\n" for time in times))
    return len(times)


def _trial(model: GazeModel, source: Path) -> tuple[Timed, Timed, int]:
    trial = open_trial(source)
    if hasattr(model.network, "rate"):
        raise UserError(f"{source} is a recorded game, but the model is for driving. Choose a game's gaze model.")
    if model.game:
        check_game(trial, model.game)
    prepared = FrameSet([trial], model.pipeline, model.game)
    times = (np.arange(len(prepared)) / FRAMES_PER_SECOND).tolist()

    def frames() -> Timed:
        recording = trial.read()
        yield from ((time, recording.frame(index)) for index, time in enumerate(times))

    return zip(times, predict_frames(model, prepared, np.arange(len(prepared)))), frames(), len(prepared)
