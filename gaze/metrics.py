"""Saliency metrics, for games and driving alike.

A prediction or a truth is a non-negative ``[rows, columns]`` map of any scale. ``cells`` are the ``[n, 2]`` rows and
columns of the gaze samples, repeats included. Metrics at the samples return one value for each, before any average.
"""

import numpy as np

ATARI_EPSILON, DRIVING_EPSILON, MIT_EPSILON = 1e-10, 1e-12, 2.2204e-16


def _density(heat: np.ndarray) -> np.ndarray:
    total = heat.sum(dtype=np.float64)
    return heat / total if total > 0 else np.full(heat.shape, 1 / heat.size)


def _standard(heat: np.ndarray) -> np.ndarray:
    if heat.min() == heat.max():
        return np.zeros(heat.shape)
    centred = heat - heat.mean(dtype=np.float64)
    return centred / np.sqrt(np.square(centred).mean())


def rank(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of ``others`` that each value exceeds, ties counting half."""
    if not others.size:
        return np.full(values.shape, 0.5)
    others = np.sort(others, axis=None)
    return (np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")) / (2 * others.size)


def auc(prediction: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The share of unfixated pixels that each sample outranks, ties counting half.

    >>> auc(np.array([[3.0, 2.0, 1.0]]), np.array([[0, 1]])).tolist()
    [0.5]
    """
    unfixated = np.ones(prediction.shape, bool)
    unfixated[*cells.T] = False
    return rank(prediction[*cells.T], prediction[unfixated])


def shuffled_auc(prediction: np.ndarray, cells: np.ndarray, other_cells: np.ndarray) -> np.ndarray:
    """AUC against samples from other frames, so that a map of where people look on average scores 0.5."""
    return rank(prediction[*cells.T], prediction[*other_cells.T])


def auc_judd(prediction: np.ndarray, cells: np.ndarray) -> float:
    """The MIT benchmark's AUC, whose curve has a corner at each fixated value and nowhere else."""
    unfixated = np.ones(prediction.shape, bool)
    unfixated[*cells.T] = False
    fixated, others = np.sort(prediction[*cells.T]), np.sort(prediction[unfixated])
    thresholds = np.unique(fixated)[::-1]
    hits, alarms = ([0, *(1 - np.searchsorted(v, thresholds) / max(1, len(v))), 1] for v in (fixated, others))
    return float(np.trapezoid(hits, alarms))


def nss(prediction: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The prediction at each sample, in standard deviations above its mean. A flat map scores 0."""
    return _standard(prediction)[*cells.T]


def information_gain(
    prediction: np.ndarray, cells: np.ndarray, baseline: np.ndarray, epsilon: float = MIT_EPSILON
) -> np.ndarray:
    """The bits that the prediction saves over ``baseline`` on each sample."""
    return np.log2(epsilon + _density(prediction)[*cells.T]) - np.log2(epsilon + _density(baseline)[*cells.T])


def kl(prediction: np.ndarray, truth: np.ndarray, epsilon: float = ATARI_EPSILON) -> float:
    """KL(truth ‖ prediction) in nats: the sum of ``t * log(epsilon + t / (p + epsilon))``.

    >>> round(kl(np.ones((2, 2)), np.array([[1.0, 0], [0, 0]])), 4)
    1.3863
    """
    t = _density(truth)
    return float((t * np.log(epsilon + t / (_density(prediction) + epsilon))).sum())


def cc(prediction: np.ndarray, truth: np.ndarray) -> float:
    """Pearson's correlation. A flat map scores 0."""
    return float((_standard(prediction) * _standard(truth)).mean())


def sim(prediction: np.ndarray, truth: np.ndarray) -> float:
    """The mass that the two distributions share."""
    return float(np.minimum(_density(prediction), _density(truth)).sum())
