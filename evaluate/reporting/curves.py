"""The learning curves that a run has left in its folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from envs.common.tables import Table
from evaluate import intervals
from evaluate.reporting import plots

Curves = dict[str, list[list[float]]]
"""For each quantity, its steps and then its values."""
POINTS = 20
_LOGGED = {
    "validation/score": "validation score",
    "validation/loss": "validation loss",
    "validation/kl": "validation KL",
    "train/loss": "training loss",
    "train/cloning": "training loss",  # It wins over the whole loss, whose penalty differs from method to method.
}
FINE_TUNING = "fine-tuning score"


def _thinned(points: Mapping[float, float]) -> list[list[float]]:
    steps = sorted(points)
    kept = [steps[index] for index in np.unique(np.linspace(0, len(steps) - 1, POINTS).round().astype(int))]
    return [kept, [float(f"{points[step]:.5g}") for step in kept]]


def read_curves(folder: Path) -> Curves:
    """A few points of each curve; none for a checkpoint that was copied without its logs."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    if (path := folder / "curve.csv").is_file():
        table = Table(path, ["step", "mean"])
        points = {table.number(row, "step"): table.number(row, "mean") for row in table}
        return {FINE_TUNING: _thinned(points)} if points else {}
    if not (folder / "tensorboard").is_dir():
        return {}
    events = EventAccumulator(str(folder / "tensorboard"), {"scalars": 0}).Reload()
    return {
        name: _thinned({event.step: event.value for event in events.Scalars(tag)})
        for tag, name in _LOGGED.items()
        if tag in events.Tags()["scalars"]
    }


def _over_seeds(curves: Sequence[list[list[float]]]) -> tuple[list[float], list[plots.Bar]]:
    steps = curves[0][0]
    points = np.transpose([np.interp(steps, at, values) for at, values in curves])
    bars = [intervals.mean(at[:, None]) if len(at) > 1 else (at[0], at[0], at[0]) for at in points]
    return steps, list(bars)


def curve_figure(groups: Mapping[str, Sequence[Curves]]) -> Figure | None:
    """A panel for each quantity, with a line for each group of seeds."""
    panels: dict[tuple[str, str], plots.Series] = {}
    for quantity in dict.fromkeys([FINE_TUNING, *_LOGGED.values()]):
        known = {name: [run[quantity] for run in runs if quantity in run] for name, runs in groups.items()}
        if series := {name: _over_seeds(curves) for name, curves in known.items() if curves}:
            panels["steps of play" if quantity == FINE_TUNING else "updates", quantity] = series
    return plots.curve_panels(panels) if panels else None
