"""Streaming a video, a folder of frames or a still, upright and with timestamps."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

import av
import numpy as np

from envs.errors import UnusableClip, check_range
from envs.video.decoding import Frame, Video, check_size, damaged

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff"})
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".asf"}
    | {".gif", ".flv", ".3gp", ".mxf", ".ogv", ".vob", ".y4m", ".mjpeg", ".h264", ".264", ".h265", ".265", ".hevc"}
)
FPS = 30
"""The rate of a folder of frames, unless it is given."""
_ROUNDING = 1e-3  # Some containers store whole milliseconds.


def read_image(path: Path) -> np.ndarray:
    import imageio.v3 as iio
    from PIL.Image import DecompressionBombError

    try:
        with warnings.catch_warnings(action="ignore"), iio.imopen(path.absolute(), "r", plugin="pillow") as file:
            check_size(path, *file.properties(index=0).shape[1::-1])
            if file.properties(index=0).dtype == np.uint16:
                return np.repeat((file.read(index=0, rotate=True) >> 8).astype(np.uint8)[..., None], 3, axis=2)
            return np.ascontiguousarray(file.read(index=0, mode="RGB", rotate=True))
    except (OSError, SyntaxError, DecompressionBombError) as error:
        raise UnusableClip(
            f"{path} is cut, too large or not an image ({error.__cause__ or error}). Copy it again."
        ) from error


def natural_order(path: Path) -> list[str]:
    """A sort key that puts frame_2 before frame_10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name.lower())]


def images_in(folder: Path) -> list[Path]:
    found = (path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != ".")
    return sorted(found, key=natural_order)


class Clip:
    """Moving or still pictures. ``fps`` is the rate of a folder of frames; a video brings its own timestamps."""

    def __init__(self, path: str | Path, fps: float = FPS) -> None:
        check_range("fps", fps, 0.001, 10_000)
        self.path, self.fps = Path(path), fps
        if not self.path.exists():
            raise UnusableClip(f"{path} does not exist. Check the path.")
        self.is_still = self.path.suffix.lower() in IMAGE_SUFFIXES and self.path.is_file()
        self._images = [self.path] if self.is_still else images_in(self.path) if self.path.is_dir() else None
        if self._images is None:
            with self._open() as video:
                self.fps, first = video.fps, next(video.frames(), None)
        else:
            first = next(iter(self), None)
        if first is None:
            raise UnusableClip(f"{path} holds no frames. Give a video, an image or a folder of images.")
        self.shape: tuple[int, ...] = first.rgb.shape

    @cached_property
    def duration(self) -> float | None:
        """Seconds, as far as the file states it."""
        if self._images is not None:
            return len(self._images) / self.fps
        with self._open() as video:
            return video.duration()

    @property
    def first_number(self) -> int | None:
        """In a folder of frames, the number that ends the first one's name."""
        numbers = re.findall(r"\d{1,15}", self._images[0].stem) if self._images else []
        return int(numbers[-1]) if numbers else None

    def edges(self) -> np.ndarray:
        """When each frame appears, and then when the last one ends. It reads the whole clip."""
        times = [frame.time for frame in self]
        return np.array([*times, times[-1] + 1 / self.fps])

    @contextmanager
    def _open(self) -> Iterator[Video]:
        try:
            with av.open(self.path.absolute(), options={"protocol_whitelist": "file"}) as container:
                yield Video(container, self.path, self.fps)
        except av.FFmpegError as error:
            raise damaged(self.path, error.strerror) from error

    def _image(self, path: Path) -> np.ndarray:
        image = read_image(path)
        if image.shape != getattr(self, "shape", image.shape):
            raise UnusableClip(f"{path} is not the size of the first frame in its folder. Save all frames at one size.")
        return image

    def __iter__(self) -> Iterator[Frame]:
        if self._images is not None:
            yield from (Frame(index / self.fps, partial(self._image, path)) for index, path in enumerate(self._images))
        else:
            with self._open() as video:
                yield from video.frames()

    def at_rate(self, rate: float, frames: Iterable[Frame] | None = None) -> Iterator[tuple[float, Frame]]:
        """The times 0, 1/``rate``, 2/``rate`` and so on, each with the frame that is on the screen then.

        ``frames`` is a pass through this clip that is shared with other work, so that it is decoded once.
        """
        count, shown = 0, None
        for frame in self if frames is None else frames:
            while shown is not None and count / rate < frame.time - _ROUNDING:
                yield count / rate, shown
                count += 1
            shown = frame
        if shown is None:
            return
        end = 0 if self.is_still else shown.time + 1 / self.fps
        if count / rate < end and shown.time < (self.duration or 0):  # At a variable rate, the mean is no guide.
            end = min(end, self.duration or end)
        while count == 0 or count / rate < end - _ROUNDING:
            yield count / rate, shown
            count += 1

    def at_times(self, times: Iterable[float]) -> Iterator[Frame]:
        """The frame that is on the screen at each of some rising times. It seeks, where that is exact."""
        seeks = False
        if self._images is None:
            with self._open() as video:
                seeks = video.can_seek
        if not seeks:
            yield from _shown_at(iter(self), times)
            return
        for time in times:
            with self._open() as video:
                yield from _shown_at(video.frames(since=time - 1), [time])


def _shown_at(frames: Iterator[Frame], times: Iterable[float]) -> Iterator[Frame]:
    shown, coming = next(frames), next(frames, None)
    for time in times:
        while coming is not None and coming.time - _ROUNDING <= time:
            shown, coming = coming, next(frames, None)
        yield shown
