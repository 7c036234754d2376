"""Streaming a video, a folder of frames or a still, upright and with timestamps."""

import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import av
import imageio.v3 as iio
import numpy as np

from envs.errors import UnusableClip, check_range

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff"})
VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".wmv", ".gif"})
MAX_PIXELS = 80_000_000
_ROUNDING = 1e-3  # Some containers store whole milliseconds.
MAX_GAP = 600
"""Seconds between two frames. A longer gap is a broken timestamp."""


@dataclass(frozen=True)
class Frame:
    time: float
    """Seconds since the first frame."""
    _convert: Callable[[], np.ndarray]

    @cached_property
    def rgb(self) -> np.ndarray:
        """Converted on first use, so that frames which are skipped cost only their decoding."""
        return self._convert()


def _check_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnusableClip(f"{path} claims {width}×{height} pixels; the limit is {MAX_PIXELS:,}. Scale it down.")


def read_image(path: Path) -> np.ndarray:
    from PIL.Image import DecompressionBombError

    try:
        with warnings.catch_warnings(action="ignore"), iio.imopen(path.absolute(), "r", plugin="pillow") as file:
            _check_size(path, *file.properties(index=0).shape[1::-1])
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

    def __init__(self, path: str | Path, fps: float = 30) -> None:
        check_range("fps", fps, 0.001, 10_000)
        self.path, self.fps = Path(path), fps
        if not self.path.exists():
            raise UnusableClip(f"{path} does not exist. Check the path.")
        self.is_still = self.path.suffix.lower() in IMAGE_SUFFIXES and self.path.is_file()
        self._images = [self.path] if self.is_still else images_in(self.path) if self.path.is_dir() else None
        self.duration: float | None = len(self._images or ()) / fps
        """Seconds, as far as the file states it."""
        if self._images is None:
            with self._open() as container:
                stream = container.streams.video[0]
                self.fps = float(stream.average_rate or stream.guessed_rate or fps)
                seconds = float(stream.duration * (stream.time_base or 0)) if stream.duration else None
                self.duration = seconds or (container.duration or 0) / av.time_base or None
        first = next(iter(self), None)
        if first is None:
            raise UnusableClip(f"{path} holds no frames. Give a video, an image or a folder of images.")
        self.shape: tuple[int, ...] = first.rgb.shape

    def _open(self) -> av.container.InputContainer:
        try:
            container = av.open(self.path.absolute(), options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise self._damaged(error.strerror) from error
        streams = container.streams.video
        if not streams or streams[0].codec_context is None or container.format.name == "tty":
            container.close()
            raise self._damaged("it has no video stream")
        _check_size(self.path, streams[0].codec_context.width, streams[0].codec_context.height)
        return container

    def _damaged(self, reason: object) -> UnusableClip:
        return UnusableClip(f"{self.path} is cut, damaged or not a video ({reason}). Copy or export it again.")

    def _image(self, path: Path) -> np.ndarray:
        image = read_image(path)
        if image.shape != getattr(self, "shape", image.shape):
            raise UnusableClip(f"{path} is not the size of the first frame in its folder. Save all frames at one size.")
        return image

    def __iter__(self) -> Iterator[Frame]:
        if self._images is not None:
            yield from (Frame(index / self.fps, partial(self._image, path)) for index, path in enumerate(self._images))
            return
        try:
            with self._open() as container:
                yield from self._decode(container)
        except av.FFmpegError as error:
            raise self._damaged(error.strerror) from error

    def _decode(self, container: av.container.InputContainer) -> Iterator[Frame]:
        stream = container.streams.video[0]
        codec = stream.codec_context
        codec.thread_type = "AUTO"
        size = round(codec.width * (stream.sample_aspect_ratio or 1)), codec.height
        _check_size(self.path, *size)
        scaler, origin, last, reached = av.video.reformatter.VideoReformatter(), None, -1 / self.fps, 0.0

        def upright(frame: av.VideoFrame) -> np.ndarray:
            rgb = scaler.reformat(frame, *size, format="rgb24").to_ndarray()
            return np.ascontiguousarray(np.rot90(rgb, round(frame.rotation / 90)))

        # AVI has no presentation times: with reordered frames, the ones that FFmpeg makes up are out of order.
        stamped = container.format.name != "avi" or not codec.has_b_frames
        for packet in container.demux():
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not stream:
                continue
            if packet.is_corrupt:
                raise self._damaged(f"a frame near {last:.1f} s is incomplete")
            for frame in stream.decode(packet):
                if frame.is_corrupt:
                    raise self._damaged(f"a frame near {last:.1f} s is corrupt")
                time = last
                if stamped and frame.time is not None:
                    origin = frame.time if origin is None else origin
                    time = frame.time - origin
                if time - last > MAX_GAP + 1 / self.fps:
                    raise self._damaged(f"its clock jumps from {last:.0f} s to {time:.0f} s")
                last = time if time > last else last + 1 / self.fps
                yield Frame(last, partial(upright, frame))
        stated = (
            stream.frames / self.fps if container.format.name == "avi" else (container.duration or 0) / av.time_base
        )
        if reached and stated - reached > max(0.25, 2 / self.fps):
            raise self._damaged(f"it ends at {reached:.1f} s of {stated:.1f} s")

    def at_rate(self, rate: float) -> Iterator[tuple[float, Frame]]:
        """The times 0, 1/``rate``, 2/``rate`` and so on, each with the frame that is on the screen then."""
        count, shown = 0, None
        for frame in self:
            while shown is not None and count / rate < frame.time - _ROUNDING:
                yield count / rate, shown
                count += 1
            shown = frame
        while shown is not None and (
            count == 0 or (not self.is_still and count / rate < shown.time + 1 / self.fps - _ROUNDING)
        ):
            yield count / rate, shown
            count += 1
