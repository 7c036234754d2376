"""``results.csv``: a row for each cell, with all that the tables of games are made from."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from envs.common.tables import Table
from evaluate.map_scores import TITLES
from evaluate.reporting.spreadsheets import write_table
from evaluate.study.sections import Row

FIRST_COLUMNS = (
    *("game", "kind", "recipe", "method", "channels", "stack", "share", "seed", "status", "steps"),
    *(*TITLES, "accuracy", "accuracy_on_change", "mean_score", "scores", "error"),
)
"""Those of version 0.1. They keep their places."""
COLUMNS = (
    *(*FIRST_COLUMNS, "confounder", "confounded_in", "tuned", "merit", "kept_step"),
    *("train_frames", "validation_frames", "test_frames", "action_error", "protocol", "curves"),
)
_LABELS = (*FIRST_COLUMNS[: FIRST_COLUMNS.index("status")], "confounder", "confounded_in", "tuned")
_WHOLE = ("stack", "seed", "steps", "kept_step", "train_frames", "validation_frames", "test_frames")
_NUMBERS = ("share", *TITLES, "accuracy", "accuracy_on_change", "action_error", "merit")
_NEEDED = {
    "policy": ("recipe", "method", "stack", "share", "seed", "scores"),
    "gaze": ("recipe", "channels", "share", "seed", *TITLES),
    "tuning": ("method", "merit"),
    "baseline": ("method",),
}


def _line(row: Row) -> list[Any]:
    derived: Row = {name: json.dumps(row[name]) for name in ("scores", "curves") if name in row}
    if "scores" in row:
        derived["mean_score"] = float(np.mean(row["scores"]))
    return [derived.get(name, row.get(name)) for name in COLUMNS]


def write_results(path: Path, rows: Sequence[Row]) -> None:
    write_table(path, COLUMNS, map(_line, rows))


def _series(values: Any, axes: int) -> Any:
    array = np.array(values, np.float64)
    if array.ndim != axes or not array.size or not np.isfinite(array).all() or (axes == 2 and len(array) != 2):
        raise ValueError(values)
    return array.tolist()


def _row(table: Table, cells: list[str]) -> Row:
    row: Row = {name: text for name in COLUMNS if (text := table.text(cells, name))}
    for name in row.keys() & {*_WHOLE, *_NUMBERS}:
        number = table.number(cells, name)
        if np.isnan(number):
            del row[name]
        else:
            row[name] = int(number) if name in _WHOLE else number
    try:
        if "scores" in row:
            row["scores"] = _series(json.loads(row["scores"]), 1)
        row["curves"] = {name: _series(curve, 2) for name, curve in json.loads(row.get("curves", "{}")).items()}
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise table.error("has damaged scores or curves. Run its study again to rewrite the file.") from error
    needed = (
        "game",
        *_NEEDED[row["kind"]],
        *(TITLES if "kl" in row else ()),
        *["confounded_in"] * ("confounder" in row),
    )
    if missing := [name for name in needed if name not in row]:
        raise table.error(f"has no {missing[0]}. Run its study again to rewrite the file.")
    return row


def read_results(path: Path) -> tuple[list[Row], int]:
    """The finished cells of studies on games, and the number of other rows."""
    table, others = Table(path, ["game", "kind", "status", "scores"]), 0
    rows: dict[tuple[Any, ...], Row] = {}
    episodes: dict[str, int] = {}
    for cells in table:
        if table.text(cells, "status").casefold() != "done" or table.text(cells, "kind") not in _NEEDED:
            others += 1
            continue
        row = _row(table, cells)
        if rows.setdefault(tuple(map(row.get, _LABELS)), row) is not row:
            raise table.error("repeats a cell, which would pass for another seed. Keep one of the two rows.")
        if "scores" in row and episodes.setdefault(row["game"], len(row["scores"])) != len(row["scores"]):
            raise table.error("has another number of games than the rows above. Give the rows of one study.")
    return list(rows.values()), others
