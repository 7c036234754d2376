"""Drawing gaze over a frame. No colour is laid on the picture, since any colour hides something in some game."""

import cv2
import numpy as np

GAME_ZOOM = 3
_DIMMED, _CLEAR_FROM = 0.6, 0.3
"""The brightness left where nobody looks, and the share of a map's peak from which the picture is untouched."""
_GRID = 144
_WHITE, _BLACK, _CYAN = (255, 255, 255), (0, 0, 0), (0, 255, 255)
_OUTLINES = ((0.2, _WHITE), (0.7, _CYAN))
_FINE = 4  # Bits of a coordinate that lie below the pixel.


def overlay(
    rgb: np.ndarray,
    heat: np.ndarray | None = None,
    zoom: int = 1,
    *,
    gaze: np.ndarray | tuple[float, float] | None = None,
    action: object = None,
    score: float | None = None,
    text: str = "",
) -> np.ndarray:
    """A new picture: the frame dimmed where the map is low, with outlines at 20% (white) and 70% (cyan) of its peak.

    ``heat`` has any size and scale, and covers the frame. ``gaze`` is one x, y point or ``[n, 2]`` of them, in the
    frame's pixels; each gets a ring. ``action``, ``score`` and ``text`` are written in the bottom left corner.
    ``zoom`` enlarges the frame without blur.

    >>> overlay(np.zeros((210, 160, 3), np.uint8), np.eye(84), 3, gaze=(80, 100), action="FIRE", score=20).shape
    (630, 480, 3)
    """
    rgb = np.asarray(rgb)
    if rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
        raise ValueError(f"Expected a uint8 [rows, columns, 3] frame; got {rgb.dtype} {rgb.shape}.")
    if zoom > 1:
        rgb = cv2.resize(rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST)
    picture = rgb.copy() if heat is None else _spotlit(rgb, _plane(heat))
    for point in np.reshape(() if gaze is None else gaze, (-1, 2)) * zoom:
        if (np.abs(point) < 1e5).all():
            _ring(picture, point)
    parts = (text, "" if score is None else f"score {score:,.0f}", "" if action is None else _action_text(action))
    if caption := "   ".join(filter(None, parts)):
        _caption(picture, caption)
    return picture


def peak(heat: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The x, y of a map's highest point, in the pixels of a frame of ``shape``; NaN for a flat map.

    It is placed within its cell by a parabola through the neighbours, so it moves smoothly.

    >>> peak(np.array([[0, 1, 1, 0.0]]), (10, 40)).tolist()
    [20.0, 5.0]
    """
    heat = _plane(heat)
    if heat.min() == heat.max():
        return np.full(2, np.nan)
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    place = []
    for line, at, length in ((heat[row], column, shape[1]), (heat[:, column], row, shape[0])):
        before, top, after = line[at - 1 : at + 2] if 0 < at < len(line) - 1 else (0, 1, 0)
        place.append((at + 0.5 + (after - before) / (2 * (2 * top - before - after))) * length / len(line))
    return np.array(place, np.float64)


def _plane(heat: np.ndarray) -> np.ndarray:
    heat = np.asarray(heat, np.float32)
    if heat.ndim < 2 or heat.size != heat.shape[-2] * heat.shape[-1]:
        raise ValueError(f"Expected one [rows, columns] map; got shape {heat.shape}.")
    return heat.reshape(heat.shape[-2:])


def _spotlit(rgb: np.ndarray, heat: np.ndarray) -> np.ndarray:
    if not heat.max() > heat.min():
        return rgb.copy()
    size = rgb.shape[1::-1]
    share = cv2.resize(heat / heat.max(), (_GRID, _GRID), interpolation=cv2.INTER_CUBIC)
    light = (255 * (_DIMMED + (1 - _DIMMED) * np.clip(share / _CLEAR_FROM, 0, 1)) + 0.5).astype(np.uint8)
    picture = cv2.cvtColor(cv2.resize(light, size), cv2.COLOR_GRAY2RGB)
    cv2.multiply(rgb, picture, dst=picture, scale=1 / 255)
    for level, colour in _OUTLINES:
        found = cv2.findContours((share > level).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        lines = [_fixed((_rounded(line[:, 0]) + 0.5) * size / _GRID) for line in found]
        for ink, width in _strokes(picture, colour):
            cv2.polylines(picture, lines, True, ink, width, cv2.LINE_AA, _FINE)
    return picture


def _rounded(line: np.ndarray) -> np.ndarray:
    """A closed line of cells without its steps."""
    return np.mean([np.roll(line, shift, axis=0) for shift in range(-2, 3)], axis=0)[::2]


def _fixed(points: np.ndarray) -> np.ndarray:
    return np.round((points - 0.5) * 2**_FINE).astype(np.int32)


def _strokes(picture: np.ndarray, colour: tuple[int, int, int]) -> list[tuple[tuple[int, int, int], int]]:
    """A light line on a wider dark one, which shows on any background."""
    width = max(1, round(len(picture) / 500 + 0.7))
    return [(_BLACK, width + 2), (colour, width)]


def _ring(picture: np.ndarray, point: np.ndarray) -> None:
    radius = max(5, len(picture) // 60) << _FINE
    for ink, width in _strokes(picture, (255, 255, 0)):
        cv2.circle(picture, _fixed(point).tolist(), radius, ink, width, cv2.LINE_AA, _FINE)


def _action_text(action: object) -> str:
    if isinstance(action, str):
        return action
    return "action " + " ".join(f"{v:+.2f}" if isinstance(v, float) else str(v) for v in np.ravel(action).tolist())  # type: ignore[call-overload]


def _caption(picture: np.ndarray, text: str) -> None:
    rows, columns = picture.shape[:2]
    font = cv2.FONT_HERSHEY_SIMPLEX
    scale = min(max(0.35, rows / 1300), (columns - 8) / cv2.getTextSize(text, font, 1, 1)[0][0])
    (width, height), below = cv2.getTextSize(text, font, scale, 1)
    picture[max(0, rows - height - below - 4) :, : width + 8] //= 4
    cv2.putText(picture, text, (4, rows - below - 2), font, scale, _WHITE, 1, cv2.LINE_AA)
