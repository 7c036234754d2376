"""From gaze points to maps. Points are x, y in pixels from the top left; shapes are rows, columns."""

import numpy as np

#: One visual degree on Atari-HEAD's screen, as a share of the frame's height and width.
ATARI_HEAD_DEGREE = (2.85 / 84, 2.93 / 84)


def on_screen(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The points that lie inside a frame."""
    return points[is_on_screen(points, shape)]


def is_on_screen(points: np.ndarray, shape: tuple[float, ...]) -> np.ndarray:
    x, y = points.T
    return (x >= 0) & (x < shape[1]) & (y >= 0) & (y < shape[0])


def to_cells(points: np.ndarray, shape: tuple[int, ...], size: tuple[int, int]) -> np.ndarray:
    """The row and column, in a map of ``size``, of each on-screen point in a frame of ``shape``.

    >>> to_cells(np.array([[80.0, 209.9], [-1.0, 5.0]]), (210, 160), (84, 84)).tolist()
    [[83, 42]]
    """
    cells = on_screen(points, shape)[:, ::-1] * size / shape[:2]
    return np.minimum(cells.astype(np.int64), np.subtract(size, 1))


class Blur:
    """Turns cells into a map that sums to 1, with a Gaussian of ``sigma`` (rows, columns) round each."""

    def __init__(self, size: tuple[int, int], sigma: tuple[float, float]) -> None:
        self.size = size
        self._rows, self._columns = (
            np.exp(-0.5 * (np.subtract.outer(np.arange(n), np.arange(n)) / s) ** 2) for n, s in zip(size, sigma)
        )
        for kernel in (self._rows, self._columns):
            kernel[kernel < 1e-15] = 0  # Subnormal products are slow, and far below any epsilon.

    def __call__(self, cells: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """A float32 map; all zeros if there are no cells."""
        flat, owner = np.unique(cells[:, 0] * self.size[1] + cells[:, 1], return_inverse=True)
        rows = self._rows[flat // self.size[1]].T * np.bincount(owner, weights)
        density = rows @ self._columns[flat % self.size[1]]
        return (density / (density.sum() or 1)).astype(np.float32)

    def many(self, cells: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
        """``count`` maps at once, unscaled. ``owners`` says which map each cell belongs to."""
        counts = np.zeros((count, *self.size), np.float32)
        np.add.at(counts, (owners, *cells.T), 1)
        return self._rows.astype(np.float32) @ counts @ self._columns.astype(np.float32)


def degree_blur(size: tuple[int, int], shape: tuple[int, ...], degree: tuple[float, float] | None) -> Blur:
    """A Gaussian of one visual degree, which spans ``degree`` pixels (across, down) of a frame of ``shape``."""
    share = np.divide(degree[::-1], shape[:2]) if degree else ATARI_HEAD_DEGREE
    return Blur(size, tuple(np.multiply(share, size)))


def quantise(heat: np.ndarray) -> np.ndarray:
    """A non-negative map over its maximum, as uint8. Masks, flow, saliency and targets are all stored so.

    >>> quantise(np.array([[0.0, 0.1, 0.4]])).tolist()
    [[0, 64, 255]]
    """
    peak = heat.max(axis=(-2, -1), keepdims=True)
    return (heat * (255 / np.maximum(peak, 1e-30)) + 0.5).astype(np.uint8)
