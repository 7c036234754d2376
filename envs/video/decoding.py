"""A container's frames with the times, orientation and colours that FFmpeg would show."""

import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache, partial
from typing import Any

import av
import av.filter
import cv2
import numpy as np

from envs.common.cli import note
from envs.errors import UnusableClip

MAX_PIXELS = 80_000_000
MAX_GAP = 600
"""Seconds between two frames. A longer gap is a broken timestamp."""
_JOIN = 10
"""In a transport stream, FFmpeg takes a jump of more seconds than this for a join, and closes it."""
_HDR_CURVES = (16, 18)  # PQ and HLG, by their numbers in ITU-T H.273.
_ONE_GRAPH_USER = threading.Lock()


@dataclass(frozen=True)
class Frame:
    time: float
    """Seconds since the first frame."""
    _convert: Callable[[], np.ndarray]

    @cached_property
    def rgb(self) -> np.ndarray:
        """Converted on first use, so that frames which are skipped cost only their decoding."""
        return self._convert()


def check_size(name: object, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnusableClip(f"{name} claims {width}×{height} pixels; the limit is {MAX_PIXELS:,}. Scale it down.")


def damaged(name: object, reason: object) -> UnusableClip:
    return UnusableClip(f"{name} is cut, damaged or not a video ({reason}). Copy or export it again.")


class Video:
    """The main picture of an open container. ``fps`` stands in if it states no rate."""

    def __init__(self, container: av.container.InputContainer, name: object, fps: float, live: bool = False) -> None:
        self.container, self.name, self._live = container, name, live
        moving = [
            stream
            for stream in container.streams.video
            if stream.codec_context is not None and not stream.disposition & av.stream.Disposition.attached_pic
        ]
        if not moving or container.format.name == "tty":
            raise damaged(name, "it has no video stream")
        self.stream = max(moving, key=lambda stream: stream.codec_context.width * stream.codec_context.height)
        check_size(name, self.stream.codec_context.width, self.stream.codec_context.height)
        # An AVI's header may count empty ticks as frames, and the guess may count fields or a variable rate's ticks.
        self.fps = float(min(filter(None, (self.stream.average_rate, self.stream.guessed_rate)), default=fps))
        self.may_be_joined = live or bool(container.format.flags & av.format.Flags.ts_discont.value)
        """Transport streams are cut anywhere and joined end to end, so their clocks restart and a frame may be lost."""

    def duration(self) -> float | None:
        """Seconds. For a transport stream, whose header knows only its last part, this reads the whole file."""
        if self.may_be_joined:
            return sum(1 for packet in self.container.demux(self.stream) if packet.size) / self.fps
        seconds = float((self.stream.duration or 0) * (self.stream.time_base or 0))
        return seconds or (self.container.duration or 0) / av.time_base or None

    @property
    def can_seek(self) -> bool:
        return self.container.format.name.startswith(("mov", "matroska"))

    def frames(self, since: float = 0) -> Iterator[Frame]:
        """Every frame or, if the container ``can_seek``, all from a key frame before ``since`` seconds."""
        pictures = self._pictures()
        if (first := next(pictures, None)) is None:
            return
        step, tick, convert = 1 / self.fps, float(self.stream.time_base or 0), self._converter(first)
        origin, last = (first.best_effort_timestamp or 0) * tick, -step
        if since > 0 and self.can_seek:
            self.container.seek(round((origin + since) / tick), stream=self.stream)
            pictures = self._pictures()
        else:
            pictures = itertools.chain([first], pictures)
        for frame in pictures:
            time = last + step
            if (stamp := frame.best_effort_timestamp) is not None:
                if self.may_be_joined and not -0.1 < stamp * tick - origin - time < _JOIN:
                    origin = stamp * tick - time
                if (clock := stamp * tick - origin) - max(time, since) > MAX_GAP:
                    raise damaged(self.name, f"its clock jumps from {last:.0f} s to {clock:.0f} s")
                time = clock if clock > last else time
            yield Frame(last := time, partial(convert, frame))

    def _packets(self) -> Iterator[av.Packet]:
        self.container.flags &= ~av.container.Flags.gen_pts.value  # Its guesses for an AVI are out of order.
        try:
            yield from self.container.demux()
        except av.FFmpegError as error:
            if not self._live:
                raise
            note(f"{self.name} has stopped ({error.strerror}).")

    def _pictures(self) -> Iterator[av.VideoFrame]:
        container, stream = self.container, self.stream
        reached, shown, lost = 0.0, 0, 0
        if not stream.codec_context.is_open:
            stream.codec_context.thread_type = "SLICE" if self._live else "AUTO"  # Whole frames in threads come late.
        for packet in self._packets():
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not stream:
                continue
            try:
                decoded = stream.decode(packet)
            except av.InvalidDataError:
                if not self.may_be_joined:
                    raise
                decoded, lost = [], lost + (shown > 0)
            lost, shown = lost + sum(frame.is_corrupt for frame in decoded), shown + len(decoded)
            if (lost or packet.is_corrupt) and not self.may_be_joined:
                raise damaged(self.name, f"a frame near {reached:.1f} s is incomplete")
            yield from decoded
        if lost:
            note(f"{self.name} has {lost:,} damaged frame(s), which were patched or passed over, as a player would.")
        stated = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # For a cut one, FFmpeg shortens the duration but not the count.
            stated = float(stream.frames * (stream.time_base or 0))
        if reached and stated - reached > max(0.25, 2 / self.fps) and not self.may_be_joined:
            raise damaged(self.name, f"it ends at {reached:.1f} s of {stated:.1f} s")

    def _converter(self, first: av.VideoFrame) -> Callable[[av.VideoFrame], np.ndarray]:
        """Later frames are given the first one's size and orientation."""
        width, height = round(first.width * (self.stream.sample_aspect_ratio or 1)), first.height
        check_size(self.name, width, height)
        scaler, matrix = av.video.reformatter.VideoReformatter(), first.side_data.get("DISPLAYMATRIX")
        turn = None if matrix is None else np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].copy()  # type: ignore[call-overload]

        def convert(frame: av.VideoFrame) -> np.ndarray:
            if frame.color_trc in _HDR_CURVES:
                frame = _standard_range(frame)
            rgb = scaler.reformat(frame, width, height, format="rgb24", threads=1).to_ndarray()
            return np.ascontiguousarray(rgb if turn is None else _upright(rgb, turn))

        return convert


def _upright(rgb: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """Apply a display matrix, which takes a stored x, y to ``(x, y) @ turn``: any quarter turn, mirrored or not."""
    if abs(turn[0, 1]) > abs(turn[0, 0]):
        rgb, turn = cv2.transpose(rgb), turn[::-1]
    for axis in (0, 1):
        rgb = cv2.flip(rgb, 1 - axis) if turn[axis, axis] < 0 else rgb
    return rgb


@lru_cache(maxsize=4)
def _colour_graph(width: int, height: int, layout: str, *tags: int) -> Any:
    """FFmpeg takes seconds to work out the table behind each, so they are kept."""
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(width=width, height=height, format=av.VideoFormat(layout), time_base=Fraction(1, 1000)),
        graph.add("scale", "out_transfer=bt709:out_primaries=bt709"),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    return graph


def _standard_range(frame: av.VideoFrame) -> av.VideoFrame:
    """High dynamic range, as an ordinary screen shows it."""
    with _ONE_GRAPH_USER:
        graph = _colour_graph(frame.width, frame.height, frame.format.name, frame.color_trc, frame.color_primaries)
        graph.push(frame)
        return graph.pull()
