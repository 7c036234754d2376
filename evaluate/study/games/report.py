"""One game's part of the report."""

from collections.abc import Iterator, Sequence

import numpy as np

from envs.trials.trial import MOUSE_PROXY
from envs.video.overlay import overlay
from evaluate.reporting.plots import gallery
from evaluate.study.cells import Cell
from evaluate.study.games.cells import GameCell, GazeCell
from evaluate.study.games.tables import result_sections
from evaluate.study.sections import Row, Section
from gaze.model import GazeModel
from gaze.predict import predict_frames


def _data(cell: GameCell) -> Section:
    trials, split = cell.material.trials, cell.material.split
    return Section(
        "Data",
        f"Trials: {', '.join(trial.name for trial in trials)}. "
        f"Source: {'; '.join(sorted({trial.facts.credit for trial in trials}))}. "
        f"Of {len(split.train):,} frames, {split.train.sum():,} are for training and validation, and "
        f"{split.held_out.sum():,} for the test ({split.by}). "
        f"Each policy plays {cell.episodes} games from seed {cell.play_seed}.",
    )


def _examples(cell: GazeCell) -> Section:
    model = GazeModel.load(cell.folder)
    frames = cell.material.open(model.pipeline)
    tested = cell.test_rows(frames.has_gaze)
    rows = tested[np.linspace(0, len(tested) - 1, 8).astype(int)[1:-1]]
    pictures, recording = [], None
    for row, heat in zip(rows, predict_frames(model, frames, rows)):
        prepared, index = frames.locate(row)
        recording = recording if recording and recording.trial == prepared.trial else prepared.trial.read()
        zoom = max(1, 420 // recording.shape[0])
        pictures.append(
            [overlay(recording.frame(index), each, zoom) for each in (prepared.planes["target"][index, 0], heat)]
        )
    human = "mouse proxy" if any(trial.facts.pointer == MOUSE_PROXY for trial in cell.material.trials) else "human"
    return Section(
        "Human and predicted gaze", figures={"Test frames, evenly spaced": gallery(pictures, (human, "predicted"))}
    )


def game_sections(game: str, finished: Sequence[tuple[Cell, Row]]) -> Iterator[Section]:
    first = finished[0][0]
    assert isinstance(first, GameCell)
    yield _data(first)
    yield from result_sections(game, [row for _, row in finished])
    networks = (cell for cell, row in finished if isinstance(cell, GazeCell) and not row["confounder"])
    if gaze := next((cell for cell in networks if cell.is_trained), None):
        yield _examples(gaze)
