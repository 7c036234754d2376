"""How well a model predicts the gaze in recorded play."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from envs.atari.games import game_id
from envs.common.cli import progress, table
from envs.errors import UserError
from envs.trials.splits import BLOCK
from envs.trials.trial import MOUSE_PROXY
from evaluate import published
from evaluate.map_scores import MapScores, score_rows, spread_sample
from gaze import metrics
from gaze.model import GazeModel
from gaze.predict import predict_frames
from gaze.training.frames import FrameSet, select_trials, thin


def score_maps(frames: FrameSet, rows: np.ndarray, maps: Iterable[np.ndarray], baseline: np.ndarray) -> dict[str, Any]:
    """Score one map for each of ``rows``, which must have gaze. Errors are over blocks of ten seconds."""
    others = np.concatenate([trial.cells(frame)[:1] for trial, frame in map(frames.locate, thin(rows, 5_000))])
    scores = MapScores(baseline, spread_sample(others), metrics.ATARI_EPSILON)
    with progress("Scoring gaze", len(rows)) as advance:
        for row, heat in zip(rows, maps):
            trial, frame = frames.locate(row)
            cells = trial.cells(frame)
            scores.add(heat, trial.blur(cells), cells, row // BLOCK)
            advance(1)
    return scores.summary()


def score_model(model: GazeModel, data: Path | None, game: str | None = None) -> dict[str, Any]:
    """What ``evaluate gaze --json`` prints for trials."""
    if game and model.game and game_id(game) != model.game:
        raise UserError(f"This model predicts gaze for {model.game}, not {game_id(game)}. Leave --game out.")
    trials, game = select_trials(data, game or model.game)
    frames = FrameSet(trials, model.pipeline, game)
    rows = frames.usable(frames.has_gaze, "gaze on the screen", "Give recordings with gaze.")
    baseline = frames.mean_map(rows)
    figures = published.ATARI_HEAD_RESULTS.get(game or "")
    return {
        "game": game,
        "trials": [trial.name for trial in trials],
        "trained_on": [trial.name for trial in trials if trial.name in model.provenance.get("data", ())],
        "mouse_proxy": any(trial.facts.pointer == MOUSE_PROXY for trial in trials),
        "epsilon": metrics.ATARI_EPSILON,
        **score_maps(frames, rows, predict_frames(model, frames, rows), baseline),
        "mean_map": score_maps(frames, rows, itertools.repeat(baseline), baseline),
        "published": figures and dict(zip(("nss", "auc", "kl", "cc"), figures[0])),
    }


def describe(result: dict[str, Any]) -> str:
    rows = {"model": result, "mean map of these frames": result["mean_map"]}
    if result["published"]:
        rows["published, on far more data"] = result["published"]
    target = "a mouse proxy" if result["mouse_proxy"] else "gaze"
    lines = [
        f"{result['frames']:,} frames with {target} in {len(result['trials'])} trial(s).",
        table(*score_rows(rows)),
        f"± is a standard error over 10-second blocks. KL is in nats, with epsilon {result['epsilon']:g}.",
    ]
    if result["trained_on"]:
        lines.append(f"Not held out: the model was trained on {', '.join(result['trained_on'])}.")
    return "\n".join(lines)
