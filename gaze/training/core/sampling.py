"""Drawing training samples, evenly or by Xia et al.'s human weighted sampling."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from envs.common.files import atomic
from gaze import metrics

FLAT = (1.0, 3.0)
"""The range of KL over which weighted sampling makes the histogram flat."""
BINS = 10
MOST = 50
"""No frame weighs more than this many ordinary ones, however empty its bin."""


class Sampler:
    """Draws from ``rows`` with replacement, in proportion to ``weights``, on the CPU whatever trains."""

    def __init__(self, rows: np.ndarray, weights: np.ndarray | None = None) -> None:
        running = np.cumsum(np.ones(len(rows)) if weights is None else weights, dtype=np.float64)
        self._rows, self._edges = torch.tensor(rows), torch.tensor(running / running[-1])

    def __call__(self, count: int) -> torch.Tensor:
        draws = torch.rand(count, dtype=torch.float64)
        return self._rows[torch.searchsorted(self._edges, draws, right=True)]


def surprise(maps: np.ndarray) -> np.ndarray:
    """Each of a clip's human maps' KL from the clip's mean map; 0 for a frame without gaze."""
    mean = np.zeros(maps.shape[1:])
    for heat in maps:
        mean += heat / (heat.sum(dtype=np.float64) or 1)
    return np.array([metrics.kl(mean, heat, metrics.DRIVING_EPSILON) if heat.any() else 0 for heat in maps])


def sampling_weights(kl: np.ndarray) -> np.ndarray:
    """Weights with mean 1: the inverse of the histogram within ``FLAT``, and its end values outside it."""
    counts, edges = np.histogram(kl, BINS, FLAT)
    if not counts.any():
        return np.ones(len(kl))
    by_bin = np.minimum(counts.max() / np.maximum(counts, 1), MOST)
    filled = by_bin[counts > 0]
    weights = by_bin[np.clip(np.searchsorted(edges, kl, side="right") - 1, 0, BINS - 1)]
    weights = np.select([kl < FLAT[0], kl > FLAT[1]], [filled.min(), filled[-1]], weights)
    return weights / weights.mean()


def human_weights(surprises: Sequence[np.ndarray], usable: np.ndarray, figure: Path) -> np.ndarray:
    """A weight for each frame of some clips (0 unless ``usable``). Draws the histogram before and after."""
    from matplotlib.figure import Figure

    kl = np.concatenate(surprises)[usable]
    weights = sampling_weights(kl)
    canvas = Figure(figsize=(9, 3.2), layout="constrained")
    histogram, curve = canvas.subplots(1, 2)
    edges = np.arange(0, max(FLAT[1], kl.max()) + 0.4, (FLAT[1] - FLAT[0]) / BINS)
    histogram.hist([kl, kl], edges, weights=[np.ones(len(kl)), weights], histtype="step", label=["before", "after"])
    histogram.set(xlabel="KL from the clip's mean map", ylabel="frames drawn in an epoch")
    histogram.legend()
    curve.plot(np.sort(kl), weights[np.argsort(kl)])
    curve.set(xlabel="KL from the clip's mean map", ylabel="sampling weight", ylim=(0, None))
    with atomic(figure) as scratch:
        canvas.savefig(scratch, dpi=110)
    every = np.zeros(len(usable))
    every[usable] = weights
    return every
