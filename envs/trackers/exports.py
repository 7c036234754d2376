"""Trackers' tables: Tobii's, Pupil's, SMI's and Gazepoint's exports, BIDS, or anything else with named columns."""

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
_RECORDING = re.compile(r"(recording|participant|subject|session|observer|respondent)(name|id|nr|number)?|userid")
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
    found = (file for folder in path.absolute().parents[:4] for file in folder.glob("*physio.json"))
    applying = [file for file in found if set(file.stem.split("_")) <= parts]
    applying.sort(key=lambda file: (len(file.parts), len(file.name)))  # The nearest and most particular comes last.
    return {key: value for file in applying for key, value in read_json(file).items()}


def time_unit(stated: object) -> str | None:
    """The key in ``SECONDS`` for a unit as a file spells it."""
    return next((unit for unit, spelling in _UNITS.items() if re.fullmatch(spelling, str(stated).casefold())), None)


def _times(table: Table, read: np.ndarray, columns: Columns, sidecar: dict[str, Any]) -> tuple[np.ndarray, str]:
    """Each row's time in seconds, and the file's unit. Without a column of times, BIDS states a start and a rate."""
    if (position := table.position(columns.time_column)) is None:
        rate, start = sidecar["SamplingFrequency"], sidecar.get("StartTime", 0)
        if not all(isinstance(value, int | float) for value in (rate, start)) or rate <= 0:
            raise UserError(f"The JSON file that describes {table.name} needs a SamplingFrequency and a StartTime.")
        return start + np.arange(len(read)) / rate, columns.time_unit or "s"
    described = sidecar.get(table.header[position])
    stated = described.get("Units") if isinstance(described, dict) else table.unit(columns.time_column)
    unit = columns.time_unit or time_unit(stated) or "ms"
    return read * SECONDS[unit], unit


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
        sample = table.numbers(columns.time_column, columns.x_column, columns.y_column)
        numbers, codes, owners, groups = array("d"), array("d"), array("i"), dict[tuple[str, ...], int]()
        for row in table:
            if chosen and not all(_same(table.text(row, column), value) for column, value in chosen.items()):
                continue
            try:
                values = sample(row)
                if columns.valid_column:
                    codes.append(self._code(table, row, columns.valid_column))
            except UserError:
                if any(map(_MESSAGE.match, row[:4])):
                    continue
                raise
            numbers.extend(values)
            if places:
                owners.append(groups.setdefault(tuple(row[at] for at in places if at < len(row)), len(groups)))
        self.numbers, self.codes = np.frombuffer(numbers).reshape(-1, 3), np.frombuffer(codes)
        self.owners, self.groups = np.frombuffer(owners, np.intc), list(groups)

    def _code(self, table: Table, row: list[str], column: str) -> float:
        cell = table.text(row, column)
        if (word := validity.WORDS.get(cell.casefold())) is None:
            return table.parse(cell, column)
        self.worded = True
        return word

    def check_one_recording(self, name: str, seen: np.ndarray) -> None:
        owners, times = self.owners[seen], self.numbers[seen, 0]
        firsts, lasts = np.full(len(self.groups), np.inf), np.full(len(self.groups), -np.inf)
        np.minimum.at(firsts, owners, times)
        np.maximum.at(lasts, owners, times)
        present = np.flatnonzero(np.isfinite(firsts) & [any(group) for group in self.groups])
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
    named = [columns.x_column, columns.y_column, *filter(None, [columns.valid_column]), *chosen]
    untimed = header and "SamplingFrequency" in sidecar and not any("time" in name.casefold() for name in header)
    named = named if untimed and not chosen else [columns.time_column, *named]
    table = Table(path, named, aliases=_BIDS_NAMES, header=header)
    rows = _Rows(table, columns, chosen)
    if chosen and not len(rows.numbers):
        raise UserError(f"{path} has no row with {' and '.join(columns.select)}. Correct --select.")
    if not len(rows.numbers):
        raise UserError(f"{path} has no samples below its header. Export it again.")
    times, unit = _times(table, rows.numbers[:, 0], columns, sidecar)
    points, codes = rows.numbers[:, 1:], rows.codes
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
    return Track(*in_order(times, points, str(path), choose), unit, origin=_origin(table, columns.y_column))
