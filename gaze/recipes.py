"""Every setting for training a gaze network on games. A recipe is a value; all recipes run the same code."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from envs.atari.games import game_facts, rom_ids
from envs.errors import check_range
from envs.worlds import AtariWorld, World, game_name, world_named
from wrappers.pipeline import Pipeline

RecipeName = Literal["default", "paper"]
_LEAST_SIDE = 32


@dataclass(frozen=True)
class Schedule:
    """How the training loop runs."""

    epochs: float = 10
    """Passes over the training frames. It sets ``steps`` when that is 0."""
    steps: int = 0
    batch_size: int = 64
    optimiser: Literal["muon", "adam", "adadelta"] = "muon"
    learning_rate: float = 3e-3
    muon_gain: float = 6
    """Muon's learning rate over Adam's."""
    weight_decay: float = 0.05
    anneal: bool = True
    """Warm up, hold, then fall to zero over the last 70% of the steps; otherwise stay constant."""
    validations: int = 5
    cuda_graph: bool = True

    def __post_init__(self) -> None:
        check_range("steps", self.steps, 0)
        check_range("batch_size", self.batch_size, 1, 65_536)
        check_range("epochs", self.epochs, 0, 1e6)
        check_range("validations", self.validations, 1, 10_000)
        check_range("learning_rate", self.learning_rate, 0)

    def for_samples(self, samples: int) -> Self:
        return replace(self, steps=self.steps or max(100, math.ceil(self.epochs * samples / self.batch_size)))

    def factor(self, step: int) -> float:
        """The share of the learning rate that applies at a step."""
        return min(1, (step + 1) / 30, (1 - step / self.steps) / 0.7) if self.anneal else 1


@dataclass(frozen=True)
class Augmentation:
    """Random changes to each training sample. The defaults change nothing."""

    shift: int = 0
    """The greatest shift, in pixels."""
    zoom: float = 0
    """The greatest stretch of each axis, as a share."""
    flips: bool = False
    """Mirror left to right, if the game is symmetric."""
    tone: float = 0
    """The greatest change of contrast, as a share. Brightness and colour move in proportion."""

    def __post_init__(self) -> None:
        check_range("shift", self.shift, 0, 4096)
        check_range("zoom", self.zoom, 0, 0.9)
        check_range("tone", self.tone, 0, 1)


@dataclass(frozen=True)
class GazeRecipe:
    pipeline: Pipeline = field(default_factory=lambda: Pipeline(colour=True))
    architecture: dict[str, Any] = field(default_factory=lambda: {"name": "equivariant"})
    augmentation: Augmentation = Augmentation(shift=8, zoom=0.1, flips=True, tone=0.3)
    schedule: Schedule = Schedule(muon_gain=3, weight_decay=0.2)
    validation: float = 0.1
    """The share of the data that is held out to choose the weights. With 0, all of it trains and the last are kept."""
    weighted_sampling: bool = False
    """Draw frames with unusual gaze more often."""


PAPER_SCHEDULE = Schedule(
    epochs=70, batch_size=50, optimiser="adadelta", learning_rate=1, weight_decay=0, anneal=False, validations=70
)


def is_atari(game: str | World | None) -> bool:
    """Whether the settings for ALE's games apply. Trials that do not say what they show are in Atari-HEAD's layout."""
    return game is None or isinstance(game, AtariWorld) or (isinstance(game, str) and game_name(game) in rom_ids())


def gaze_recipe(name: RecipeName, game: str | World | None) -> GazeRecipe:
    """The published settings, or our best for a game."""
    if name == "paper":
        pipeline = Pipeline(channels=("image", "motion", "saliency"), frame_skip=1, max_of_two=False, spacing=1)
        return GazeRecipe(pipeline, {"name": "paper"}, Augmentation(), PAPER_SCHEDULE)
    if is_atari(game):
        return GazeRecipe(Pipeline(colour=game_facts(game_name(game or "")).colour))
    # An environment's step is already the pace at which it is meant to be played, and its colours may be signals.
    pipeline = Pipeline(frame_skip=1, max_of_two=False, spacing=1, colour=True)
    size = world_named(game or "").size
    if size and all(_LEAST_SIDE <= side <= most for side, most in zip(size, pipeline.size)):
        # Enlarging a small frame costs time, and makes steady motion uneven.
        pipeline = replace(pipeline, size=(4 * math.ceil(size[0] / 4), 4 * math.ceil(size[1] / 4)))
    return GazeRecipe(
        pipeline,
        augmentation=Augmentation(shift=4, flips=True),
        schedule=Schedule(epochs=3, batch_size=32, muon_gain=3, weight_decay=0.2),
    )


def changed(settings: Any, **values: Any) -> Any:
    """A copy of a dataclass with those of ``values`` that are not None, as a command's options give them."""
    return replace(settings, **{name: value for name, value in values.items() if value is not None})
