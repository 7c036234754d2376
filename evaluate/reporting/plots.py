"""The plots that reports and analyses share."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

Bar = tuple[float, float, float]
"""A value and the ends of its interval."""
Series = Mapping[str, tuple[Sequence[float], Sequence[Bar]]]
"""For each line, the places of its points and their values."""


def _literal(text: str) -> str:
    """A user's name for something, cut to fit, which Matplotlib must not read as mathematics."""
    text = text if len(text) <= 52 else f"{text[:16]}…{text[-35:]}"
    return text.replace("$", r"\$")


def _errors(bars: Sequence[Bar]) -> tuple[np.ndarray, np.ndarray]:
    values, lows, highs = np.transpose(bars)
    return values, np.maximum(0, [values - lows, highs - values])


def grouped_bars(groups: Sequence[str], series: Mapping[str, Sequence[Bar]], label: str) -> Figure:
    figure = Figure(figsize=(7.5, 1 + 0.3 * len(groups) * len(series)), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(series)
    for place, (name, bars) in enumerate(series.items()):
        values, errors = _errors(bars)
        axes.barh(
            np.arange(len(groups)) - 0.4 + height * (place + 0.5), values, height, xerr=errors, capsize=2, label=name
        )
    axes.set_yticks(range(len(groups)), list(map(_literal, groups)))
    axes.invert_yaxis()
    axes.set_xlabel(label)
    axes.spines[["top", "right"]].set_visible(False)
    if len(series) > 1:
        figure.legend(loc="outside right upper", frameon=False)
    return figure


def curve_panels(panels: Mapping[tuple[str, str], Series]) -> Figure:
    """A panel for each pair of axis labels, across and up. A line has one style in all of them."""
    figure = Figure(figsize=(2.5 + 3.6 * len(panels), 3.6), layout="constrained")
    names = list(dict.fromkeys(name for series in panels.values() for name in series))
    lines = {}
    for axes, ((across, up), series) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items()):
        for name, (places, bars) in series.items():
            values, lows, highs = np.transpose(bars)
            lap, colour = divmod(names.index(name), 10)
            (lines[name],) = axes.plot(places, values, ("-", "--", ":")[lap % 3], color=f"C{colour}", marker=".")
            axes.fill_between(places, lows, highs, color=f"C{colour}", alpha=0.12, linewidth=0)
        axes.set(xlabel=across, ylabel=up)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(lines.values(), map(_literal, lines), loc="outside right upper", frameon=False)
    return figure


def gallery(examples: Sequence[Sequence[np.ndarray]], titles: Sequence[str]) -> Figure:
    """Each example as a column of pictures, one for each title."""
    height, width = examples[0][0].shape[:2]
    side = 12 / max(4, len(examples))
    figure = Figure(
        figsize=(side * len(examples) + 0.3, side * height / width * len(titles) + 0.1), layout="constrained"
    )
    grid = figure.subplots(len(titles), len(examples), squeeze=False)
    for column, pictures in zip(grid.T, examples):
        for axes, picture in zip(column, pictures):
            axes.imshow(picture)
            axes.set(xticks=[], yticks=[])
    for axes, title in zip(grid[:, 0], titles):
        axes.set_ylabel(title)
    return figure
