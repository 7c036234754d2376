"""Live sources of where a person attends: an eye tracker on Lab Streaming Layer, or the mouse as a proxy."""

import re
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from envs.common.cli import note
from envs.errors import UserError, import_extra
from envs.plausibility import is_lost
from envs.trackers.screen import Origin
from envs.trials.trial import EYE_TRACKER, MOUSE_PROXY

MIN_CONFIDENCE = 0.6
_AXES = [rf"(^|[\W_]|gaze|pos|pog|screen|eye|left|right){axis}($|[\W_])" for axis in "xy"]
_NO_POSITION = re.compile(r"confidence|valid|diameter|pupil|time|3d|origin")


class Pointer(Protocol):
    kind: str

    def pull(self) -> np.ndarray:
        """The new samples: ``[n, 3]`` of ``time.perf_counter`` seconds, x and y. A lost sample has NaN for x and y."""


class Mouse:
    kind = MOUSE_PROXY

    def __init__(self, position: Callable[[], tuple[float, float] | None]) -> None:
        self._position = position

    def pull(self) -> np.ndarray:
        position = self._position()
        return np.array([[time.perf_counter(), *position]]) if position else np.zeros((0, 3))


def _labels(info: Any) -> list[str]:
    """The names that a stream gives its channels, in lower case; empty where it gives none."""
    labels = [(label or "").casefold() for label in info.get_channel_labels() or ()]
    return (labels + [""] * info.channel_count())[: info.channel_count()]


def choose_channels(labels: list[str], given: tuple[int, int] | None, name: str) -> tuple[int, int]:
    """The channels of x and y: those ``given``, else the first that are labelled so, else the first two.

    >>> choose_channels(["confidence", "gaze_x", "gaze_y", "gaze_point_3d_x"], None, "Gaze")
    (1, 2)
    """
    listed = ", ".join(f"{channel} {label}" for channel, label in enumerate(labels) if label)
    fix = "Set --lsl-channels to those of x and y" + (f": it has {listed}." if listed else ".")
    if given is None and "norm_pos_x" in labels:
        raise UserError(
            f"The stream {name} is Pupil's, whose norm_pos is a place in its scene camera's picture, not on the "
            f"screen. Stream a surface that is the screen. {fix}"
        )
    found = ([at for at, label in enumerate(labels) if re.search(axis, label)] for axis in _AXES)
    across, down = ([at for at in each if not _NO_POSITION.search(labels[at])] for each in found)
    x, y = given or ((across[0], down[0]) if across and down else (0, 1))
    if x == y or not (0 <= x < len(labels) and 0 <= y < len(labels)):
        raise UserError(f"The stream {name} has no two channels {x} and {y}. {fix}")
    if wrong := [labels[at] for at in (x, y) if _NO_POSITION.search(labels[at])]:
        raise UserError(f"The stream {name} has {wrong[0]} where a position should be. {fix}")
    return x, y


class LslStream:
    """The stream whose name or type is ``name``, of which two channels are x and y."""

    kind = EYE_TRACKER

    def __init__(self, name: str, channels: tuple[int, int] | None = None) -> None:
        self._lsl = lsl = import_extra("pylsl", "record")
        found = lsl.resolve_byprop("name", name, timeout=2) or lsl.resolve_byprop("type", name, timeout=2)
        if not found:
            raise UserError(
                f"No Lab Streaming Layer stream has the name or type {name!r}. Start the tracker's LSL app."
            )
        if found[0].channel_format() == lsl.cf_string:
            raise UserError(f"The stream {name} holds text, not positions. Name the tracker's stream of gaze.")
        self._inlet = lsl.StreamInlet(found[0], processing_flags=lsl.proc_clocksync | lsl.proc_monotonize)
        try:
            labels = _labels(self._inlet.info(timeout=5))
            self._inlet.open_stream(timeout=5)
            self._inlet.time_correction(timeout=5)  # The first estimate takes a moment, which play should not wait for.
        except RuntimeError as error:
            raise UserError(
                f"The stream {name} does not answer ({error}). Check the tracker and the firewall."
            ) from error
        self._channels = list(choose_channels(labels, channels, name))
        self._confidence = labels.index("confidence") if "confidence" in labels else None
        x, y = (labels[channel] for channel in self._channels)
        self.origin: Origin = "bottom-left" if y == "norm_pos_y" else "top-left"
        if x:
            note(f"Taking gaze from the channels {x} and {y} of {name}.")

    def pull(self) -> np.ndarray:
        try:
            values, stamps = self._inlet.pull_chunk()
        except RuntimeError:  # The tracker is gone. The play is still worth keeping, and its rows say null.
            return np.zeros((0, 3))
        if not len(stamps):
            return np.zeros((0, 3))
        times = np.array(stamps) + time.perf_counter() - self._lsl.local_clock()
        values = np.array(values, float)
        points = values[:, self._channels]
        points[is_lost(points)] = np.nan
        if self._confidence is not None:
            points[values[:, self._confidence] < MIN_CONFIDENCE] = np.nan
        return np.column_stack([times, points])
