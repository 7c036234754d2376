"""Every setting for cloning a policy."""

from dataclasses import dataclass, field
from typing import Any

from envs.atari.games import game_facts
from envs.errors import check_range
from gaze.recipes import PAPER_SCHEDULE, Augmentation, GazeRecipe, RecipeName, Schedule, gaze_recipe

VALIDATION_SEED = 1_000_000_000
"""Games that choose a checkpoint are seeded from here, far from any that are reported."""


@dataclass(frozen=True)
class Calibration:
    """The stick and the button are learned as independent choices, and then adjusted inside the head's weights."""

    temperature: float = 0.5
    """Of the stick alone. Cooling the button too would silence a rare tap."""
    stick_prior: float = 0.5
    """Each position's odds are divided by its frequency in the data to this power."""
    button_prior: float = 1.0


@dataclass(frozen=True)
class PolicyRecipe:
    gaze: GazeRecipe = field(default_factory=GazeRecipe)
    """Trains the gaze network, and sets the pipeline."""
    method: str = "masking-image"
    architecture: dict[str, Any] = field(default_factory=lambda: {"name": "equivariant"})
    frames: int = 4
    """How many frames of the stack the policy sees. With more than one it can copy its own last move."""
    augmentation: Augmentation = Augmentation(shift=8, flips=True, tone=0.3)
    schedule: Schedule = Schedule(epochs=15, validations=3)
    human_masks: float = 0.5
    """The share of training samples whose mask is the person's own gaze instead of the predicted one."""
    calibration: Calibration | None = Calibration()
    """With None, the 18 actions are learned as unrelated classes and played as learned."""
    validation: float = 0.1
    validation_games: int = 16
    """Games played to choose the weights. With 0, the loss on held-out frames chooses."""

    def __post_init__(self) -> None:
        check_range("validation_games", self.validation_games, 0)


def policy_recipe(name: RecipeName, game: str) -> PolicyRecipe:
    """The published settings, or our best for a game."""
    if name == "paper":
        return PolicyRecipe(
            gaze=gaze_recipe(name, game),
            architecture={"name": "paper"},
            frames=1,
            augmentation=Augmentation(),
            schedule=PAPER_SCHEDULE,
            human_masks=0,
            calibration=None,
            validation_games=0,
        )
    return PolicyRecipe(gaze_recipe(name, game), frames=game_facts(game).policy_frames)
