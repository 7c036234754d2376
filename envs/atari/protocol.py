"""The rules under which every reported score is played."""

from dataclasses import dataclass

from envs.errors import check_range

FRAMES_PER_SECOND = 60


@dataclass(frozen=True)
class Protocol:
    """Whole games, unclipped, with all 18 actions and these settings."""

    sticky: float = 0.25
    """The chance, on each emulator frame, that the previous action is repeated."""
    noop_max: int = 30
    """A game opens with 0 to this many frames without input."""
    max_frames: int = 108_000

    def __post_init__(self) -> None:
        check_range("sticky", self.sticky, 0, 1)
        check_range("noop_max", self.noop_max, 0)
        check_range("max_frames", self.max_frames, 1)

    def describe(self, frame_skip: int, choice: str | None = None) -> str:
        return (
            f"whole games, unclipped score, sticky actions {self.sticky:g}, up to {self.noop_max} no-op starts, "
            f"{choice or '18 actions sampled from the policy'}, frame skip {frame_skip}, "
            f"at most {self.max_frames:,} frames"
        )
