"""Frames as they come from a camera, a network stream or a pipe."""

import itertools
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import av
import cv2

from envs.errors import UserError
from envs.video.decoding import Frame, Video
from envs.video.reader import FPS

PIPE = "-"
TIMEOUT = 10
"""Seconds of silence after which a stream is taken to have stopped."""
MAX_LAG = 1.0
"""Seconds by which the work may fall behind a camera or a stream before frames are dropped."""
_CAMERA = re.compile(r"(?:camera:|/dev/video)(\d{1,3})")
_ADDRESS = re.compile(r"(rtsps?|rtmps?|https?|udp|tcp|srt)://.+", re.IGNORECASE)
_PROTOCOLS = "rtsp,rtsps,rtp,rtmp,rtmps,http,https,tls,udp,tcp,srt,crypto"  # Not file, which a playlist might ask for.


def is_live(source: str | Path) -> bool:
    """Whether ``source`` is ``camera:N``, a stream's address, or ``-`` for standard input."""
    return isinstance(source, str) and bool(source == PIPE or _CAMERA.fullmatch(source) or _ADDRESS.fullmatch(source))


@contextmanager
def open_live(source: str) -> Iterator[tuple[float, Iterator[Frame]]]:
    """Yield the frame rate and the frames. They end when the source does."""
    if camera := _CAMERA.fullmatch(source):
        capture = cv2.VideoCapture(int(camera[1]))
        try:
            if not capture.isOpened():
                raise UserError(f"Cannot open {source}. Check that it is plugged in, allowed, and not in use.")
            capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)
            yield max(capture.get(cv2.CAP_PROP_FPS), 0) or FPS, _captured(capture)
        finally:
            capture.release()
        return
    name = "Standard input" if source == PIPE else re.sub(r"//[^/]*@", "//", source)  # Without its password.
    try:
        if source == PIPE:
            container = av.open(f"pipe:{sys.stdin.fileno()}", options={"protocol_whitelist": "pipe"})
        else:
            container = av.open(source, options={"protocol_whitelist": _PROTOCOLS}, timeout=TIMEOUT)
    except av.FFmpegError as error:
        raise UserError(f"{name} gives no video ({error.strerror}). Check the address and the sender.") from None
    with container:
        video = Video(container, name, FPS, live=True)
        yield video.fps, video.frames() if source == PIPE else keeping_up(video.frames())


def _captured(capture: cv2.VideoCapture) -> Iterator[Frame]:
    origin = None
    for _, bgr in itertools.takewhile(lambda read: read[0], (capture.read() for _ in itertools.count())):
        now = time.monotonic()
        origin = now if origin is None else origin
        yield Frame(now - origin, partial(cv2.cvtColor, bgr, cv2.COLOR_BGR2RGB))


def keeping_up(frames: Iterator[Frame]) -> Iterator[Frame]:
    """The frames, less those that a slow reader must drop to stay within ``MAX_LAG`` of the sender."""
    lag = last = 0.0
    for frame in frames:
        lag, last = max(0, lag - (frame.time - last)), frame.time
        if lag <= MAX_LAG:
            handed_over = time.monotonic()
            yield frame
            lag += time.monotonic() - handed_over
