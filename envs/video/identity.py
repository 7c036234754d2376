"""Knowing a clip again: exactly by its bytes, and by its looks after it has been renamed, scaled or encoded anew."""

import base64
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from envs.common.files import digest, file_digest, remembered
from envs.errors import UnusableClip
from envs.video.reader import images_in

_LARGE = 50 << 20
_SIDE = 8
_TOLERANCE = 0.03
"""Two looks are the same if they differ by this share of their contrast. Encoding anew moves them by about 0.01."""


def content_id(path: Path) -> str:
    """A digest of a file, or of a folder's frames."""
    if path.is_dir():
        return digest([file_digest(image) for image in images_in(path)])
    try:
        if (stat := path.stat()).st_size < _LARGE:
            return file_digest(path)
        untouched = str(path.resolve()), stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns
        return remembered("digests", untouched, lambda: {"digest": file_digest(path)})["digest"]
    except (FileNotFoundError, PermissionError) as error:
        raise UnusableClip(f"{path} cannot be read ({error.strerror}). Check the file.") from error


def thumbnail(rgb: np.ndarray) -> np.ndarray:
    return cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)


def looks(thumbnails: Sequence[np.ndarray]) -> str:
    """A clip in 256 letters: the mean of its evenly spaced thumbnails in each third of its length."""
    count = len(thumbnails)
    thirds = [thumbnails[k * count // 3 : max(k * count // 3 + 1, (k + 1) * count // 3)] for k in range(3)]
    return base64.b64encode(np.round([np.mean(third, axis=0) for third in thirds]).astype(np.uint8).data).decode()


def first_alike(wanted: Iterable[str], known: Iterable[str]) -> np.ndarray:
    """For each of the ``looks`` in ``wanted``, the index of the first in ``known`` that it is a copy of, or -1."""
    ours, theirs = (
        np.frombuffer(b"".join(map(base64.b64decode, texts)), np.uint8).reshape(-1, 3 * _SIDE**2).astype(np.float64)
        for texts in (wanted, known)
    )
    # Encoders shift the overall level a little. The shift counts for less, but two plain colours stay apart.
    ours, theirs = (each - 0.75 * each.mean(axis=1, keepdims=True) for each in (ours, theirs))
    found, lengths = np.full(len(ours), -1), np.square(theirs).sum(axis=1)
    for start in range(0, len(ours) if len(theirs) else 0, 512):
        part = ours[start : start + 512]
        errors = (np.square(part).sum(axis=1)[:, None] + lengths - 2 * part @ theirs.T) / part.shape[1]
        alike = errors <= _TOLERANCE**2 * part.var(axis=1)[:, None]
        found[start : start + 512] = np.where(alike.any(axis=1), alike.argmax(axis=1), -1)
    return found
