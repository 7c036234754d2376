"""The one video writer: MP4 or GIF, streamed, so memory stays flat however long the video is."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from envs.common.files import check_output, output
from envs.errors import UserError

_TICK = Fraction(1, 90_000)
_GIF_INTERVAL = 0.03  # Browsers slow down a GIF whose frames come faster.
_BT601 = 6


def check_video_path(path: Path, *inputs: Path) -> None:
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise UserError(f"Cannot write {path}: the name of a video must end in .mp4 or .gif.")
    check_output(path, *inputs)


class _Encoder:
    def __init__(self, container: Any, fps: float, gif: bool) -> None:
        self._container, self._fps, self._gif = container, fps, gif
        self.stream: Any = None
        self._count, self._last = 0, -math.inf

    def _start(self, height: int, width: int) -> None:
        codec, options = ("gif", {}) if self._gif else ("libx264", {"crf": "22", "preset": "ultrafast"})
        self.stream = self._container.add_stream(codec, Fraction(self._fps).limit_denominator(1001), options)
        settings = self.stream.codec_context
        settings.width, settings.height, settings.pix_fmt = width, height, "pal8" if self._gif else "yuv420p"
        settings.time_base, settings.thread_type = _TICK, "AUTO"
        settings.colorspace = _BT601  # What the conversion uses; unmarked, players guess.

    def write(self, rgb: np.ndarray, time: float | None = None) -> None:
        time = self._count / self._fps if time is None else time
        self._count += 1
        if time - self._last < (_GIF_INTERVAL if self._gif else 2 * _TICK):
            return
        self._last = time
        if self._gif:
            frame = _paletted(rgb)
        else:
            if rgb.shape[0] % 2 or rgb.shape[1] % 2:  # H.264 as players know it needs even sides.
                rgb = cv2.copyMakeBorder(rgb, 0, rgb.shape[0] % 2, 0, rgb.shape[1] % 2, cv2.BORDER_REPLICATE)
            frame = av.VideoFrame.from_numpy_buffer(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420), "yuv420p")
        if self.stream is None:
            self._start(frame.height, frame.width)
        frame.pts, frame.time_base = round(time / _TICK), _TICK
        self.encode(frame)

    def encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self.stream.encode(frame):
            packet.duration = round(1 / self._fps / packet.time_base)  # Without it the last frame has no length.
            self._container.mux(packet)


def _paletted(rgb: np.ndarray) -> av.VideoFrame:
    from PIL import Image

    image = Image.fromarray(rgb).quantize(256, Image.Quantize.FASTOCTREE)
    palette = np.full((256, 4), 255, np.uint8)
    colours = np.reshape(image.getpalette() or [], (-1, 3))
    palette[: len(colours), 1:] = colours
    return av.VideoFrame.from_ndarray((np.asarray(image), palette), "pal8")  # type: ignore[arg-type]


@contextmanager
def video_writer(path: str | Path, fps: float) -> Iterator[Callable[..., None]]:
    """Yield ``write(rgb, time=None)``. The file appears only when it is whole."""
    check_video_path(path := Path(path))
    gif = path.suffix.lower() == ".gif"
    with output(path) as scratch:
        container = av.open(scratch.absolute(), "w", "gif" if gif else "mp4")
        encoder = _Encoder(container, fps, gif)
        try:
            yield encoder.write
            if encoder.stream is None:
                raise UserError(f"There are no frames to write to {path}. Check the input.")
            encoder.encode(None)
            container.close()
        except av.FFmpegError as error:
            if isinstance(error, OSError):  # Such as a full disk. PyAV's own class cannot be given the user's path.
                raise OSError(error.errno, error.strerror, str(path)) from error
            raise UserError(f"Cannot encode {path} ({error.strerror}). Check the size of the frames.") from error
        finally:
            with suppress(av.FFmpegError):  # After a failure closing fails too, and would hide the cause.
                container.close()
