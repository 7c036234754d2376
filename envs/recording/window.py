"""The window that a person plays in."""

import os
from typing import Any

import numpy as np

from envs.atari.games import action_for
from envs.errors import UserError, import_extra

_HEADLESS_DRIVERS = ("offscreen", "dummy")


class Window:
    """Shows frames at ``zoom`` times their size, with pixels twice as wide as high, as on a television."""

    def __init__(self, title: str, shape: tuple[int, ...], zoom: int, fullscreen: bool) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ.setdefault("SDL_WINDOWS_DPI_AWARENESS", "permonitorv2")  # So that pixels are the tracker's pixels.
        self._pygame: Any = import_extra("pygame", "record")
        display = self._pygame.display
        try:
            display.init()
            if display.get_driver() in _HEADLESS_DRIVERS and "SDL_VIDEODRIVER" not in os.environ:
                raise self._pygame.error("there is no display")
            self.desktop: tuple[int, int] = display.get_desktop_sizes()[0]
            fits = max(1, min(self.desktop[0] // (2 * shape[1]), self.desktop[1] // shape[0]))
            zoom = fits if fullscreen else min(zoom, fits)
            size = 2 * shape[1] * zoom, shape[0] * zoom
            self._surface = display.set_mode(self.desktop if fullscreen else size, self._pygame.FULLSCREEN * fullscreen)
        except self._pygame.error as error:
            raise UserError(f"Cannot open a window ({error}). Record on a machine with a screen.") from error
        display.set_caption(title)
        self._picture = self._pygame.Rect((0, 0), size)
        self._picture.center = self._surface.get_rect().center
        self._tapped: set[int] = set()
        self.closed = self.paused = False

    def area(self) -> tuple[float, float, float, float]:
        """Where the picture is on the desktop now."""
        left, top = self._pygame.display.get_window_position()
        return left + self._picture.x, top + self._picture.y, *self._picture.size

    def mouse(self) -> tuple[float, float] | None:
        """The pointer's place on the desktop, while it is over the window."""
        if not self._pygame.mouse.get_focused():
            return None
        (left, top), (x, y) = self._pygame.display.get_window_position(), self._pygame.mouse.get_pos()
        return left + x, top + y

    def show(self, frame: np.ndarray) -> None:
        picture = self._pygame.image.frombuffer(frame.tobytes(), frame.shape[1::-1], "RGB")
        self._surface.blit(self._pygame.transform.scale(picture, self._picture.size), self._picture)
        self._pygame.display.flip()

    def poll(self) -> None:
        pygame = self._pygame
        for event in pygame.event.get():
            key = event.key if event.type == pygame.KEYDOWN else None
            self.closed |= event.type == pygame.QUIT or key == pygame.K_ESCAPE
            self.paused ^= key == pygame.K_p
            if event.type == pygame.WINDOWEXPOSED:
                pygame.display.flip()
            if key is not None and not self.paused:
                self._tapped.add(key)

    def take_action(self) -> int | None:
        """What the keys ask for, counting a tap that has already ended. None if no key of the game is down."""
        pygame, held, tapped = self._pygame, self._pygame.key.get_pressed(), self._tapped
        self._tapped = set()
        up, down, left, right, fire, wait = (
            any(held[key] or key in tapped for key in keys)
            for keys in (
                *((pygame.K_UP, pygame.K_w), (pygame.K_DOWN, pygame.K_s)),
                *((pygame.K_LEFT, pygame.K_a), (pygame.K_RIGHT, pygame.K_d)),
                *((pygame.K_SPACE,), (pygame.K_TAB,)),
            )
        )
        if not any((up, down, left, right, fire, wait)):
            return None
        return action_for(4 + 3 * (down - up) + right - left, int(fire))

    def close(self) -> None:
        self._pygame.display.quit()
