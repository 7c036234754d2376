"""The grid of cells for one game."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from agents.method import method_class, method_name, method_names
from agents.recipes import PolicyRecipe, policy_recipe
from envs.common.settings import with_settings
from envs.errors import UserError
from envs.worlds import World
from evaluate.study.cells import Cell
from evaluate.study.games.cells import BaselineCell, GazeCell, PolicyCell, ReplayCell, TuningCell
from evaluate.study.games.material import Material
from evaluate.study.settings import CHANNEL_SETS, CONTROL, MAIN_METHODS, Settings
from gaze.recipes import RecipeName, changed
from wrappers.confounders import confounder_names

TUNING_SEED = 1_000_000
"""Added to the first seed. A run that won by luck would flatter its method, so none that was tried is reported."""
Choices = dict[str, str]
"""For each method, the setting that tuning chose; empty for its defaults."""


class Tuning(NamedTuple):
    """One condition's tuning, as far as it has got. ``winner`` is the best of ``best_of``."""

    cells: list[TuningCell]
    choices: Choices
    winner: str | None


def study_recipe(
    world: World, settings: Settings, name: RecipeName = "default", confounder: str = "", tuned: str = ""
) -> PolicyRecipe:
    """A recipe with the study's options. ``--set`` has the last word."""
    base, graph = policy_recipe(name, world), settings.cuda_graph
    gaze = replace(
        base.gaze,
        pipeline=replace(base.gaze.pipeline, confounders=(confounder,) if confounder else ()),
        schedule=changed(base.gaze.schedule, steps=settings.gaze_steps, cuda_graph=graph),
    )
    schedule = changed(base.schedule, steps=settings.steps, cuda_graph=graph)
    recipe = changed(base, gaze=gaze, schedule=schedule, validation_games=settings.validation_games)
    return with_settings(recipe, [*filter(None, [tuned]), *settings.overrides])


def _names(spellings: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(map(method_name, spellings)))


@dataclass(frozen=True)
class GamePlan:
    """Calling it gives the cells that are known so far. A method's seeds follow once its tuning has finished."""

    material: Material
    settings: Settings
    root: Path

    def __post_init__(self) -> None:
        own = {"method": "--method", "frames": "--frames", "gaze.pipeline.confounders": "--confounder"}
        for setting in self.settings.overrides:
            if option := own.get(setting.partition("=")[0].strip()):
                raise UserError(f"A study varies that itself. Use {option} instead of --set {setting}.")
        recipe = study_recipe(self.material.world, self.settings)
        if (self.settings.tuning or self.settings.best_of) and not (recipe.validation or recipe.validation_games):
            raise UserError("Tuning and --best-of need validation data or games. Allow one, or add --no-tuning.")

    @cached_property
    def _methods(self) -> list[str]:
        everything = () if self.settings.best_of else (*MAIN_METHODS, *method_names())
        return _names(self.settings.methods or everything)

    @cached_property
    def _contenders(self) -> list[str]:
        return [name for name in _names(self.settings.best_of) if name not in self._methods]

    @property
    def _common(self) -> tuple[Path, str, Material, int, int, int]:
        settings = self.settings
        return self.root, settings.device, self.material, settings.test_frames, settings.episodes, settings.seed

    def _policy(
        self,
        method: str,
        seed: int,
        tuned: str,
        *,
        confounder: str = "",
        frames: int | None = None,
        share: float = 1,
        name: RecipeName = "default",
    ) -> PolicyCell:
        recipe = study_recipe(self.material.world, self.settings, name, confounder, tuned)
        recipe = replace(recipe, method=method, frames=frames or self.settings.frames[0])
        gaze = GazeCell(*self._common, name, recipe.gaze, share, seed)
        return PolicyCell(
            *self._common, name, recipe, share, seed, gaze if method_class(method).needs_gaze_network else None, tuned
        )

    def _attempts(self, method: str, confounder: str) -> list[TuningCell]:
        """The runs that a method chooses among. They borrow the first seed's gaze network."""
        cells: list[TuningCell] = []
        for tuned in ("", *(method_class(method).tuning if self.settings.tuning else ())):
            like = self._policy(method, self.settings.seed, tuned, confounder=confounder)
            if all(cell.recipe != like.recipe for cell in cells):
                cells.append(
                    TuningCell(*self._common, "default", like.recipe, 1, like.seed + TUNING_SEED, like.gaze, tuned)
                )
        return cells if len(cells) > 1 or method in self._contenders else []

    def _tune(self, confounder: str) -> Tuning:
        attempts = {method: self._attempts(method, confounder) for method in (*self._methods, *self._contenders)}
        choices, merits = {method: "" for method, cells in attempts.items() if not cells}, {}
        for method, cells in attempts.items():
            results = {cell.tuned: result["merit"] for cell in cells if (result := cell.stored())}
            if cells and len(results) == len(cells):
                choices[method], merits[method] = max(results.items(), key=lambda pair: pair[1])
        decided = self._contenders and merits.keys() >= set(self._contenders)
        winner = max(self._contenders, key=merits.__getitem__) if decided else None
        return Tuning([*itertools.chain(*attempts.values())], choices, winner)

    def _ready(self, tuning: Tuning, winners: list[str | None]) -> Choices:
        return {name: tuned for name, tuned in tuning.choices.items() if name in (*self._methods, *winners)}

    def _seeds(self, choices: Choices, confounder: str) -> list[PolicyCell]:
        return [
            self._policy(method, seed, tuned, confounder=confounder)
            for method, tuned in choices.items()
            for seed in self.settings.seed_range(method in (*MAIN_METHODS, *self._contenders))
        ]

    def _variations(self, choices: Choices) -> list[Cell]:
        """Masking+Image and its control with other numbers of frames, and on less data."""
        settings, cells = self.settings, list[Cell]()
        pair = {method: tuned for method, tuned in choices.items() if method in ("masking-image", CONTROL)}
        for frames, method, seed in itertools.product(settings.frames[1:], pair, settings.seed_range(True)):
            cells.append(self._policy(method, seed, pair[method], frames=frames))
        for share, method, seed in itertools.product(settings.shares, pair, settings.seed_range(False)):
            cells.append(self._policy(method, seed, pair[method], share=share))
        return cells

    def _paper(self) -> list[Cell]:
        settings = changed(self.settings, other_seeds=self.settings.paper_seeds)
        seeds = settings.seed_range(False) if settings.paper else ()
        return [self._policy("masking-image", seed, "", frames=1, name="paper") for seed in seeds]

    def _baselines(self) -> list[Cell]:
        default = study_recipe(self.material.world, self.settings).gaze
        usual = "mean action" if self.material.world.continuous else "majority action"
        names = (usual, "previous action", "random play", "mean map")
        cells: list[Cell] = [BaselineCell(*self._common, name, default.pipeline) for name in names]
        if self.settings.ablation:
            cells.append(BaselineCell(*self._common, "Itti-Koch", replace(default.pipeline, channels=("saliency",))))
            for channels, seed in itertools.product(CHANNEL_SETS.values(), self.settings.seed_range(False)):
                recipe = replace(default, pipeline=replace(default.pipeline, channels=channels))
                cells.append(GazeCell(*self._common, "default", recipe, 1, seed))
        return cells

    def __call__(self) -> list[Cell]:
        phases, confounders = self.settings.confounded_in, confounder_names(self.settings.confounders)
        in_training = confounders if {"both", "training"} & set(phases) else ()
        tunings = {confounder: self._tune(confounder) for confounder in ("", *in_training)}
        # Every condition's winner runs on clean frames too, or nobody could say how much of its score it keeps.
        choices = self._ready(tunings[""], [tuning.winner for tuning in tunings.values()])
        clean = self._seeds(choices, "")
        cells: list[Cell] = [*clean]
        for confounder in in_training:
            confounded = self._seeds(self._ready(tunings[confounder], [tunings[confounder].winner]), confounder)
            cells += confounded
            cells += [ReplayCell(*self._common, cell, ()) for cell in confounded if "training" in phases]
        if "play" in phases:
            cells += [ReplayCell(*self._common, cell, (name,)) for name in confounders for cell in clean]
        # What others wait for starts first, and so does the paper's recipe, whose two long runs follow each other.
        tried = [cell for tuning in tunings.values() for cell in tuning.cells]
        return [*tried, *self._paper(), *cells, *self._variations(choices), *self._baselines()]
