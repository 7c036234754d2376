"""Scoring a stream of predicted maps against human ones, for games and driving alike."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from envs.errors import UserError
from evaluate.intervals import clustered_mean
from gaze import metrics
from wrappers.cache import load

OTHER_SAMPLES = 2_000
TITLES = {"nss": "NSS", "auc": "AUC", "sauc": "shuffled AUC", "kl": "KL", "cc": "CC", "sim": "SIM", "ig": "IG (bits)"}


def fit_to(heat: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """A map of any size that covers the frame, at ``size``."""
    if heat.shape == size:
        return heat
    mode = cv2.INTER_AREA if heat.size > size[0] * size[1] else cv2.INTER_LINEAR
    return cv2.resize(heat.astype(np.float32), size[::-1], interpolation=mode)


def read_maps(path: Path) -> np.ndarray:
    """A user's ``.npy`` as ``[maps, rows, columns]``, memory-mapped."""
    stack = load(path)
    if stack is None or stack.ndim not in (2, 3) or not stack.size or stack.dtype.kind not in "fiub":
        raise UserError(f"{path} is not a whole array of shape [maps, rows, columns]. Save it again with numpy.save.")
    return stack.reshape(-1, *stack.shape[-2:])


def spread_sample(cells: np.ndarray) -> np.ndarray:
    """A fixed choice of gaze samples from all frames, as the negatives of shuffled AUC."""
    return cells[np.random.default_rng(0).permutation(len(cells))[:OTHER_SAMPLES]]


@dataclass
class MapScores:
    """One value of each metric for each frame. A frame's samples are averaged first, so every frame counts once."""

    baseline: np.ndarray
    other_cells: np.ndarray
    epsilon: float

    def __post_init__(self) -> None:
        self._values: dict[str, list[tuple[int, float]]] = defaultdict(list)
        self._clusters: list[object] = []

    def add(self, prediction: np.ndarray, truth: np.ndarray, cells: np.ndarray | None, cluster: object) -> None:
        prediction, truth = prediction.astype(np.float64), truth.astype(np.float64)
        values = {}
        if cells is not None and len(cells):
            values["nss"] = metrics.nss(prediction, cells).mean()
            values["auc"] = metrics.auc(prediction, cells).mean()
            values["sauc"] = metrics.shuffled_auc(prediction, cells, self.other_cells).mean()
            values["ig"] = metrics.information_gain(prediction, cells, self.baseline, self.epsilon).mean()
        values.update(kl=metrics.kl(prediction, truth, self.epsilon), cc=metrics.cc(prediction, truth))
        for name, value in {**values, "sim": metrics.sim(prediction, truth)}.items():
            self._values[name].append((len(self._clusters), value))
        self._clusters.append(cluster)

    def summary(self, chosen: np.ndarray | None = None) -> dict[str, float | None]:
        """Each metric's mean and its standard error over clusters (``_se``), on all frames or the ``chosen`` ones."""
        chosen = np.ones(len(self._clusters), bool) if chosen is None else chosen
        out: dict[str, float | None] = {"frames": int(chosen.sum())}
        for name in filter(self._values.__contains__, TITLES):
            frames, values = np.transpose(self._values[name])
            keep = chosen[frames.astype(int)]
            results = clustered_mean(values[keep], np.array(self._clusters)[frames[keep].astype(int)])
            out[name], out[f"{name}_se"] = (None if np.isnan(number) else number for number in results)
        return out


def score_rows(results: dict[str, dict[str, float | None]]) -> tuple[list[str], list[list[str]]]:
    """A header and a row for each of some named summaries."""
    shown = [name for name in TITLES if any(summary.get(name) is not None for summary in results.values())]

    def cell(summary: dict[str, float | None], name: str) -> str:
        value, error = summary.get(name), summary.get(f"{name}_se")
        return "" if value is None else f"{value:.3f}" + ("" if error is None else f" ± {error:.3f}")

    return ["", *map(TITLES.__getitem__, shown)], [[k, *(cell(s, name) for name in shown)] for k, s in results.items()]
