"""Xia et al.'s analyses of which objects are attended, and which part of a person."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from envs.driving.attention import MAP_SIZE
from evaluate.driving.boxes import CATEGORIES, Box
from evaluate.intervals import RESAMPLES

DENSITY, COVER = 5, 0.2
"""An object is attended if more than ``COVER`` of its box has ``DENSITY`` times the uniform density."""
PATCH = (214, 100)
HUMAN = "human"
_FLOOR = 1e-3  # Of the uniform density. It keeps the logarithm of an unattended cell finite.


def patch(picture: np.ndarray, box: Box, shape: tuple[int, ...], size: tuple[int, int] = PATCH) -> np.ndarray:
    """The part of a map or an image that lies under a box in a frame of ``shape``, stretched to ``size``."""
    down, across = np.divide(picture.shape[:2], shape[:2])
    step_x, step_y = (box.x2 - box.x1) * across / size[1], (box.y2 - box.y1) * down / size[0]
    matrix = np.array([[step_x, 0, box.x1 * across + (step_x - 1) / 2], [0, step_y, box.y1 * down + (step_y - 1) / 2]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(picture.astype(np.float32), matrix, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def is_attended(heat: np.ndarray, box: Box, shape: tuple[int, ...]) -> bool:
    return bool(heat.any() and np.mean(patch(heat, box, shape, (32, 32)) >= DENSITY * heat.mean()) > COVER)


def share(hits: np.ndarray, clips: np.ndarray) -> dict[str, Any]:
    """A proportion, with a 95% interval from resampling whole clips."""
    if not len(hits):
        return {"count": 0, "share": None, "interval": None}
    owner = np.unique(clips, return_inverse=True)[1]
    totals, counts = np.bincount(owner, hits), np.bincount(owner)
    draws = np.random.default_rng(0).integers(len(counts), size=(RESAMPLES, len(counts)))
    interval = np.percentile(totals[draws].sum(axis=1) / counts[draws].sum(axis=1), [2.5, 97.5]).tolist()
    return {"count": len(hits), "share": float(hits.mean()), "interval": interval if len(counts) > 1 else None}


@dataclass(frozen=True)
class _Crowd:
    """A frame in which people looked at a person."""

    maps: dict[str, np.ndarray]
    window: tuple[slice, slice]
    people: list[Box]
    shape: tuple[int, ...]


class ObjectAnalysis:
    """The road's centre is taken to be the peak of the clip's mean human map."""

    def __init__(self) -> None:
        self._attended: dict[tuple[str, str], list[bool]] = defaultdict(list)
        self._clips: dict[str, list[str]] = defaultdict(list)
        canvas = 2 * MAP_SIZE[0], 2 * MAP_SIZE[1]
        self._road: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(canvas))
        self._clear, self._edges = np.zeros(canvas), np.zeros(PATCH)
        self._crowds: list[_Crowd] = []

    def add(
        self, clip: str, rgb: np.ndarray, boxes: list[Box], maps: Mapping[str, np.ndarray], centre: tuple[int, ...]
    ) -> None:
        """One frame, with each source's map, ``human`` among them, and the cell of the road's centre."""
        relative = {name: (heat / (heat.mean() or 1)).astype(np.float32) for name, heat in maps.items()}
        clear, scale = np.ones(MAP_SIZE), np.divide(MAP_SIZE, rgb.shape[:2])
        for box in boxes:
            (top, left), (bottom, right) = np.floor(scale * (box.y1, box.x1)), np.ceil(scale * (box.y2, box.x2))
            clear[max(0, int(top)) : max(0, int(bottom)), max(0, int(left)) : max(0, int(right))] = 0
            if box.label in CATEGORIES:
                self._clips[box.label].append(clip)
                for name, heat in maps.items():
                    self._attended[name, box.label].append(is_attended(heat, box, rgb.shape))
        rows, columns = (slice(side - at, 2 * side - at) for side, at in zip(MAP_SIZE, centre))
        self._clear[rows, columns] += clear
        for name, heat in relative.items():
            self._road[name][rows, columns] += heat * clear
        if people := [box for box in boxes if box.label == "person" and is_attended(maps[HUMAN], box, rgb.shape)]:
            edges = cv2.Canny(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), 60, 160) / 255
            self._edges += sum(patch(edges, box, rgb.shape) for box in people)
            self._crowds.append(_Crowd(relative, (rows, columns), people, rgb.shape))

    def person_maps(self) -> dict[str, np.ndarray]:
        """The mean edge image over attended people's boxes, and each source's mean log10 attention ratio there."""
        if not (count := sum(len(crowd.people) for crowd in self._crowds)):
            return {}
        out = {"edges": self._edges / count}
        for name, total in self._road.items():
            # Where every frame had an object, the road's own pull is unknown; the nearby cells stand in.
            wide = cv2.GaussianBlur(total, (0, 0), 3) / np.maximum(cv2.GaussianBlur(self._clear, (0, 0), 3), 1e-9)
            road = np.where(self._clear > 0, total / np.maximum(self._clear, 1), wide)
            out[name] = np.zeros(PATCH)
            for crowd in self._crowds:
                ratio = np.log10((crowd.maps[name] + _FLOOR) / (road[crowd.window] + _FLOOR))
                out[name] += sum(patch(ratio, box, crowd.shape) for box in crowd.people) / count
        return out

    def summary(self) -> dict[str, Any]:
        def hits(name: str, category: str) -> np.ndarray:
            return np.array(self._attended[name, category], bool)

        clips = {category: np.array(self._clips[category]) for category in CATEGORIES}
        important, ratios = hits(HUMAN, "person"), self.person_maps()
        return {
            name: {
                "attended": {category: share(hits(name, category), clips[category]) for category in CATEGORIES},
                # For people themselves this is the base rate: the share of all pedestrians who are important.
                "important_pedestrians": share(important[chosen], clips["person"][chosen]),
                "peak_log_ratio": float(ratios[name].max()) if ratios else None,
            }
            for name in self._road
            for chosen in [np.ones_like(important) if name == HUMAN else hits(name, "person")]
        }
