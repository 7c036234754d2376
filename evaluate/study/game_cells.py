"""The cells of a study on recorded play. All of one game's cells are tested on the same held-out frames."""

import inspect
import itertools
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agents.cloning import clone
from agents.method import method_class, method_name, method_names
from agents.play import play
from agents.player import Player
from agents.recipes import PolicyRecipe, policy_recipe
from envs.common.files import file_digest
from envs.trials.splits import BLOCK, Split
from envs.trials.trial import Trial
from evaluate.game_gaze import score_maps
from evaluate.study.cells import Cell
from evaluate.study.settings import CHANNEL_SETS, CONTROL, MAIN_METHODS, TEST_SHARE, Settings
from gaze.model import GazeModel
from gaze.predict import predict_frames
from gaze.recipes import GazeRecipe, RecipeName, changed
from gaze.training.atari import train_gaze
from gaze.training.frames import FrameSet, thin
from wrappers import Pipeline

_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class GameCell(Cell):
    game: str
    trials: tuple[Trial, ...]
    test_frames: int
    episodes: int
    play_seed: int

    def data_key(self) -> Any:
        return self.game, TEST_SHARE, [(trial.fingerprint, trial.facts.continues) for trial in self.trials]

    def open(self, pipeline: Pipeline) -> tuple[FrameSet, Split]:
        frames = FrameSet(self.trials, pipeline, self.game)
        return frames, frames.split(TEST_SHARE, np.ones(len(frames), bool))

    def training_frames(self, pipeline: Pipeline, share: float) -> np.ndarray:
        """A share of the training frames, as blocks spread over all the play. A smaller share lies within a larger."""
        train = self.open(pipeline)[1].train
        block = min(BLOCK, max(1, train.sum() // 20))
        return train & ((np.cumsum(train) // block * _GOLDEN) % 1 < share)

    def test_rows(self, split: Split, usable: np.ndarray) -> np.ndarray:
        return thin(np.flatnonzero(split.held_out & usable), self.test_frames)

    def gaze_test(self, frames: FrameSet, split: Split) -> tuple[np.ndarray, np.ndarray]:
        """The test frames with gaze, and the mean map of the training frames."""
        fix = "Give recordings with gaze throughout."
        frames.usable(split.held_out & frames.has_gaze, "gaze in the test split", fix)
        baseline = frames.mean_map(frames.usable(split.train & frames.has_gaze, "gaze", fix))
        return self.test_rows(split, frames.has_gaze), baseline

    def scores(self, player: Player) -> list[float]:
        return play(player, self.episodes, seed=self.play_seed, workers=1).scores


def accuracies(frames: FrameSet, rows: np.ndarray, chosen: np.ndarray) -> dict[str, float | None]:
    """Accuracy on all of ``rows``, and on those where the person's action differs from the one before."""
    right = chosen == frames.actions[rows]
    changes = (previous_actions(frames, rows) != frames.actions[rows]) & (previous_actions(frames, rows) >= 0)
    parts = {"accuracy": right, "accuracy_on_change": right[changes]}
    return {name: float(part.mean()) if len(part) else None for name, part in parts.items()}


def previous_actions(frames: FrameSet, rows: np.ndarray) -> np.ndarray:
    return np.where(rows > frames.episode_start[rows], frames.actions[rows - 1], -1)


@dataclass(frozen=True)
class GazeCell(GameCell):
    recipe_name: str
    recipe: GazeRecipe
    share: float
    seed: int

    def labels(self) -> dict[str, Any]:
        channels = "+".join(name[0].upper() for name in self.recipe.pipeline.channels)
        described = {"recipe": self.recipe_name, "channels": channels, "share": self.share, "seed": self.seed}
        return {"game": self.game, "kind": "gaze", **described}

    def training_key(self) -> Any:
        return self.data_key(), asdict(self.recipe), self.share, self.seed

    def scoring_key(self) -> Any:
        return self.test_frames

    def train(self) -> None:
        only = self.training_frames(self.recipe.pipeline, self.share)
        options: dict[str, Any] = {"device": self.device, "seed": self.seed, "overwrite": True, "only": only}
        train_gaze(self.trials, self.folder, game=self.game, recipe=self.recipe, **options)

    def score(self) -> dict[str, Any]:
        model = GazeModel.load(self.folder, self.device)
        frames, split = self.open(model.pipeline)
        rows, baseline = self.gaze_test(frames, split)
        return {
            "steps": model.provenance["steps"],
            **score_maps(frames, rows, predict_frames(model, frames, rows), baseline),
        }


@dataclass(frozen=True)
class PolicyCell(GameCell):
    recipe_name: str
    recipe: PolicyRecipe
    share: float
    seed: int
    gaze: GazeCell | None

    @property
    def needs(self) -> Cell | None:
        return self.gaze

    def labels(self) -> dict[str, Any]:
        described = {"recipe": self.recipe_name, "method": self.recipe.method, "stack": self.recipe.frames}
        return {"game": self.game, "kind": "policy", **described, "share": self.share, "seed": self.seed}

    def training_key(self) -> Any:
        # A method is often being written while it is studied, so its source counts as a setting.
        classes = (each for each in method_class(self.recipe.method).__mro__ if ".methods." in each.__module__)
        sources = [file_digest(Path(inspect.getfile(each))) for each in classes]
        recipe = {
            **asdict(self.recipe),
            "gaze": self.gaze.training_key() if self.gaze else asdict(self.recipe.gaze.pipeline),
        }
        return self.data_key(), recipe, self.share, self.seed, sources

    def scoring_key(self) -> Any:
        return self.test_frames, self.episodes, self.play_seed

    def train(self) -> None:
        only = self.training_frames(self.recipe.gaze.pipeline, self.share)
        options: dict[str, Any] = {"device": self.device, "seed": self.seed, "overwrite": True, "only": only}
        clone(
            self.game,
            self.trials,
            self.folder,
            recipe=self.recipe,
            gaze=self.gaze.folder if self.gaze else None,
            **options,
        )

    @torch.no_grad()
    def score(self) -> dict[str, Any]:
        player = Player.load(self.folder, self.device)
        frames, split = self.open(player.pipeline)
        rows = self.test_rows(split, frames.actions >= 0)
        batches = frames.batches(rows, player.pipeline.channels, player.device)
        chosen = np.array([action for batch in batches for action in player(batch).argmax(dim=1).tolist()])
        return {"steps": player.provenance["steps"], **accuracies(frames, rows, chosen), "scores": self.scores(player)}


@dataclass(frozen=True)
class BaselineCell(GameCell):
    """What needs no training: Itti-Koch, the mean map, the majority action, the previous action and random play."""

    baseline: str
    pipeline: Pipeline

    def labels(self) -> dict[str, Any]:
        return {"game": self.game, "kind": "baseline", "method": self.baseline}

    def training_key(self) -> Any:
        return self.data_key(), asdict(self.pipeline)

    def scoring_key(self) -> Any:
        return self.test_frames, self.episodes, self.play_seed

    def score(self) -> dict[str, Any]:
        if self.baseline == "random play":
            player = Player(self.game, self.pipeline, {"name": "paper"}, "no-gaze")
            for parameter in player.policy.head.parameters():
                torch.nn.init.zeros_(parameter)
            return {"scores": self.scores(player)}
        frames, split = self.open(self.pipeline)
        if self.baseline in ("Itti-Koch", "mean map"):
            rows, mean = self.gaze_test(frames, split)
            # A level of 0 stands for up to half a level; taken literally, it would make KL measure only epsilon.
            batches = frames.batches(rows, self.pipeline.channels, torch.device("cpu"))
            saliency = (heat for batch in batches for heat in batch["saliency"][:, 0].numpy() + 0.5)
            return score_maps(frames, rows, saliency if self.baseline == "Itti-Koch" else itertools.repeat(mean), mean)
        known = frames.usable(split.train & (frames.actions >= 0), "an action", "Give recordings of play.")
        rows, majority = self.test_rows(split, frames.actions >= 0), np.bincount(frames.actions[known]).argmax()
        chosen = previous_actions(frames, rows) if self.baseline == "previous action" else np.full(len(rows), majority)
        return {**accuracies(frames, rows, chosen), "split": split.by}


def game_cells(game: str, trials: list[Trial], settings: Settings, root: Path) -> list[Cell]:
    """The grid for one game, the main comparison first."""
    common = root, settings.device, game, tuple(trials), settings.test_frames, settings.episodes, settings.seed

    def recipe_for(name: RecipeName) -> PolicyRecipe:
        # Every run keeps its last weights, so that no method gets more choice than another.
        base = policy_recipe(name, game)
        gaze = replace(base.gaze, validation=0, schedule=changed(base.gaze.schedule, steps=settings.gaze_steps))
        return replace(
            base, gaze=gaze, validation=0, validation_games=0, schedule=changed(base.schedule, steps=settings.steps)
        )

    def policies(method: str, frames: int, main: bool, share: float = 1, name: RecipeName = "default") -> list[Cell]:
        recipe = replace(recipe_for(name), method=method, frames=frames)
        return [
            PolicyCell(*common, name, recipe, share, seed, gaze if method_class(method).needs_gaze_network else None)
            for seed in settings.seed_range(main)
            for gaze in [GazeCell(*common, name, recipe.gaze, share, seed)]
        ]

    methods = list(dict.fromkeys(map(method_name, settings.methods or (*MAIN_METHODS, *method_names()))))
    pair = [method for method in ("masking-image", CONTROL) if method in methods]
    default, first = recipe_for("default").gaze, settings.frames[0]
    cells = [cell for method in methods if method in MAIN_METHODS for cell in policies(method, first, True)]
    cells += [cell for frames in settings.frames[1:] for method in pair for cell in policies(method, frames, True)]
    cells += policies("masking-image", 1, False, name="paper") if settings.paper else []
    cells += [cell for method in methods if method not in MAIN_METHODS for cell in policies(method, first, False)]
    cells += [cell for share in settings.shares for method in pair for cell in policies(method, first, False, share)]
    baselines = dict.fromkeys(("majority action", "previous action", "random play", "mean map"), default.pipeline)
    if settings.ablation:
        baselines["Itti-Koch"] = replace(default.pipeline, channels=("saliency",))
        for channels, seed in itertools.product(CHANNEL_SETS.values(), settings.seed_range(False)):
            recipe = replace(default, pipeline=replace(default.pipeline, channels=channels))
            cells.append(GazeCell(*common, "default", recipe, 1, seed))
    return [*(BaselineCell(*common, name, pipeline) for name, pipeline in baselines.items()), *cells]
