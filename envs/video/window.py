"""Watching pictures live, at their own pace."""

import os
import time as clock
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from envs.errors import UserError, import_extra

_HEADLESS_DRIVERS = ("offscreen", "dummy")


def open_display(fix: str) -> Any:
    """The pygame module, with its display ready. Without a screen, the error ends with ``fix``."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_WINDOWS_DPI_AWARENESS", "permonitorv2")  # So that pixels are an eye tracker's pixels.
    pygame: Any = import_extra("pygame", "record")
    try:
        pygame.display.init()
        if pygame.display.get_driver() in _HEADLESS_DRIVERS and "SDL_VIDEODRIVER" not in os.environ:
            pygame.display.quit()
            raise pygame.error("there is no display")
    except pygame.error as error:
        raise UserError(f"Cannot open a window ({error}). {fix}") from error
    return pygame


class _Viewer:
    def __init__(self, pygame: Any, fps: float) -> None:
        self._pygame, self._fps = pygame, fps
        self._count, self._origin = 0, -float("inf")
        self._open, self._paused = True, False

    def show(self, rgb: np.ndarray, time: float | None = None) -> bool:
        if not self._open:
            return False
        pygame, display = self._pygame, self._pygame.display
        time = self._count / self._fps if time is None else time
        self._count += 1
        picture = pygame.image.frombuffer(rgb.tobytes(), rgb.shape[1::-1], "RGB")
        if self._count == 1:
            desktop = pygame.Rect((0, 0), display.get_desktop_sizes()[0]).scale_by(0.9)
            display.set_mode(min(picture.get_size(), picture.get_rect().fit(desktop).size), pygame.RESIZABLE)
        # A picture that comes late moves the clock, so that those after it are not rushed.
        self._origin = max(self._origin, clock.monotonic() - time)
        self._poll()
        while self._open and (self._paused or clock.monotonic() < self._origin + time):
            clock.sleep(0.002)
            self._poll()
        if self._open:
            surface = display.get_surface()
            place = picture.get_rect().fit(surface.get_rect())
            surface.fill(0)
            surface.blit(pygame.transform.smoothscale(picture, place.size), place)
            display.flip()
        return self._open

    def _poll(self) -> None:
        pygame = self._pygame
        for event in pygame.event.get():
            key = event.key if event.type == pygame.KEYDOWN else None
            self._open &= event.type != pygame.QUIT and key not in (pygame.K_ESCAPE, pygame.K_q)
            self._paused ^= key in (pygame.K_SPACE, pygame.K_p)
        if not self._open:
            pygame.display.quit()


@contextmanager
def live_window(title: str, fps: float) -> Iterator[Callable[..., bool]]:
    """Yield ``show(rgb, time=None)``, which waits until that time and says whether the window is still open.

    Space pauses. After Escape or the close button, ``show`` returns False at once.
    """
    pygame = open_display("Use --video instead of --watch on a machine without a screen.")
    pygame.display.set_caption(title)
    viewer = _Viewer(pygame, fps)
    try:
        yield viewer.show
    finally:
        pygame.display.quit()
