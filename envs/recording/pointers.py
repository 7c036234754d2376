"""Live sources of where a person attends: an eye tracker on Lab Streaming Layer, or the mouse as a proxy."""

import time
from collections.abc import Callable
from typing import Protocol

import numpy as np

from envs.errors import UserError, import_extra
from envs.trials.trial import EYE_TRACKER, MOUSE_PROXY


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


class LslStream:
    """The stream whose name or type is ``name``, of which two channels are x and y."""

    kind = EYE_TRACKER

    def __init__(self, name: str, channels: tuple[int, int] = (0, 1)) -> None:
        self._lsl = lsl = import_extra("pylsl", "record")
        found = lsl.resolve_byprop("name", name, timeout=2) or lsl.resolve_byprop("type", name, timeout=2)
        if not found:
            raise UserError(
                f"No Lab Streaming Layer stream has the name or type {name!r}. Start the tracker's LSL app."
            )
        if (
            not all(0 <= channel < found[0].channel_count() for channel in channels)
            or found[0].channel_format() == lsl.cf_string
        ):
            raise UserError(
                f"The stream {name} has no numeric channels {channels[0]} and {channels[1]}. Set --lsl-channels."
            )
        self._channels = list(channels)
        self._inlet = lsl.StreamInlet(found[0], processing_flags=lsl.proc_clocksync | lsl.proc_monotonize)
        try:
            self._inlet.open_stream(timeout=5)
            self._inlet.time_correction(timeout=5)  # The first estimate takes a moment, which play should not wait for.
        except RuntimeError as error:
            raise UserError(
                f"The stream {name} does not answer ({error}). Check the tracker and the firewall."
            ) from error

    def pull(self) -> np.ndarray:
        try:
            values, stamps = self._inlet.pull_chunk()
        except RuntimeError:  # The tracker is gone. The play is still worth keeping, and its rows say null.
            return np.zeros((0, 3))
        if not len(stamps):
            return np.zeros((0, 3))
        times = np.array(stamps) + time.perf_counter() - self._lsl.local_clock()
        return np.column_stack([times, np.array(values, float)[:, self._channels]])
