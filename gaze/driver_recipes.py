"""Every setting for training a driver model."""

from dataclasses import dataclass, field
from typing import Any

from gaze.recipes import RecipeName, Schedule


@dataclass(frozen=True)
class DriverRecipe:
    backbone: str = "facebook/dinov2-small"
    """A Hugging Face name or folder, ``alexnet``, or a file of AlexNet weights."""
    layers: tuple[int, ...] = (6, 10)
    """The backbone's stages whose features are read. AlexNet gives conv5."""
    size: tuple[int, int] = (252, 448)
    rate: float = 3
    """Predictions a second."""
    network: dict[str, Any] = field(default_factory=lambda: {"memory": 4, "shortcut": True})
    sequence: int = 6
    mirror_stills: bool = True
    """Stills are few, so their mirror images train too."""
    schedule: Schedule = Schedule(epochs=40, batch_size=10, optimiser="adam", learning_rate=2e-3, validations=10)
    validation: float = 0.2
    """The share of clips held out, unless the data has a validation folder. With 0, that folder trains too."""
    weighted_sampling: bool = False


def driver_recipe(name: RecipeName) -> DriverRecipe:
    if name == "paper":
        schedule = Schedule(
            steps=10_000,
            batch_size=10,
            optimiser="adam",
            learning_rate=1e-3,
            weight_decay=0,
            anneal=False,
            validations=20,
        )
        return DriverRecipe("alexnet", (), (576, 1024), network={}, mirror_stills=False, schedule=schedule)
    return DriverRecipe()
