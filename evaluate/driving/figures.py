"""The driving paper's figures."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from envs.video.overlay import overlay
from envs.video.reader import Clip
from evaluate.driving.boxes import CATEGORIES
from evaluate.driving.scores import Analysis
from evaluate.reporting.plots import gallery, grouped_bars


def _attended(objects: dict[str, Any]) -> Figure:
    def bar(part: dict[str, Any]) -> tuple[float, float, float]:
        value = part["share"] or 0
        low, high = part["interval"] or (value, value)
        return value, low, high

    series = {name: [bar(found["attended"][category]) for category in CATEGORIES] for name, found in objects.items()}
    return grouped_bars(CATEGORIES, series, "share attended")


def _person(maps: dict[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(1.9 * len(maps) + 1, 4), layout="constrained")
    limit = max(np.abs(heat).max() for name, heat in maps.items() if name != "edges")
    for axes, (name, heat) in zip(figure.subplots(1, len(maps)), maps.items()):
        style = {"cmap": "gray"} if name == "edges" else {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
        image = axes.imshow(heat, **style)
        axes.set(title=name, xticks=[], yticks=[])
    figure.colorbar(image, ax=figure.axes, label="mean log10 attention ratio", shrink=0.8)
    return figure


def figures(analysis: Analysis) -> dict[str, Figure]:
    """Each figure that the analysis has data for, by name."""
    rows = []
    for watched, index, predicted in analysis.examples:
        rgb = next(Clip(watched.clip.path).at_times([index / watched.rate])).rgb
        rows.append((overlay(rgb, watched.maps[index]), overlay(rgb, predicted)))
    made = {"examples": gallery(rows, ("human", "predicted"))}
    if analysis.result["objects"]:
        made["attended"] = _attended(analysis.result["objects"])
    if analysis.person_maps:
        made["person"] = _person(analysis.person_maps)
    return made
