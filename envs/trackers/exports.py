"""Trackers' tables: Tobii's, Pupil's, SMI's and Gazepoint's exports, BIDS, or anything else with named columns."""

import math
import re
from array import array
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from envs.common.cli import note
from envs.common.files import read_json
from envs.common.tables import Table, column_key
from envs.errors import UserError
from envs.plausibility import is_lost
from envs.trackers import validity
from envs.trackers.screen import Origin
from envs.trackers.track import SECONDS, Track, in_order, overlap

_BIDS_NAMES = {"time": ["timestamp"], "x": ["x_coordinate"], "y": ["y_coordinate"]}
_UNITS = {"s": "s|secs?|seconds?", "ms": "ms|milliseconds?", "us": "[uμ]s|microseconds?", "ns": "ns|nanoseconds?"}
_RECORDING = re.compile(r"(recording|participant|subject|session|user|observer|respondent)(name|id|nr|number)?")
_SECTION = re.compile(r"(trial|media|stimulus|block|run)(name|id|nr|number)?")
_MESSAGE = re.compile(r"\s*(#(?![A-Z/0]+[!?]$)|MSG\s*$)")  # #DIV/0! is a spreadsheet's error, and no comment.


@dataclass(frozen=True)
class Columns:
    """Where a table keeps its samples."""

    time_column: str = "time"
    """The column of timestamps."""
    x_column: str = "x"
    """The column of horizontal positions."""
    y_column: str = "y"
    """The column of vertical positions."""
    valid_column: str | None = None
    """The column that says whether the eye was tracked."""
    valid_range: tuple[float, float] | None = None
    """Its lowest and highest valid value: 0 1 for Tobii's codes, 0.6 1 for Pupil's confidence."""
    select: tuple[str, ...] = ()
    """COLUMN=VALUE: read only such rows, to choose one of several recordings."""
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    """The unit of the timestamps. Default: the one that the file states, else ms."""

    def __post_init__(self) -> None:
        if self.valid_range and not self.valid_column:
            raise UserError("--valid-range needs --valid-column, the column that it applies to.")
        if odd := [choice for choice in self.select if "=" not in choice]:
            raise UserError(f"--select takes COLUMN=VALUE, not {odd[0]!r}.")


def _sidecar(path: Path) -> dict[str, Any]:
    """What BIDS says about ``NAME_physio.tsv.gz``. A file in a folder above applies if its name's parts all do."""
    stem = path.name.partition(".")[0]
    own, parts = path.with_name(f"{stem}.json"), set(stem.split("_"))
    if "physio" not in parts:
        return read_json(own) if own.is_file() and path.name.lower().endswith(".tsv.gz") else {}
    found = [file for folder in path.absolute().parents[:4] for file in sorted(folder.glob("*physio.json"), key=str)]
    applying = [file for file in reversed(found) if set(file.stem.split("_")) <= parts]
    return {key: value for file in applying for key, value in read_json(file).items()}


def _time_unit(table: Table, column: str, sidecar: dict[str, Any]) -> str:
    described = sidecar.get(table.header[table.position(column) or 0])
    stated = str(described.get("Units") if isinstance(described, dict) else table.unit(column)).casefold()
    return next((unit for unit, spelling in _UNITS.items() if re.fullmatch(spelling, stated)), "ms")


def _origin(table: Table, y_column: str) -> Origin:
    """Pupil Core measures y upwards."""
    pupil = table.position("world_index") is not None or table.position("norm_pos_y") is not None
    return "bottom-left" if pupil and column_key(y_column) in ("normposy", "ynorm", "yscaled") else "top-left"


def _same(cell: str, wanted: str) -> bool:
    return cell.casefold().removesuffix(".0") == wanted.strip().casefold().removesuffix(".0")


class _Rows:
    """The numbers of every row that is a sample."""

    def __init__(self, table: Table, columns: Columns, chosen: dict[str, str]) -> None:
        self.labels = [name for name in table.header if _RECORDING.fullmatch(column_key(name))]
        self.worded = False
        places = [table.header.index(name) for name in self.labels]
        numbers, owners, groups = array("d"), array("i"), dict[tuple[str, ...], int]()
        for row in table:
            if chosen and not all(_same(table.text(row, column), value) for column, value in chosen.items()):
                continue
            try:
                numbers.extend(self._sample(table, row, columns))
            except UserError:
                if any(map(_MESSAGE.match, row[:4])):
                    continue
                raise
            if places:
                owners.append(groups.setdefault(tuple(row[at] for at in places if at < len(row)), len(groups)))
        self.numbers, self.owners = np.frombuffer(numbers).reshape(-1, 4), np.frombuffer(owners, np.intc)
        self.groups = list(groups)

    def _sample(self, table: Table, row: list[str], columns: Columns) -> tuple[float, float, float, float]:
        code = math.nan
        if columns.valid_column:
            word = table.text(row, columns.valid_column).casefold()
            self.worded |= word in validity.WORDS
            code = validity.WORDS[word] if word in validity.WORDS else table.number(row, columns.valid_column)
        x, y = table.number(row, columns.x_column), table.number(row, columns.y_column)
        return table.number(row, columns.time_column), x, y, code

    def check_one_recording(self, name: str, seen: np.ndarray) -> None:
        owners, times = self.owners[seen], self.numbers[seen, 0]
        firsts, lasts = np.full(len(self.groups), np.inf), np.full(len(self.groups), -np.inf)
        np.minimum.at(firsts, owners, times)
        np.maximum.at(lasts, owners, times)
        present = np.flatnonzero(np.isfinite(firsts))
        if len(present) > 1 and overlap(list(zip(firsts[present], lasts[present]))):
            columns = zip(self.labels, zip(*(self.groups[group] for group in present)))
            label, values = max(columns, key=lambda column: len(set(column[1])))
            raise UserError(
                f"{name} holds several recordings ({label}: {', '.join(dict.fromkeys(values))[:200]}). "
                f'Choose one, as with --select "{label}={values[0]}".'
            )


def read_export(path: Path, columns: Columns) -> Track:
    """Samples from the named columns of a table. Messages and comments among them are passed over."""
    sidecar, chosen = _sidecar(path), dict(choice.split("=", 1) for choice in columns.select)
    header = sidecar.get("Columns")
    if header is not None and not (isinstance(header, list) and all(isinstance(name, str) for name in header)):
        raise UserError(f"The JSON file that describes {path} has Columns that are not a list of names. Correct it.")
    named = [columns.time_column, columns.x_column, columns.y_column, *filter(None, [columns.valid_column]), *chosen]
    table = Table(path, named, aliases=_BIDS_NAMES, header=header)
    rows = _Rows(table, columns, chosen)
    if chosen and not len(rows.numbers):
        raise UserError(f"{path} has no row with {' and '.join(columns.select)}. Correct --select.")
    if not len(rows.numbers):
        raise UserError(f"{path} has no samples below its header. Export it again.")
    times, points, codes = rows.numbers[:, 0], rows.numbers[:, 1:3], rows.numbers[:, 3]
    lost = is_lost(points)
    if columns.valid_column:
        lost |= ~validity.is_valid(codes, lost, columns.valid_range, rows.worded, columns.valid_column, str(path))
    elif unused := validity.candidates(table):
        note(
            f"{path} has a validity column that is not used ({', '.join(unused[:4])}), so samples that the tracker "
            "doubts are kept. Give --valid-column and --valid-range."
        )
    points[lost] = np.nan
    if rows.labels:
        rows.check_one_recording(str(path), ~lost & np.isfinite(times))
    sections = [name for name in table.header if _SECTION.fullmatch(column_key(name))]
    choose = f'Choose one with --select "{[*sections, "COLUMN"][0]}=VALUE", or split the file.'
    unit = columns.time_unit or _time_unit(table, columns.time_column, sidecar)
    samples = in_order(times * SECONDS[unit], points, str(path), choose)
    return Track(*samples, unit, origin=_origin(table, columns.y_column))
