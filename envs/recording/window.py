"""The window that a person plays in."""

from typing import Any

import numpy as np

from envs.errors import UserError
from envs.video.window import open_display

_FIX = "Record on a machine with a screen."
_USUAL_ROWS = 640


class Window:
    """Shows frames at ``zoom`` times their size, with pixels ``aspect`` times as wide as high."""

    def __init__(self, title: str, shape: tuple[int, ...], aspect: int, zoom: int | None, fullscreen: bool) -> None:
        self._pygame: Any = open_display(_FIX)
        display = self._pygame.display
        try:
            self.desktop: tuple[int, int] = display.get_desktop_sizes()[0]
            fits = min(self.desktop[0] / (aspect * shape[1]), self.desktop[1] / shape[0])
            fits = int(fits) or fits  # Whole pixels, unless the frame is larger than the screen.
            scale = fits if fullscreen else min(zoom or max(1, _USUAL_ROWS // shape[0]), fits)
            size = int(aspect * shape[1] * scale), int(shape[0] * scale)
            self._surface = display.set_mode(self.desktop if fullscreen else size, self._pygame.FULLSCREEN * fullscreen)
        except self._pygame.error as error:
            raise UserError(f"Cannot open a window ({error}). {_FIX}") from error
        display.set_caption(title)
        self._picture = self._pygame.Rect((0, 0), size)
        self._picture.center = self._surface.get_rect().center
        self._held: set[int] = set()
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
            if key is not None:
                self._held.add(key)
                self._tapped |= set() if self.paused else {key}
            elif event.type == pygame.KEYUP:
                self._held.discard(event.key)

    def take_keys(self) -> set[str]:
        """The names of the keys that are down, or have been since this was last asked."""
        keys, self._tapped = self._held | self._tapped, set()
        return set(map(self._pygame.key.name, keys))

    def close(self) -> None:
        self._pygame.display.quit()
