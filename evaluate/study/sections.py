"""A study's results as the tables, plots and verdicts of its report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from evaluate import intervals

Row = dict[str, Any]
"""A finished cell: its labels and its results."""


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    figures: dict[str, Figure | Path] = field(default_factory=dict)
    """By caption."""

    def without_empty_columns(self) -> Section:
        kept = [place for place in range(len(self.header)) if any(row[place] for row in self.rows)]
        header, *rows = ([line[place] for place in kept] for line in (self.header, *self.rows))
        return replace(self, header=header, rows=rows)


def where(rows: Sequence[Row], **labels: Any) -> list[Row]:
    return [row for row in rows if all(row.get(name) == value for name, value in labels.items())]


def over_seeds(values: Sequence[float | None], style: str = ".3f") -> str:
    """The mean, with half the width of its 95% t interval if there are several seeds."""
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return format(known[0], style) if known else ""
    mean = intervals.mean([[value] for value in known])
    return f"{mean.value:{style}} ± {mean.high - mean.value:{style}}"


def span(counts: Sequence[int]) -> str:
    """One number, or the least and the greatest."""
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)})) if counts else ""
