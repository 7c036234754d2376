"""``pytest -m gpu``: everything that runs another way on a CUDA GPU."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from agents.cloning import clone
from agents.finetuning import FinetuneRecipe, make_finetuner
from agents.method import method_names
from agents.play import play
from agents.player import Player
from agents.sb3 import make_ppo, to_player
from envs.atari.protocol import Protocol
from envs.trials.search import open_trial
from gaze.driver_recipes import DriverRecipe
from gaze.model import GazeModel
from gaze.recipes import Augmentation
from gaze.training import frames as frame_sets
from gaze.training.atari import GazeTask, train_gaze
from gaze.training.driver import train_driver
from support import dot_frame, tiny_recipe

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")]
GPU = "cuda"


@pytest.fixture(autouse=True)
def repeatable_kernels(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


def distance(first, second):
    """How far apart two networks' weights are, as a share of their size."""
    first, second = (torch.cat([p.detach().flatten().cpu() for p in each.parameters()]) for each in (first, second))
    return float((first - second).norm() / first.norm())


def gaze_recipe(name="default", steps=20, graph=True):
    recipe = tiny_recipe(name, steps=steps).gaze
    return replace(recipe, schedule=replace(recipe.schedule, cuda_graph=graph))


@pytest.mark.parametrize("name", ["default", "paper"])
def test_graphed_updates_equal_eager_ones(trial_path, tmp_path, name):
    graphed, eager, fewer = (
        train_gaze(trial_path, tmp_path / f"{steps}{graph}", recipe=gaze_recipe(name, steps, graph), device=GPU)
        for steps, graph in ((20, True), (20, False), (10, False))
    )
    assert distance(graphed, eager) < 0.05 * distance(fewer, eager)


def test_a_stopped_run_continues_even_without_the_graph(trial_path, tmp_path, monkeypatch):
    whole = train_gaze(trial_path, tmp_path / "whole", recipe=gaze_recipe(steps=100), device=GPU)
    draw, calls = GazeTask.draw, iter(range(70))

    def stop_late(task, size):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return draw(task, size)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(GazeTask, "draw", stop_late)
        train_gaze(trial_path, tmp_path / "cut", recipe=gaze_recipe(steps=100), device=GPU)
    resumed = train_gaze(trial_path, tmp_path / "cut", recipe=gaze_recipe(steps=100, graph=False), device=GPU)
    assert distance(whole, resumed) < 0.01


def test_training_does_not_depend_on_free_memory(trial_path, tmp_path, monkeypatch):
    resident = train_gaze(trial_path, tmp_path / "resident", recipe=gaze_recipe(), device=GPU)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    assert distance(resident, train_gaze(trial_path, tmp_path / "streamed", recipe=gaze_recipe(), device=GPU)) < 1e-4


@pytest.mark.parametrize("method", method_names())
def test_every_method_clones_and_plays_as_on_the_cpu(trial_path, tmp_path, method):
    player = clone("seaquest", trial_path, tmp_path, recipe=tiny_recipe(steps=6, method=method), device=GPU)
    frames = frame_sets.FrameSet([open_trial(trial_path)], player.pipeline)
    (batch,) = frames.batches(np.arange(200, 600, 50), player.pipeline.channels, torch.device("cpu"))
    there = player({name: planes.to(GPU) for name, planes in batch.items()}).softmax(dim=1).cpu()
    assert (there - Player.load(tmp_path)(batch).softmax(dim=1)).abs().sum(dim=1).mean() / 2 < 0.02
    assert play(player, 1, protocol=Protocol(max_frames=80)).frames == 80


def test_cloning_learns(trial_path, tmp_path):
    recipe = tiny_recipe(steps=300, frames=4, calibration=None, augmentation=Augmentation())
    player = clone("seaquest", trial_path, tmp_path, recipe=replace(recipe, validation=0), gaze="seaquest", device=GPU)
    frames = frame_sets.FrameSet([open_trial(trial_path)], player.pipeline)
    chosen = player({"image": frames.gather(torch.arange(600), ["image"])["image"].to(GPU)}).argmax(dim=1)
    assert np.mean(chosen.cpu().numpy() == frames.actions) > 0.65 > np.bincount(frames.actions).max() / 600


def test_a_games_score_depends_on_its_seed_alone():
    player, short = Player.load("seaquest-bc", GPU), Protocol(max_frames=1_200)
    together = play(player, 8, protocol=short, workers=3).scores
    assert together[5:] == play(player, 3, seed=5, protocol=short, workers=1).scores and np.mean(together) > 40


def test_graphed_fine_tuning_equals_eager(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    recipe = FinetuneRecipe(n_envs=4, n_steps=64, batch_size=32, warm_up=0)
    graphed, eager = (
        to_player(make_finetuner("ms_pacman-bc", recipe=replace(recipe, cuda_graph=graph), device=GPU).learn(256))
        for graph in (True, False)
    )
    assert distance(graphed, eager) < 0.2 * distance(Player.load("ms_pacman-bc"), eager)


def test_plain_ppo_at_learning_rate_zero_clips_nothing():
    model = make_ppo("seaquest-bc", 2, learning_rate=0, n_steps=32, batch_size=32, device=GPU).learn(128)
    assert model.device.type == GPU and model.logger.name_to_value["train/clip_fraction"] == 0


def test_the_driver_model_learns_and_predicts_as_on_the_cpu(tiny_backbone, tmp_path):
    places, rows = np.random.default_rng(0).uniform(0.15, 0.85, (24, 2)), ["clip,x,y"]
    for index, (x, y) in enumerate(places):
        cv2.imwrite(str(tmp_path / f"s{index}.png"), dot_frame(x, y))
        rows += [f"s{index},{x * 128 + offset:.1f},{y * 72:.1f}" for offset in (-2, 0, 2)]
    (tmp_path / "fixations.csv").write_text("\n".join(rows))
    recipe = DriverRecipe(backbone=tiny_backbone, layers=(1,), size=(126, 224))
    recipe = replace(recipe, schedule=replace(recipe.schedule, steps=200, learning_rate=0.01))
    train_driver(tmp_path, tmp_path / "run", recipe=recipe, device=GPU)
    there, here = (GazeModel.load(tmp_path / "run", device).stream()(dot_frame(0.3, 0.6)) for device in (GPU, "cpu"))
    assert np.abs(there - here).sum() / 2 < 0.05 and there[:, :32].sum() > 0.8
