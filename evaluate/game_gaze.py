"""How well a model predicts the gaze in recorded play."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from envs.common.cli import progress, table
from envs.errors import UserError
from envs.trials.splits import BLOCK
from envs.trials.trial import MOUSE_PROXY, Trial
from envs.worlds import game_name
from evaluate import published
from evaluate.held_out import held_out, remarks
from evaluate.map_scores import MapScores, fit_to, read_maps, score_rows, spread_sample
from gaze import metrics
from gaze.model import GazeModel
from gaze.predict import predict_frames
from gaze.recipes import gaze_recipe
from gaze.training.frames import FrameSet, select_trials, thin

Maps = Mapping[str, np.ndarray]
"""One frame's maps, by the name of what made them."""


def _score_side_by_side(
    frames: FrameSet, rows: np.ndarray, maps: Iterable[Maps], baseline: np.ndarray
) -> dict[str, Any]:
    others = np.concatenate([trial.cells(frame)[:1] for trial, frame in map(frames.locate, thin(rows, 5_000))])
    scores = defaultdict[str, MapScores](lambda: MapScores(baseline, spread_sample(others), metrics.ATARI_EPSILON))
    with progress("Scoring gaze", len(rows)) as advance:
        for row, named in zip(rows, maps):
            trial, frame = frames.locate(row)
            cells = trial.cells(frame)
            truth = trial.blur(cells)
            for name, heat in named.items():
                scores[name].add(heat, truth, cells, row // BLOCK)
            advance(1)
    return {name: each.summary() for name, each in scores.items()}


def score_maps(frames: FrameSet, rows: np.ndarray, maps: Iterable[np.ndarray], baseline: np.ndarray) -> dict[str, Any]:
    """Score one map for each of ``rows``, which must have gaze. Errors are over long blocks."""
    return _score_side_by_side(frames, rows, ({"model": heat} for heat in maps), baseline)["model"]


def with_gaze(frames: FrameSet) -> np.ndarray:
    return frames.usable(frames.has_gaze, "gaze on the screen", "Give recordings with gaze.")


def beside_floors(frames: FrameSet, rows: np.ndarray, maps: Iterable[Maps]) -> dict[str, Any]:
    """The scores of the maps called ``model``; and under their own names, those of the others and the ``mean_map``."""
    baseline = frames.mean_map(with_gaze(frames))
    scores = _score_side_by_side(frames, rows, ({**named, "mean_map": baseline} for named in maps), baseline)
    proxy = any(each.trial.facts.pointer == MOUSE_PROXY for each in frames.prepared)
    return {"mouse_proxy": proxy, "epsilon": metrics.ATARI_EPSILON, **scores.pop("model"), **scores}


def _published(game: str | None) -> dict[str, float] | None:
    figures = published.ATARI_HEAD_RESULTS.get(game or "")
    return figures and dict(zip(("nss", "auc", "kl", "cc"), figures[0]))


def score_model(model: GazeModel, data: Path | None, game: str | None = None) -> dict[str, Any]:
    """What ``evaluate gaze --json`` prints for trials."""
    if game and model.game and game_name(game) != model.game:
        raise UserError(f"This model predicts gaze for {model.game}, not {game_name(game)}. Leave --game out.")
    trials, game = select_trials(data, game or model.game)
    trials, origin = held_out(trials, model.provenance)
    frames = FrameSet(trials, model.pipeline, game)
    rows = with_gaze(frames)
    scores = beside_floors(frames, rows, ({"model": heat} for heat in predict_frames(model, frames, rows)))
    return {"game": game, **origin, **scores, "published": _published(game)}


def _map_files(maps: Path, trials: Sequence[Trial]) -> list[Path]:
    if not maps.exists():
        raise UserError(f"{maps} does not exist. Give a trial's .npy, or a folder with TRIAL.npy for each.")
    if not maps.is_dir():
        if len(trials) > 1:
            raise UserError(f"The data has {len(trials)} trials. Give one, or a folder with TRIAL.npy for each.")
        return [maps]
    if len({trial.name for trial in trials}) < len(trials):
        raise UserError(f"Two trials have one name, so the maps in {maps} cannot be matched to them. Rename one.")
    files = {path.stem: path for path in maps.iterdir() if path.suffix.lower() == ".npy"}
    if missing := [trial.name for trial in trials if trial.name not in files]:
        raise UserError(f"{maps} has no maps for the trial {missing[0]}. Add {missing[0]}.npy, or give other --data.")
    return [files[trial.name] for trial in trials]


def _stored_maps(paths: Sequence[Path], frames: FrameSet) -> Iterator[Maps]:
    """The map of each frame with gaze. One map stands for all of a trial's frames."""
    for path, length, has_gaze in zip(paths, frames.lengths, np.split(frames.has_gaze, frames.offsets[1:-1])):
        if len(stack := read_maps(path)) not in (1, length):
            raise UserError(f"{path} has {len(stack):,} maps, but its trial has {length:,} frames. Give one for each.")
        for frame in np.flatnonzero(has_gaze):
            heat = np.array(stack[frame % len(stack)], np.float32)
            if not (heat.min() >= 0 and np.isfinite(heat.max())):
                raise UserError(f"{path} has negative or missing values. Give probabilities, not logits.")
            yield {"model": fit_to(heat, frames.pipeline.size)}


def score_files(maps: Path, data: Path | None, game: str | None = None) -> dict[str, Any]:
    """The same for anyone's maps: ``[frames, rows, columns]`` for each trial, at any size that covers the frame."""
    trials, game = select_trials(data, game)
    trials, origin = held_out(trials)
    paths = _map_files(maps, trials)
    frames = FrameSet(trials, gaze_recipe("default", game).pipeline, game)
    scores = beside_floors(frames, with_gaze(frames), _stored_maps(paths, frames))
    return {"game": game, **origin, "held_out": None, **scores, "published": _published(game)}


def describe_maps(result: dict[str, Any], rows: dict[str, Any]) -> str:
    """A table of the named summaries ``rows``, with what ``result`` says of its data."""
    target = "a mouse proxy" if result["mouse_proxy"] else "gaze"
    lines = [
        f"{result['frames']:,} frames with {target} in {len(result['trials'])} trial(s).",
        table(*score_rows(rows)),
        f"± is a standard error over blocks of {BLOCK} frames. KL is in nats, with epsilon {result['epsilon']:g}.",
    ]
    return "\n".join(lines + remarks(result))


def describe(result: dict[str, Any]) -> str:
    rows = {"model": result, "mean map of these frames": result["mean_map"]}
    if result["published"]:
        rows["published, on far more data"] = result["published"]
    return describe_maps(result, rows)
