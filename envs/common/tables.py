"""Text and tables as people save them: packed, in any usual encoding or separator, with a title above the header."""

import csv
import io
import itertools
import lzma
import math
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import IO, Any, Literal, Protocol

from envs.errors import UserError

MAX_LINE = 16 << 20
MISSING = frozenset({"", "null", "nan", "-nan", "na", "n/a", "none", ".", "-", "#n/a"})
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1", "utf_16_le", "utf_16_be"]
"""In order of preference. A table has too few words to tell one country's code page from another's."""
_SAMPLE = 1 << 20
_HEADER_WITHIN = 500
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}")
_UNIT = re.compile(r"\s*[\[(]([^\[(]*)[\])]\s*$")


class File(Protocol):
    """A path, or a member of a zip. Messages call it ``str(file)``."""

    def is_file(self) -> bool: ...

    def open(self, mode: Literal["rb"], /) -> AbstractContextManager[IO[bytes]]: ...


@contextmanager
def _unpacked(file: File) -> Iterator[Any]:
    from xopen import xopen

    if not file.is_file():
        raise UserError(f"{file} is not a file. Check the path.")
    with file.open("rb") as packed:
        try:
            with xopen(packed, "rb", threads=0) as data:
                yield data
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise UserError(f"{file} is cut or damaged ({error}). Fetch or copy it again.") from error


def lines(file: File) -> Iterator[str]:
    """A text file's lines, one at a time."""
    from charset_normalizer import from_bytes

    with _unpacked(file) as data:
        sample = data.read(_SAMPLE)
    if len(sample) == _SAMPLE:
        sample = sample[: sample.rfind(b"\n") & ~3]  # Not in the middle of a character.
    possible = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=3, preemptive_behaviour=False)
    guess = min(possible, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    if guess is None or str(guess)[:200].count("\0") > 2:
        raise UserError(f"{file} is not text. Export it as CSV or TSV or, from an EyeLink, with edf2asc.")
    with _unpacked(file) as data:
        text = io.TextIOWrapper(data, guess.encoding, errors="replace")
        line = text.readline(MAX_LINE).removeprefix("\ufeff")
        while line:
            if len(line) == MAX_LINE:
                raise UserError(f"{file} has a line of over {MAX_LINE:,} characters. Check that it is a table.")
            yield line
            line = text.readline(MAX_LINE)


def column_key(column: str) -> str:
    """A column's name as it is compared."""
    return re.sub(r"[\W_]+", "", column.casefold())


class Table:
    """The rows below the first line that names all of ``columns``, read one at a time.

    A name matches in any letter case and punctuation, with or without a unit in brackets after it, or as one of its
    ``aliases``. ``header`` names the columns of a file that does not. ``whole_lines`` drops a last line with no end.
    """

    def __init__(
        self,
        file: File,
        columns: Sequence[str],
        *,
        aliases: Mapping[str, Sequence[str]] | None = None,
        header: Sequence[str] | None = None,
        whole_lines: bool = False,
    ) -> None:
        self.name, self.line = str(file), 0
        self._file, self._aliases, self._whole_lines = file, aliases or {}, whole_lines
        self._positions: dict[str, int | None] = {}
        self._above, self._separator, self.header = self._find_header(columns, header)
        self._keys = list(map(column_key, self.header))

    def _find_header(self, columns: Sequence[str], given: Sequence[str] | None) -> tuple[int, str, list[str]]:
        """The header's line number, its separator and its cells."""
        candidates = [(0, "\t".join(given))] if given else enumerate(lines(self._file), 1)
        most, closest = 0, list[str]()
        for number, line in itertools.islice(candidates, _HEADER_WITHIN):
            for separator in (*sorted(",\t;|", key=line.count, reverse=True), " "):
                cells = next(self._split([line[:100_000].strip("\n ")], separator, number - 1), [])
                found = sum(bool(self._matches(cells, column)) for column in columns)
                if found == len(columns):
                    return number, separator, [cell.strip() for cell in cells]
                named = separator != " " and sum(cell[:1].isalpha() for cell in cells) > max(2, len(closest))
                if found > most or (found == most and named):
                    most, closest = found, cells
        hint = f" The closest line has: {', '.join(closest)[:1500]}." if closest else ""
        raise UserError(f"{self.name} has no header with the columns {', '.join(columns)}.{hint} Add or rename them.")

    def _matches(self, header: Sequence[str], column: str) -> list[int]:
        for name in (column, *self._aliases.get(column, ())):
            key = column_key(name)
            if found := [place for place, cell in enumerate(header) if column_key(cell) == key]:
                return found
            if found := [place for place, cell in enumerate(header) if column_key(_UNIT.sub("", cell[:200])) == key]:
                return found
        return []

    def _split(self, text: Iterator[str] | list[str], separator: str, above: int) -> Iterator[list[str]]:
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
        try:
            for cells in reader:
                self.line = above + reader.line_num
                yield cells
        except csv.Error as error:
            raise self.error(f"cannot be split into cells ({error}). Check its quotation marks.") from error

    def __iter__(self) -> Iterator[list[str]]:
        text: Iterator[str] = itertools.islice(lines(self._file), self._above, None)
        if self._whole_lines:
            text = (line for line in text if line.endswith("\n"))
        for cells in self._split(text, self._separator, self._above):
            if cells and (cells[0][:1].isdigit() or (any(map(str.strip, cells)) and not self._is_header(cells))):
                yield cells

    def _is_header(self, cells: list[str]) -> bool:
        return column_key(cells[0]) == self._keys[0] and list(map(column_key, cells)) == self._keys

    def position(self, column: str) -> int | None:
        """Where a column is, or None if the table lacks it."""
        if column not in self._positions:
            if len(found := self._matches(self.header, column)) > 1:
                names = " and ".join(self.header[place] for place in found[:2])
                raise UserError(f"{self.name} has two columns named {column}: {names}. Name one in full, or rename it.")
            self._positions[column] = found[0] if found else None
        return self._positions[column]

    def unit(self, column: str) -> str | None:
        """What stands in brackets after a column's name."""
        position = self.position(column)
        return match[1].strip() if position is not None and (match := _UNIT.search(self.header[position])) else None

    def text(self, row: list[str], column: str) -> str:
        position = self.position(column)
        return row[position].strip() if position is not None and position < len(row) else ""

    def number(self, row: list[str], column: str) -> float:
        """A cell's value, or NaN if it is missing."""
        return self.parse(self.text(row, column), column)

    def numbers(self, *columns: str) -> Callable[[list[str]], list[float]]:
        """A function that gives a row's ``number`` in each of these columns, quickly where they are plain."""
        places = [self.position(column) for column in columns]
        plain = [place for place in places if place is not None]
        quick = len(plain) == len(places) and self._separator != ";"

        def read(row: list[str]) -> list[float]:
            try:
                if quick and math.isfinite(sum(values := [float(row[place]) for place in plain])):
                    return values
            except ValueError, IndexError:
                pass
            return [self.number(row, column) for column in columns]

        return read

    @cached_property
    def _decimal_marks(self) -> str:
        """The separator's usual decimal mark, and the other too if some number can only be read with that one."""
        usual, other = ",." if self._separator == ";" else ".,"
        mark = re.escape(other)
        proof = re.compile(rf"(?<![\d.,])(\d+{mark}(\d{{1,2}}|\d{{4,}})|(0|\d{{4,}}){mark}\d+)(?![\d.,])")
        rows = itertools.islice(lines(self._file), self._above, None)
        return usual + (other if other != self._separator and any(map(proof.search, rows)) else "")

    def parse(self, cell: str, column: str) -> float:
        cell = cell.strip()
        if cell[-4:-3] in (".", ",") and cell[-4] not in self._decimal_marks and _MAYBE_THOUSANDS.fullmatch(cell):
            raise self.error(
                f"has {cell!r} for {column}, which may be a decimal or thousands. Save it without thousands marks, "
                "with commas between cells and points for decimals."
            )
        try:
            value = float(cell.replace(",", ".").replace("−", "-"))
        except ValueError:
            value = math.nan if cell.casefold() in MISSING else math.inf
        if math.isinf(value):
            raise self.error(f"has {cell[:40]!r} for {column}, which is not a plain number. Correct it.")
        return value

    def error(self, problem: str) -> UserError:
        """An error about the row that was read last."""
        return UserError(f"{self.name}, line {self.line}, {problem}")
