"""The wrappers' output for every frame of a trial, stored once and memory-mapped.

A frame is stored alone, not as a stack, and every emulator frame is kept, so each phase of the frame skip trains.
"""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock
from loky import cpu_count

from envs.atari.games import rom_ids
from envs.common.cli import note, progress
from envs.common.files import CACHE_FIX, array_writer, atomic, cache_folder, check_writable, digest
from envs.common.processes import one_opencv_thread
from envs.maps import Blur, degree_blur, is_on_screen, quantise, to_cells
from envs.trials import replay
from envs.trials.env import Footage, TrialEnv
from envs.trials.labels import Labels
from envs.trials.trial import Recording, Trial
from envs.worlds import AtariWorld
from wrappers.channel import Observation
from wrappers.confounders import confounder_key
from wrappers.pipeline import Pipeline

VERSION = 1
"""Part of every key. Raise it whenever a wrapper's output changes."""


@dataclass(frozen=True)
class Prepared:
    """A trial, ready to train on."""

    trial: Trial
    labels: Labels
    frame_shape: tuple[int, ...]
    size: tuple[int, int]
    planes: dict[str, np.ndarray]
    """Read-only uint8 ``[frames, depth, rows, columns]`` for each channel, and for ``target``, the human map."""

    @cached_property
    def blur(self) -> Blur:
        return degree_blur(self.size, self.frame_shape, self.trial.facts.degree)

    def cells(self, frame: int) -> np.ndarray:
        """The map's cell for each of a frame's on-screen gaze samples."""
        return to_cells(self.labels.gaze(frame), self.frame_shape, self.size)

    def targets(self, frames: range) -> np.ndarray:
        """The human maps of consecutive frames, as they are stored."""
        edges = self.labels.offsets[frames.start : frames.stop + 1]
        points, owners = self.labels.samples[edges[0] : edges[-1]], np.repeat(range(len(frames)), np.diff(edges))
        cells, seen = to_cells(points, self.frame_shape, self.size), is_on_screen(points, self.frame_shape)
        return quantise(self.blur.many(cells, owners[seen], len(frames)))[:, None]

    def has_gaze(self) -> np.ndarray:
        seen = np.concatenate([[0], np.cumsum(is_on_screen(self.labels.samples, self.frame_shape))])
        return np.diff(seen[self.labels.offsets]) > 0


@contextmanager
def entry(kind: str, key: object) -> Iterator[Path]:
    """A folder of the cache, locked so that a second run waits for the first one's files."""
    folder = cache_folder(kind) / digest([VERSION, key])
    check_writable(folder, CACHE_FIX)
    with FileLock(folder / "lock"):
        for abandoned in folder.glob(".partial-*"):
            abandoned.unlink()
        yield folder


def load(path: Path, mmap: bool = True) -> Any:
    """A cached array or ``.npz``; None if it is absent or damaged, and so must be made."""
    try:
        return np.asarray(np.load(path, mmap_mode="r")) if mmap else dict(np.load(path))
    except OSError, ValueError, EOFError, BadZipFile:
        return None


def prepare(trial: Trial, pipeline: Pipeline, game: str | None = None) -> Prepared:
    """Open a trial's cached channels, first making those that are missing.

    A trial that may have been recorded with colour averaging is drawn again by exact replay, if that succeeds.
    """
    with entry("trials", trial.fingerprint) as folder:
        stored = load(folder / "labels.npz", mmap=False)
        recording = trial.read() if stored is None else None
        labels, shape = _save_labels(folder, recording) if recording else _restore_labels(stored)
    game = game or trial.facts.game or ""
    verdict = _verdict(trial, labels, game)
    labels, starts = verdict.with_episodes(labels), verdict.starts if verdict.colour_averaging else ()
    keys = _keys(pipeline, trial.fingerprint, starts, labels.episode_starts().tolist())
    with ExitStack() as stack:  # Each channel has its own lock, so a run waits only for those that it reads.
        paths = {n: stack.enter_context(entry("trials", [n, keys[n]])) / f"{n}.npy" for n in pipeline.channels}
        if missing := tuple(name for name, path in paths.items() if load(path) is None):
            if verdict.reason:
                note(f"{trial.name} cannot be replayed ({verdict.reason}), so its PNG frames are used.")
            footage = (
                replay.Replay(labels, game, starts) if starts else replace(recording or trial.read(), labels=labels)
            )
            with progress(f"Preparing {trial.name}", len(labels)) as advance:
                _write_channels(footage, replace(pipeline, channels=missing, stack=1), paths, advance)
        prepared = Prepared(trial, labels, shape, pipeline.size, {name: load(path) for name, path in paths.items()})
    with entry("trials", trial.fingerprint) as folder:
        if load(target := folder / f"target-{digest(pipeline.size)}.npy") is None:
            with array_writer(target) as append:
                for maps in _in_chunks(prepared.targets, len(labels), 64, cpu_count()):
                    append(maps)
        prepared.planes["target"] = load(target)
    return prepared


def _verdict(trial: Trial, labels: Labels, game: str) -> replay.Verdict:
    """An ALE trial is replayed if it may have colour averaging, or if nothing says where its games restart."""
    on_ale = isinstance(trial.facts.world, AtariWorld) if trial.facts.world else game in rom_ids()
    unsure = trial.facts.colour_averaging is not False or (
        labels.has_action.any() and np.isnan(labels.episode_id).all()
    )
    return replay.verdict(trial, game) if on_ale and unsure else replay.Verdict()


def _keys(pipeline: Pipeline, *footage: object) -> dict[str, object]:
    """For each channel, all that its frames depend on."""
    common = *footage, pipeline.size, pipeline.max_of_two, *map(confounder_key, pipeline.confounders)
    motion = pipeline.spacing, pipeline.steady
    return {"image": (common, pipeline.colour), "motion": (common, motion), "saliency": common}


def _save_labels(folder: Path, recording: Recording) -> tuple[Labels, tuple[int, ...]]:
    with atomic(folder / "labels.npz") as scratch:
        columns = {field.name: getattr(recording.labels, field.name) for field in fields(Labels)}
        np.savez(scratch, shape=recording.shape, **columns)
    return recording.labels, recording.shape


def _restore_labels(stored: dict[str, Any]) -> tuple[Labels, tuple[int, ...]]:
    shape = tuple(stored.pop("shape").tolist())
    return Labels(**{name: value if value.ndim else value.item() for name, value in stored.items()}), shape


def _in_chunks[Result](work: Callable[[range], Result], frames: int, chunk: int, workers: int) -> Generator[Result]:
    """The results in order. OpenCV and NumPy release the interpreter lock, so threads share the work."""
    chunks = [range(start, min(start + chunk, frames)) for start in range(0, frames, chunk)]
    with one_opencv_thread(), ExitStack() as stack:
        pool = ThreadPoolExecutor(workers)
        stack.callback(pool.shutdown, cancel_futures=True)
        for wave in range(0, len(chunks), 8 * workers):
            yield from pool.map(work, chunks[wave : wave + 8 * workers])


def _write_channels(
    footage: Footage, pipeline: Pipeline, paths: dict[str, Path], advance: Callable[[float], None]
) -> None:
    # An emulator can only be read in order, and a confounder remembers all that came before.
    in_order = isinstance(footage, replay.Replay) or bool(pipeline.confounders)
    whole = _observations(footage, pipeline, range(len(footage.labels)))

    def observe(chunk: range) -> Observation:
        shown = islice(whole, len(chunk)) if in_order else _observations(footage, pipeline, chunk)
        return pipeline.batch([{name: each[name] for name in pipeline.channels} for each in shown])

    with ExitStack() as stack:
        writers = {name: stack.enter_context(array_writer(paths[name])) for name in pipeline.channels}
        batches = _in_chunks(observe, len(footage.labels), 256, 1 if in_order else cpu_count())
        for batch in stack.enter_context(closing(batches)):
            for name, append in writers.items():
                append(batch[name])
            advance(len(batch[name]))


def _observations(footage: Footage, pipeline: Pipeline, frames: range) -> Iterator[Observation]:
    """The wrappers' output on some frames, after a run-up that fills their memory. They get the person's actions."""
    env = pipeline.wrap(TrialEnv(footage, max_of_two=pipeline.max_of_two), frames_per_step=1)
    openings, taken = set(footage.labels.episode_starts().tolist()), footage.labels.action
    first, action = max(0, frames.start - pipeline.spacing - 1), np.zeros_like(taken[0])
    for frame in range(first, frames.stop):
        if frame == first or frame in openings:
            observation = env.reset(seed=len(taken) + frame, options={"frame": frame})[0]
        else:
            observation = env.step(action if action.ndim else int(action))[0]
        if not np.isnan(taken[frame]).any():
            action = taken[frame]
        if frame in frames:
            yield observation
