"""Every setting for cloning a policy."""

from dataclasses import dataclass, field
from typing import Any

from envs.atari.games import game_facts
from envs.errors import check_range
from envs.worlds import World, game_name, world_named
from gaze.recipes import PAPER_SCHEDULE, Augmentation, GazeRecipe, RecipeName, Schedule, gaze_recipe, is_atari

VALIDATION_SEED = 1_000_000_000
"""Games that choose a checkpoint are seeded from here, far from any that are reported."""


@dataclass(frozen=True)
class Calibration:
    """How a clone is made readier to play than the person's own odds. The priors are for ALE's joystick alone."""

    temperature: float = 0.5
    """Of the stick alone, as cooling the button would silence a rare tap; or the share of its error that a continuous
    policy keeps as noise."""
    stick_prior: float = 0.5
    """Each position's odds are divided by its frequency in the data to this power."""
    button_prior: float = 1.0

    def __post_init__(self) -> None:
        check_range("temperature", self.temperature, 0.001, 100)


@dataclass(frozen=True)
class PolicyRecipe:
    gaze: GazeRecipe = field(default_factory=GazeRecipe)
    """Trains the gaze network, and sets the pipeline."""
    method: str = "masking-image"
    method_options: dict[str, Any] = field(default_factory=dict)
    """Keywords for the method's constructor."""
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
        check_range("human_masks", self.human_masks, 0, 1)
        check_range("validation_games", self.validation_games, 0)


def policy_recipe(name: RecipeName, game: str | World) -> PolicyRecipe:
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
    if is_atari(game):
        return PolicyRecipe(gaze_recipe(name, game), frames=game_facts(game_name(game)).policy_frames)
    # Nothing is known of this world, so where a thing is may matter as much as what is near it.
    fine_control = world_named(game).continuous
    return PolicyRecipe(
        gaze_recipe(name, game),
        architecture={"name": "keypoint"} if fine_control else {"name": "equivariant", "keypoints": 16},
        augmentation=Augmentation(flips=True),
        schedule=Schedule(epochs=8, batch_size=32, validations=3),
        validation_games=8,
    )
