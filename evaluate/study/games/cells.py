"""The cells of a study on recorded play."""

import hashlib
import itertools
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import safetensors.torch
import torch

from agents.cloning import clone
from agents.method import BaseMethod, method_class
from agents.play import play
from agents.player import Player
from agents.playing.outsiders import Outsider, RandomAgent
from agents.recipes import PolicyRecipe
from envs.common.code import code_key
from envs.common.files import read_json, write_json
from envs.common.plugins import import_named
from evaluate.game_gaze import score_maps
from evaluate.reporting.curves import read_curves
from evaluate.study.cells import Cell, recipe_key
from evaluate.study.games.material import Material
from gaze.model import GazeModel
from gaze.predict import predict_frames
from gaze.recipes import GazeRecipe
from gaze.storage.checkpoint import plain
from gaze.training.atari import train_gaze
from gaze.training.frames import FrameSet, thin
from wrappers import Pipeline
from wrappers.confounders import confounder_key

_GAMES_SAVED = 16


@dataclass(frozen=True)
class GameCell(Cell):
    material: Material
    test_frames: int
    episodes: int
    play_seed: int

    @property
    def game(self) -> str:
        return self.material.world.name

    def scoring_key(self) -> Any:
        return self.test_frames, self.episodes, self.play_seed

    def test_rows(self, usable: np.ndarray) -> np.ndarray:
        return thin(np.flatnonzero(self.material.split.held_out & usable), self.test_frames)

    def gaze_test(self, frames: FrameSet) -> tuple[np.ndarray, np.ndarray]:
        """The test frames with gaze, and the mean map of the training frames."""
        split, fix = self.material.split, "Give recordings with gaze throughout."
        frames.usable(split.held_out & frames.has_gaze, "gaze in the test split", fix)
        baseline = frames.mean_map(frames.usable(split.train & frames.has_gaze, "gaze", fix))
        return self.test_rows(frames.has_gaze), baseline

    def played(self, player: Player | Outsider) -> list[float]:
        """Scores are saved a batch at a time, so that a study which is often stopped still gets through them.

        Games are played on the processor: their steps are too small to be worth a turn on a shared GPU.
        """
        weights = safetensors.torch.save(plain(player.cpu().state_dict()))
        path = self.folder / f"games-{self.play_seed}-{hashlib.sha256(weights).hexdigest()[:10]}.json"
        scores = read_json(path, "Delete it; it will be made again.")["scores"] if path.exists() else []
        while (left := self.episodes - len(scores)) > 0:
            scores += play(player, min(left, _GAMES_SAVED), seed=self.play_seed + len(scores), workers=1).scores
            write_json(path, {"scores": scores})
        return scores[: self.episodes]

    @torch.no_grad()
    def tested(self, player: Player) -> dict[str, Any]:
        """A policy's agreement with the person on the test frames, and its games."""
        frames = self.material.open(player.pipeline)
        rows = self.test_rows(frames.has_action)
        batches = frames.batches(rows, player.pipeline.channels, player.device) if len(rows) else ()
        chosen = [action for batch in batches for action in player.action_head.best(player(batch))]
        protocol = player.world.describe(None, player.pipeline.frame_skip)
        return {**agreement(frames, rows, np.array(chosen)), "scores": self.played(player), "protocol": protocol}


def agreement(frames: FrameSet, rows: np.ndarray, chosen: np.ndarray) -> dict[str, Any]:
    """Accuracy on ``rows``, and where the person's action changes; for continuous actions, the mean absolute error."""
    if not len(rows):
        return {"test_frames": 0}
    taken = frames.actions[rows]
    if taken.ndim > 1:
        return {"test_frames": len(rows), "action_error": float(np.nanmean(np.abs(chosen - taken)))}
    before = previous_actions(frames, rows)
    parts = {"accuracy": chosen == taken, "accuracy_on_change": (chosen == taken)[(before != taken) & (before >= 0)]}
    return {"test_frames": len(rows), **{name: float(part.mean()) for name, part in parts.items() if len(part)}}


def previous_actions(frames: FrameSet, rows: np.ndarray) -> np.ndarray:
    """At the start of an episode it is unknown."""
    before = frames.actions[rows - 1]
    before[rows == frames.episode_start[rows]] = -1 if before.ndim == 1 else np.nan
    return before


def _training(provenance: dict[str, Any]) -> dict[str, Any]:
    counts = {"train_frames": provenance["frames"]["trained"], "validation_frames": provenance["frames"]["validated"]}
    return {"steps": provenance["steps"], "kept_step": provenance["kept_step"], **counts}


def _condition(trained: tuple[str, ...], played: tuple[str, ...]) -> dict[str, str]:
    phase = "both" if trained == played else "training" if trained else "play"
    return {"confounder": "+".join(trained or played), "confounded_in": phase if trained or played else ""}


def _outside_code(recipe: GazeRecipe | PolicyRecipe) -> list[Any]:
    """The code behind a recipe's names. It is often being written while it is studied, so it counts as a setting."""
    pipeline = recipe.pipeline if isinstance(recipe, GazeRecipe) else recipe.gaze.pipeline
    return [code_key(import_named(recipe.architecture["name"])), *map(confounder_key, pipeline.confounders)]


@dataclass(frozen=True)
class GazeCell(GameCell):
    recipe_name: str
    recipe: GazeRecipe
    share: float
    seed: int

    def labels(self) -> dict[str, Any]:
        pipeline = self.recipe.pipeline
        channels = "+".join(name[0].upper() for name in pipeline.channels)
        described = {"recipe": self.recipe_name, "channels": channels, "share": self.share, "seed": self.seed}
        return {
            "game": self.game,
            "kind": "gaze",
            **described,
            **_condition(pipeline.confounders, pipeline.confounders),
        }

    def training_key(self) -> Any:
        return self.material.key, recipe_key(self.recipe), self.share, self.seed, _outside_code(self.recipe)

    def scoring_key(self) -> Any:
        return self.test_frames

    def train(self) -> None:
        only = self.material.training_frames(self.share)
        options: dict[str, Any] = {"device": self.device, "seed": self.seed, "overwrite": True, "only": only}
        train_gaze(self.material.trials, self.folder, game=self.material.world, recipe=self.recipe, **options)

    def score(self) -> dict[str, Any]:
        model = GazeModel.load(self.folder, self.device)
        frames = self.material.open(model.pipeline)
        rows, baseline = self.gaze_test(frames)
        scores = score_maps(frames, rows, predict_frames(model, frames, rows), baseline)
        return {**_training(model.provenance), "curves": read_curves(self.folder), "test_frames": len(rows), **scores}


@dataclass(frozen=True)
class PolicyCell(GameCell):
    recipe_name: str
    recipe: PolicyRecipe
    share: float
    seed: int
    gaze: GazeCell | None
    tuned: str
    """The setting that its recipe has from tuning, if any."""

    @property
    def needs(self) -> Cell | None:
        return self.gaze

    def labels(self) -> dict[str, Any]:
        described = {"recipe": self.recipe_name, "method": self.recipe.method, "stack": self.recipe.frames}
        described |= {"share": self.share, "seed": self.seed, "tuned": self.tuned}
        drawn = self.recipe.gaze.pipeline.confounders
        return {"game": self.game, "kind": "policy", **described, **_condition(drawn, drawn)}

    def training_key(self) -> Any:
        ancestors = method_class(self.recipe.method).__mro__
        code = [*map(code_key, ancestors[: ancestors.index(BaseMethod)]), *_outside_code(self.recipe)]
        gaze = self.gaze.training_key() if self.gaze else asdict(self.recipe.gaze.pipeline)
        return self.material.key, {**recipe_key(self.recipe), "gaze": gaze}, self.share, self.seed, code

    def train(self) -> None:
        only, gaze = self.material.training_frames(self.share), self.gaze.folder if self.gaze else None
        options: dict[str, Any] = {"device": self.device, "seed": self.seed, "overwrite": True, "only": only}
        clone(self.material.world, self.material.trials, self.folder, recipe=self.recipe, gaze=gaze, **options)

    def load(self) -> Player:
        player = Player.load(self.folder, self.device)
        player.world = self.material.world  # This one can make an environment that only the user's script registered.
        return player

    def score(self) -> dict[str, Any]:
        player = self.load()
        return {**_training(player.provenance), "curves": read_curves(self.folder), **self.tested(player)}


@dataclass(frozen=True)
class TuningCell(PolicyCell):
    """A run that tries a setting. It never sees the test frames or the reported games."""

    steers = True

    def labels(self) -> dict[str, Any]:
        return {**super().labels(), "kind": "tuning"}

    def scoring_key(self) -> Any:
        return None

    def score(self) -> dict[str, Any]:
        made = self.load().provenance
        validation = made["validation"]
        return {**_training(made), "merit": validation["score"] if "score" in validation else -validation["loss"]}


@dataclass(frozen=True)
class ReplayCell(GameCell):
    """Another cell's policy, tested with other ``confounders`` than it was trained with."""

    policy: PolicyCell
    confounders: tuple[str, ...]

    @property
    def needs(self) -> Cell:
        return self.policy

    def labels(self) -> dict[str, Any]:
        return {**self.policy.labels(), **_condition(self.policy.recipe.gaze.pipeline.confounders, self.confounders)}

    def training_key(self) -> Any:
        return self.policy.training_key(), [*map(confounder_key, self.confounders)]

    def score(self) -> dict[str, Any]:
        player = self.policy.load()
        player.pipeline = replace(player.pipeline, confounders=self.confounders)
        return {**_training(player.provenance), **self.tested(player)}


@dataclass(frozen=True)
class BaselineCell(GameCell):
    """What needs no training: Itti-Koch, the mean map, the usual action, the previous action and random play."""

    baseline: str
    pipeline: Pipeline

    def labels(self) -> dict[str, Any]:
        return {"game": self.game, "kind": "baseline", "method": self.baseline}

    def training_key(self) -> Any:
        return self.material.key, asdict(self.pipeline)

    def score(self) -> dict[str, Any]:
        if self.baseline == "random play":
            return {"scores": self.played(RandomAgent(self.material.world))}
        frames = self.material.open(self.pipeline)
        if self.baseline in ("Itti-Koch", "mean map"):
            rows, mean = self.gaze_test(frames)
            # A level of 0 stands for up to half a level; taken literally, it would make KL measure only epsilon.
            batches = frames.batches(rows, self.pipeline.channels, torch.device("cpu"))
            saliency = (heat for batch in batches for heat in batch["saliency"][:, 0].numpy() + 0.5)
            maps = saliency if self.baseline == "Itti-Koch" else itertools.repeat(mean)
            return {"test_frames": len(rows), **score_maps(frames, rows, maps, mean)}
        known = frames.usable(self.material.split.train & frames.has_action, "an action", "Give recordings of play.")
        rows, shown = self.test_rows(frames.has_action), frames.actions[known]
        if self.baseline == "previous action":
            return agreement(frames, rows, previous_actions(frames, rows))
        usual = shown.mean(axis=0) if shown.ndim > 1 else np.bincount(shown).argmax()
        return agreement(frames, rows, np.asarray(usual))
