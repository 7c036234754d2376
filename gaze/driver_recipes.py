"""Every setting for training a driver model."""

from dataclasses import dataclass, field
from typing import Any

from envs.errors import check_range
from gaze.recipes import RecipeName, Schedule


@dataclass(frozen=True)
class DriverRecipe:
    backbone: str = "facebook/dinov2-small"
    """A Hugging Face name or folder, ``alexnet``, or a file of AlexNet weights."""
    layers: tuple[int, ...] = (8, 10)
    """The backbone's stages whose features are read. AlexNet gives conv5."""
    size: tuple[int, int] = (168, 294)
    rate: float = 3
    """Predictions a second."""
    network: dict[str, Any] = field(default_factory=lambda: {"name": "movement"})
    """``movement`` or the paper's ``convlstm``, and any of its class's options."""
    start: str | None = None
    """A driver model to continue from. Its backbone, size, rate and network take the place of those above."""
    sequence: int = 4
    views: int = 8
    """How many mirrored and cropped views of each still train. It falls to 1 as the stills approach ``MANY_VIEWS``."""
    restraint: float = 0.4
    """The penalty on the squared weights that read the backbone, or on their change from ``start``. It is
    divided by the number of scenes: stills, and stretches of ten seconds."""
    schedule: Schedule = Schedule(epochs=24, batch_size=6, optimiser="adam", learning_rate=2e-3)
    fewest_steps: int = 400
    """However few the epochs come to, unless the schedule states its steps."""
    validation: float = 0.2
    """The share of the frames held out, unless the data has a validation folder. With 0, that folder trains too."""
    weighted_sampling: bool = False

    def __post_init__(self) -> None:
        check_range("rate", self.rate, 0.001, 1000)
        check_range("sequence", self.sequence, 1, 1000)
        check_range("views", self.views, 1, 1000)
        check_range("restraint", self.restraint, 0)
        check_range("The share held out", self.validation, 0, 0.5)


MANY_VIEWS = 800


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
        network = {"name": "convlstm"}
        return DriverRecipe(
            "alexnet", (), (576, 1024), network=network, sequence=6, views=1, restraint=0, schedule=schedule
        )
    return DriverRecipe()
