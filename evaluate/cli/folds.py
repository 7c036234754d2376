"""The command that cross-validates a recipe for driver models."""

from json import dumps
from pathlib import Path

from envs.common.settings import with_settings
from gaze.recipes import RecipeName


def folds(
    data: Path,
    folds: int = 5,
    also: tuple[Path, ...] = (),
    recipe: RecipeName = "default",
    set: tuple[str, ...] = (),
    json: bool = False,
    device: str = "auto",
    seed: int = 0,
) -> None:
    """Cross-validate the training of a driver model on a small data set.

    Args:
        data: A folder of driving clips. All of its splits are pooled.
        folds: How many models to train, each without one part of the clips.
        also: Other data sets, which train in every fold and are not scored.
        recipe: Our best settings, or the paper's.
        set: NAME=VALUE for any field of the recipe, such as schedule.steps=200.
        json: Print one JSON object.
        device: auto, cpu or cuda.
        seed: Seeds the folds, the weights and the batches.
    """
    from evaluate.driving.folds import cross_validate
    from evaluate.driving.scores import describe
    from gaze.driver_recipes import driver_recipe

    chosen = with_settings(driver_recipe(recipe), set)
    result = cross_validate(data, folds, also=also, recipe=chosen, device=device, seed=seed)
    print(dumps(result) if json else describe(result))
