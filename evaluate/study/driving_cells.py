"""The cells of a study on driving clips: what motion, the ConvLSTM and weighted sampling each change."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envs.common.files import digest
from envs.common.settings import with_settings
from envs.driving.dataset import find_clips, split_folders
from envs.errors import UserError
from evaluate.driving.boxes import DETECTOR
from evaluate.driving.command import score_driving
from evaluate.study.cells import Cell, recipe_key
from evaluate.study.settings import Settings
from gaze.driver_recipes import DriverRecipe
from gaze.model import GazeModel
from gaze.recipes import changed
from gaze.training.driver import train_driver


@dataclass(frozen=True)
class DriverCell(Cell):
    data: Path
    fingerprint: str
    variant: str
    recipe: DriverRecipe
    seed: int
    objects: bool

    def labels(self) -> dict[str, Any]:
        return {"game": "driving", "kind": "driver", "method": self.variant, "seed": self.seed}

    def training_key(self) -> Any:
        return self.fingerprint, recipe_key(self.recipe), self.seed

    def scoring_key(self) -> Any:
        return self.objects

    def train(self) -> None:
        train_driver(self.data, self.folder, recipe=self.recipe, device=self.device, seed=self.seed, overwrite=True)

    def score(self) -> dict[str, Any]:
        model, detector = GazeModel.load(self.folder, self.device), DETECTOR if self.objects else None
        result = score_driving(self.data, model, detector=detector, figures=self.folder, device=self.device)
        return {"steps": model.provenance["steps"], **result}


def driving_cells(data: Path, settings: Settings, root: Path, base: DriverRecipe) -> list[Cell]:
    folders = split_folders(data)
    if "training" not in folders or len(folders) < 2:
        raise UserError(f"{data} has no held-out clips. Give a folder that has training, and validation or test.")
    splits = [find_clips(folder) for folder in folders.values()]
    schedule = changed(base.schedule, steps=settings.gaze_steps, cuda_graph=settings.cuda_graph)
    base = with_settings(replace(base, schedule=schedule), settings.overrides)
    variants = {"default": base}
    if not all(clip.is_still for split in splits for clip in split):  # A still has no past, and is its own mean map.
        variants["no ConvLSTM"] = replace(base, network={**base.network, "memory": 0})
        if base.network["name"] == "movement":
            variants["no motion"] = replace(base, network={**base.network, "motion": False})
        variants["weighted sampling"] = replace(base, weighted_sampling=True)
    fingerprint = digest([[clip.fingerprint() for clip in split] for split in splits])
    return [
        DriverCell(root, settings.device, data.absolute(), fingerprint, name, recipe, seed, settings.objects)
        for name, recipe in variants.items()
        for seed in settings.seed_range(True)
    ]
