"""The jobs. Each yields rows of what was measured, ours, what it is compared with, and the ratio of speeds."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv

from agents.cloning import clone
from agents.finetuning.setup import make_finetuner
from agents.play import play
from agents.player import Player
from agents.recipes import policy_recipe
from agents.sb3 import make_ppo
from benchmarks import plain
from benchmarks.release import write_clip
from envs.atari.protocol import Protocol
from envs.driving.dataset import find_clips
from envs.errors import UserError
from envs.trials.trial import Trial
from gaze.driver_recipes import DriverRecipe
from gaze.hardware.devices import keep_freed_memory
from gaze.model import GazeModel
from gaze.predict import predict, predict_clip
from gaze.recipes import GazeRecipe, Schedule, gaze_recipe
from gaze.training.atari import GazeTask
from gaze.training.clip_splits import ClipSplit
from gaze.training.core.optimiser import Optimiser
from gaze.training.core.sampling import Sampler
from gaze.training.core.step import Step
from gaze.training.driver import DriverTask, new_driver
from gaze.training.features import clip_features
from gaze.training.frames import FrameSet
from gaze.training.watched import read_clips
from wrappers import Pipeline
from wrappers.cache import prepare
from wrappers.itti_koch import itti_koch

Rows = Iterator[list[str]]
PATIENCE = 8
"""Validations without a better KL, after which the paper's recipe is taken to have peaked."""


@dataclass(frozen=True)
class Inputs:
    trials: list[Trial]
    video: Path | None
    watched: Path | None
    scratch: Path
    device: torch.device

    def given(self, name: str) -> Path:
        if (path := getattr(self, name)) is None:
            raise UserError(f"This job needs --{name}.")
        return path


def seconds(work: Callable[[], object], repeats: int = 1, warm_up: int = 0) -> float:
    for _ in range(warm_up):
        work()
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    wait()
    return (time.perf_counter() - start) / repeats


def row(job: str, ours: float, other: float, unit: str, against: str = "the usual way") -> list[str]:
    """``ours`` and ``other`` are rates: more is faster."""
    first, second = (f"{rate:,.{0 if rate >= 100 else 1}f}" for rate in (ours, other))
    return [job, f"{first} {unit}", f"{second}, {against}", f"{ours / other:.2f}×"]


def default_play(inputs: Inputs) -> Rows:
    for name in ("seaquest-bc", "ms_pacman-bc"):
        player = Player.load(name, str(inputs.device))
        bare = AtariVectorEnv(
            player.game, 16 * torch.get_num_threads(), full_action_space=True, repeat_action_probability=0.25
        )
        bare.reset()
        floor = 4 * bare.num_envs / seconds(lambda bare=bare: bare.step(bare.action_space.sample()), 200)  # type: ignore[misc]
        games = play(player, 24 * torch.get_num_threads())
        yield row(f"Play, {name}", games.frames / games.seconds, floor, "frames/s", "the bare emulator")


def paper_play(inputs: Inputs) -> Rows:
    for game, episodes, frames in (("riverraid", 8, 300), ("seaquest", 32, 150), ("enduro", 80, 300)):
        recipe = policy_recipe("paper", game)
        gaze = GazeModel(recipe.gaze.pipeline, recipe.gaze.architecture)
        player = Player(game, gaze.pipeline, recipe.architecture, gaze=gaze).eval()
        usual = 2 * frames / seconds(partial(plain.plain_play, player, 2, frames))
        games = play(player.to(inputs.device), episodes, protocol=Protocol(noop_max=0, max_frames=frames))
        yield row(f"Play, paper pipeline, {episodes} games of {game}", games.frames / games.seconds, usual, "frames/s")


def saliency(inputs: Inputs) -> Rows:
    frame = Pipeline().make_env("riverraid").reset(seed=0)[0]["rgb"]
    ours, usual = (1 / seconds(partial(f, frame, (84, 84)), 300, 10) for f in (itti_koch, plain.plain_itti_koch))
    yield row("Itti-Koch, 210×160", ours, usual, "frames/s")


def preparation(inputs: Inputs) -> Rows:
    for trial in (each for each in inputs.trials if each.facts.continues or not each.facts.colour_averaging):
        os.environ["GAZEGYM_CACHE"] = str(inputs.scratch / trial.name)
        cold, warm = (seconds(partial(prepare, replace(trial), Pipeline())) for _ in range(2))
        usual = seconds(partial(plain.plain_prepare, trial.source.path, inputs.scratch / trial.name))
        frames = len(trial.read_labels())
        yield row(f"Preparing trial {trial.id}", frames / cold, frames / usual, "frames/s")
        yield [f"Opening trial {trial.id} again", f"{warm:.2f} s", "", ""]


def training(inputs: Inputs) -> Rows:
    recipe = gaze_recipe("paper", None)
    recipe = replace(recipe, pipeline=replace(recipe.pipeline, channels=("image", "motion")))
    frames = FrameSet(inputs.trials[:1], recipe.pipeline)
    frames.settle(inputs.device)
    usual = {}
    repeats = {size: (200 if inputs.device.type == "cuda" else 1024 // size) for size in (64, 512)}
    for size in repeats:
        model = GazeModel(recipe.pipeline, recipe.architecture).to(inputs.device)
        usual[size] = seconds(
            plain.plain_training(model, frames.prepared[0].planes, size),
            repeats[size],
            20 if inputs.device.type == "cuda" else 2,
        )
    keep_freed_memory()
    for size, compiled in [(64, False), (512, False), *[(512, True)] * (inputs.device.type == "cuda")]:
        model = GazeModel(recipe.pipeline, recipe.architecture).to(inputs.device)
        task = GazeTask(model, frames, recipe, Sampler(np.arange(len(frames))), np.arange(0))
        optimiser = Optimiser(model, Schedule(optimiser="adam"), inputs.device)
        step = Step(model, task.loss, optimiser, inputs.device, True, compiled=compiled)
        ours = seconds(lambda step=step, task=task, size=size: step(task.draw(size)), repeats[size], 5)  # type: ignore[misc]
        job = f"Gaze training, paper network, batch {size}{', compiled' * compiled}"
        yield row(job, size / ours, size / usual[size], "samples/s")


def _learning_curve(
    trial: Trial, recipe: GazeRecipe, every: int, device: torch.device
) -> Iterator[tuple[float, float]]:
    """The seconds spent in updates, and the held-out KL, after each ``every`` frames of a recipe's own schedule."""
    torch.manual_seed(0)
    frames = FrameSet([trial], recipe.pipeline)
    frames.settle(device)
    split = frames.split(recipe.validation, frames.has_gaze)
    rows = np.flatnonzero(split.train)
    model = GazeModel(recipe.pipeline, recipe.architecture, trial.facts.game).to(device)
    task = GazeTask(model, frames, recipe, Sampler(rows), np.flatnonzero(split.held_out))
    schedule, spent = recipe.schedule.for_samples(len(rows)), 0.0
    step = Step(model, task.loss, optimiser := Optimiser(model, schedule, device), device, True)
    for done in range(schedule.steps):
        model.train()
        optimiser.set_factor(schedule.factor(done))
        spent += seconds(lambda: step(task.draw(schedule.batch_size)))
        if (done + 1) % (every // schedule.batch_size) == 0:
            model.eval()
            with torch.no_grad():
                kl = task.validate()["kl"]
            yield spent, kl


def time_to_kl(inputs: Inputs) -> Rows:
    keep_freed_memory()
    trial, curve = inputs.trials[0], []
    for point in _learning_curve(trial, gaze_recipe("paper", trial.facts.game), 8_000, inputs.device):
        curve.append(point)
        usual, best = min(curve, key=lambda each: each[1])
        if len(curve) - curve.index((usual, best)) > PATIENCE:
            break
    ours = _learning_curve(trial, gaze_recipe("default", trial.facts.game), 1_600, inputs.device)
    spent = next((spent for spent, kl in ours if kl <= best), math.inf)
    job = f"Reaching the paper recipe's best KL, {best:.2f}, on trial {trial.id}"
    yield [job, f"{spent:.0f} s", f"{usual:.0f} s, the paper recipe", f"{usual / spent:.2f}×"]


def fine_tuning(inputs: Inputs) -> Rows:
    settings = {"n_steps": 64, "batch_size": 256, "n_epochs": 2, "device": str(inputs.device)}
    usual = seconds(partial(plain.plain_ppo(Player.load("seaquest-bc"), 16, **settings).learn, 2048))
    for fast in (False, True):
        ours = seconds(partial(make_ppo("seaquest-bc", 16, fast=fast, **settings).learn, 2048))
        yield row(f"SB3 PPO, fast={fast}", 2048 / ours, 2048 / usual, "steps/s")


def driver(inputs: Inputs) -> Rows:
    model, clip, length = GazeModel.load("driver", str(inputs.device)), inputs.scratch / "clip.mp4", 20
    write_clip(inputs.given("video"), clip, length)
    model.network.backbone()
    usual = seconds(partial(plain.plain_driver, model, clip))
    yield row(
        "Driver maps, 720p",
        length / seconds(lambda: list(predict_clip(model, clip))),
        length / usual,
        "s of video/s",
    )
    overlay = seconds(partial(predict, clip, model, video=inputs.scratch / "out.mp4"))
    yield row("Driver overlay video, 720p", length / overlay, 1, "s of video/s", "real time")


def cached_epoch(inputs: Inputs) -> Rows:
    os.environ["GAZEGYM_CACHE"] = str(inputs.scratch / "features")
    recipe = DriverRecipe()
    model = new_driver(recipe, inputs.device, 0)
    split = ClipSplit(read_clips(find_clips(inputs.given("watched"))[:2], recipe.rate), [])
    decoding = seconds(lambda: [clip_features(model, clip) for clip in split.train])
    frames = sum(len(clip.maps) for clip in split.train)
    task = DriverTask(model.train(), split, recipe, inputs.scratch / "sampling.png")
    step = Step(model, task.loss, Optimiser(model, recipe.schedule, inputs.device), inputs.device, True)
    epoch = seconds(lambda: step(task.draw(6)), 10, 5) * frames / (6 * recipe.sequence)
    yield row(
        "Driver training, cached", frames / epoch, frames / (epoch + decoding), "frames/s", "decoding and the backbone"
    )


def gpu(inputs: Inputs) -> Rows:
    """All that a GPU speeds up in games. Fine-tuning and play need the machine's cores as well."""
    if inputs.device.type != "cuda":
        yield ["GPU", "skipped: there is none", "", ""]
        return
    yield from training(inputs)
    trial, device = inputs.trials[0], str(inputs.device)
    recipe = replace(policy_recipe("default", game := str(trial.facts.game)), validation_games=0)
    spent = seconds(partial(clone, game, [trial], inputs.scratch / "clone", recipe=recipe, device=device))
    yield [f"Gaze and cloning, default recipe, trial {trial.id}", f"{spent:.0f} s", "", ""]
    games = play(Player.load(inputs.scratch / "clone", device), 64)
    yield [
        f"Play, 64 games, mean score {np.mean(games.scores):,.0f}",
        f"{games.frames / games.seconds:,.0f} frames/s",
        "",
        "",
    ]
    model = make_finetuner("seaquest-bc", device=device).learn(8_192)
    yield ["Fine-tuning, 64 games", f"{65_536 / seconds(partial(model.learn, 65_536)):,.0f} steps/s", "", ""]


def start_up(inputs: Inputs) -> Rows:
    for words in ("evaluate --help", "agents train --help", "gaze predict --help", "envs --help", "evaluate --bad"):
        run = partial(subprocess.run, [sys.executable, "-m", *words.split()], capture_output=True)
        yield [f"python -m {words}", f"{seconds(run, 3, 1):.2f} s", "", ""]


JOBS = {
    job.__name__.replace("_", "-"): job
    for job in (
        start_up,
        saliency,
        preparation,
        default_play,
        paper_play,
        training,
        time_to_kl,
        fine_tuning,
        driver,
        cached_epoch,
        gpu,
    )
}
