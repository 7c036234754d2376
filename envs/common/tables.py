"""Delimited text as people save it: any usual separator or letter case, a title above the header, empty rows."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from envs.errors import UserError

MAX_BYTES = 2 << 30
MISSING = frozenset({"", "null", "nan", "na", "n/a", "none", ".", "-", "#n/a"})
_HEADER_WITHIN = 200
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}")


def read_text(path: Path) -> str:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path.")
    check_size(str(path), path.stat().st_size)
    return decode(path.read_bytes(), str(path))


def check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{name} holds {size:,} bytes; the limit is {MAX_BYTES:,}. Split it into several files.")


def decode(data: bytes, name: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{name} is not UTF-8 text (byte {error.start}). Save it again as UTF-8.") from error


def _key(column: str) -> str:
    return re.sub(r"[\W_]+", "", column.casefold())


class Table:
    """The rows below the first line that names all of ``columns``.

    >>> table = Table("Fixations\\nX;Y\\n\\n1,5;2\\n", "f.csv", ["x", "y"])
    >>> [table.number(row, "x") for row in table]
    [1.5]
    """

    def __init__(self, text: str, name: str, columns: Sequence[str]) -> None:
        self.name, self.line = name, 0
        self._lines = io.StringIO(text, newline=None)
        self._positions: dict[str, int | None] = {}
        wanted, closest = {_key(column) for column in columns}, list[str]()
        for self.line, line in enumerate(itertools.islice(self._lines, _HEADER_WITHIN), 1):  # noqa: B020
            for self._separator in ",\t;| ":
                cells = next(self._split([line.strip("\n ")]), [])
                self._header = [_key(cell) for cell in cells]
                if wanted <= set(self._header):
                    return
                closest = max(closest, cells, key=lambda row: len(wanted & set(map(_key, row))))
        found = f" The closest line has: {', '.join(closest)[:300]}." if closest else ""
        raise UserError(f"{name} has no header with the columns {', '.join(columns)}.{found} Add or rename them.")

    def _split(self, lines: Iterator[str] | list[str]) -> Iterator[list[str]]:
        reader, above = csv.reader(lines, delimiter=self._separator, skipinitialspace=True), self.line
        try:
            for cells in reader:
                if lines is self._lines:
                    self.line = above + reader.line_num
                yield cells
        except csv.Error as error:
            raise self.error(f"cannot be split into cells ({error}). Check its quotation marks.") from error

    def __iter__(self) -> Iterator[list[str]]:
        for cells in self._split(self._lines):
            if any(map(str.strip, cells)) and not self._repeats_header(cells):
                yield cells

    def _repeats_header(self, cells: list[str]) -> bool:
        return _key(cells[0]) == self._header[0] and list(map(_key, cells)) == self._header

    def position(self, column: str) -> int | None:
        """Where a column is, or None if the table lacks it."""
        if column not in self._positions:
            if self._header.count(_key(column)) > 1:
                raise UserError(f"{self.name} has two columns named {column}. Remove or rename one.")
            self._positions[column] = self._header.index(_key(column)) if _key(column) in self._header else None
        return self._positions[column]

    def text(self, row: list[str], column: str) -> str:
        position = self.position(column)
        return row[position].strip() if position is not None and position < len(row) else ""

    def number(self, row: list[str], column: str) -> float:
        """A cell's value, or NaN if it is missing."""
        return self.parse(self.text(row, column), column)

    @cached_property
    def _decimal_marks(self) -> str:
        """The separator's usual decimal mark, and the other too if some number can only be read with that one."""
        usual, other = ",." if self._separator == ";" else ".,"
        mark, text = re.escape(other), self._lines.getvalue()
        proof = rf"(?<![\d.,])(\d+{mark}(\d{{1,2}}|\d{{4,}})|(0|\d{{4,}}){mark}\d+)(?![\d.,])"
        return usual + (other if other != self._separator and re.search(proof, text) else "")

    def parse(self, cell: str, column: str) -> float:
        cell = cell.strip()
        if cell.casefold() in MISSING:
            return math.nan
        if (unclear := _MAYBE_THOUSANDS.fullmatch(cell)) and unclear[1] not in self._decimal_marks:
            raise self.error(
                f"has {cell!r} for {column}, which may be a decimal or thousands. Save it without thousands marks, "
                "with commas between cells and points for decimals."
            )
        try:
            value = float(cell.replace(",", ".").replace("−", "-"))
        except ValueError:
            value = math.inf
        if math.isinf(value):
            raise self.error(f"has {cell[:40]!r} for {column}, which is not a plain number. Correct it.")
        return value

    def error(self, problem: str) -> UserError:
        """An error about the row that was read last."""
        return UserError(f"{self.name}, line {self.line}, {problem}")
