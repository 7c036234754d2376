import copy
import errno
import json
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from envs.errors import UserError
from envs.trials.search import open_trial
from envs.worlds import world_named
from evaluate.game_gaze import score_model
from gaze.model import GazeModel
from gaze.networks.layers import Stride4, Upsample4
from gaze.recipes import Augmentation, Schedule, gaze_recipe
from gaze.training.atari import GazeTask, train_gaze
from gaze.training.augment import augment
from gaze.training.core import sampling
from gaze.training.core.optimiser import Optimiser
from gaze.training.core.run_folder import PROGRESS, claim
from gaze.training.frames import FrameSet, Rows
from support import arguments_for, command, environment, tiny_recipe, write_trial
from wrappers import Pipeline


@pytest.fixture(scope="module")
def trained(trial_path, tmp_path_factory):
    out = tmp_path_factory.mktemp("gaze")
    train_gaze(trial_path, out, recipe=tiny_recipe(steps=200).gaze)
    return out


def test_training_learns_to_follow_the_player_in_an_unseen_trial(trained, tmp_path):
    result = score_model(GazeModel.load(trained), write_trial(tmp_path, frames=400, seed=1))
    assert result["kl"] < 0.6 * result["mean_map"]["kl"] and result["nss"] > 6
    assert not result["trained_on"] and list(trained.glob("tensorboard/events*"))


@pytest.mark.parametrize("channels", [("motion",), ("image", "saliency"), ("image", "motion", "saliency")])
@pytest.mark.parametrize("name", ["default", "paper"])
def test_both_recipes_take_any_channels(trial_path, tmp_path, name, channels):
    recipe = tiny_recipe(name, steps=2).gaze
    model = train_gaze(
        trial_path, tmp_path, recipe=replace(recipe, pipeline=replace(recipe.pipeline, channels=channels))
    )
    batch = model.pipeline.batch([model.pipeline.make_env("seaquest").reset(seed=0)[0]])
    heat = GazeModel.load(tmp_path).predict(batch)
    assert batch.keys() == set(channels) and heat.shape == (1, 84, 84) and heat.sum() == pytest.approx(1, abs=1e-4)
    assert np.array_equal(heat, model.predict(batch))


def test_the_rewritten_layers_are_the_papers():
    down, up, pixels = Stride4(3, 5), Upsample4(5), torch.rand(2, 3, 84, 84)
    features = F.conv2d(pixels, F.pixel_shuffle(down.weight, 4), down.bias, stride=4)
    assert torch.allclose(down(pixels), features, atol=1e-5)
    kernel = F.pixel_shuffle(up.weight.transpose(0, 1).flip(2, 3), 4)
    assert torch.allclose(up(features), F.conv_transpose2d(features, kernel, stride=4), atol=1e-5)


@pytest.mark.parametrize(("game", "mirrors"), [("seaquest", True), ("road_runner", False), (None, False)])
def test_augmentation_moves_everything_together_and_mirrors_only_symmetric_games(game, mirrors):
    planes = torch.zeros(64, 1, 84, 84, dtype=torch.uint8)
    planes[..., 30, 20] = 255
    moved, flips = augment(
        {"image": planes, "mask": planes, "target": planes},
        Augmentation(4, flips=True),
        game and world_named(game),
        False,
    )
    assert torch.equal(moved["image"], moved["mask"]) and torch.equal(moved["image"], moved["target"])
    _, _, rows, columns = moved["image"].nonzero().T
    assert bool(flips.any()) == mirrors and moved["image"].sum() == 64 * 255
    assert (rows - 30).abs().max() == 4 == (columns - torch.where(flips, 63, 20)).abs().max()


@pytest.mark.parametrize("name", ["default", "paper"])
def test_a_loss_never_reads_values_on_the_host_as_a_cuda_graph_requires(trial_path, name):
    recipe = gaze_recipe(name, "ms_pacman")
    model = GazeModel(recipe.pipeline, recipe.architecture, "ms_pacman").to("meta")
    sampler = sampling.Sampler(np.arange(9))
    task = GazeTask(model, FrameSet([open_trial(trial_path)], recipe.pipeline), recipe, sampler, np.arange(0))
    task.loss({key: value.to("meta") for key, value in task.draw(4).items()})["loss"].backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize("shape", [(6, 12), (12, 6)])
def test_the_optimiser_equals_pytorchs_muon_up_to_its_bfloat16(shape):
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Linear(*shape[::-1]) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    start = ours.weight.detach().clone()
    optimiser = Optimiser(ours, Schedule(learning_rate=0.01, muon_gain=2, weight_decay=2), torch.device("cpu"))
    reference = torch.optim.Muon([theirs.weight], lr=0.02, weight_decay=2, momentum=0.9)
    for _ in range(3):
        ours.weight.grad = torch.randn(shape)
        theirs.weight.grad = ours.weight.grad.clone()
        optimiser.step()
        reference.step()
    assert (ours.weight - theirs.weight).norm() < 0.03 * (theirs.weight - start).norm()


def test_layers_of_one_shape_are_updated_as_if_alone():
    torch.manual_seed(0)
    together = torch.nn.ModuleList(torch.nn.Conv2d(3, 5, 3) for _ in range(3)).to(memory_format=torch.channels_last)
    alone = copy.deepcopy(together)
    for index, (first, second) in enumerate(zip(together, alone)):
        first.weight.grad = second.weight.grad = 10**index * torch.randn_like(first.weight)
    for model in (together, *alone):
        Optimiser(model, Schedule(), torch.device("cpu")).step()
    torch.testing.assert_close(together.state_dict(), alone.state_dict())


def test_rows_are_idle_only_once_they_have_long_had_no_gradient():
    layer = torch.nn.Linear(4, 3)
    optimiser, idle = Optimiser(layer, Schedule(), torch.device("cpu")), []
    for step in range(400):
        layer.weight.grad = torch.ones(3, 4) * torch.tensor([[1], [step < 10], [step % 200 == 0]])
        optimiser.step()
        idle.append([rows.tolist() for rows in optimiser.idle().values()])
    assert not any(idle[:200]) and idle[-1] == [[False, True, False]]


def test_resident_and_streamed_rows_agree():
    parts = [np.arange(n * 3, dtype=np.float32).reshape(n, 3) + n for n in (5, 1, 5000)]
    rows, index = Rows(parts), torch.tensor([[0, 4], [5, 6], [5005, 4200]])
    streamed = rows[index]
    rows.move(torch.device("cpu"))
    assert torch.equal(streamed, rows[index]) and np.array_equal(streamed, np.concatenate(parts)[index])


def test_weighted_sampling_flattens_the_middle_and_is_constant_outside():
    kl = np.random.default_rng(0).gamma(2, 0.5, 50_000)
    weights = sampling.sampling_weights(kl)
    drawn = kl[sampling.Sampler(np.arange(len(kl)), weights=weights)(200_000)]
    counts = np.histogram(drawn, 10, (1, 3))[0]
    assert counts.max() < 1.1 * counts.min() and weights.mean() == pytest.approx(1)
    assert set(weights[kl < 1]) == {weights.min()} and set(weights[kl > 3]) == {weights.max()}


def test_weighted_sampling_is_offered_for_games(trial_path, tmp_path):
    recipe = tiny_recipe().gaze
    plain = train_gaze(trial_path, tmp_path / "plain", recipe=recipe)
    weighted = train_gaze(trial_path, tmp_path / "weighted", recipe=replace(recipe, weighted_sampling=True))
    assert (tmp_path / "weighted" / "sampling.png").stat().st_size > 5_000
    assert not torch.equal(plain.network.head.weight, weighted.network.head.weight)


def test_a_killed_run_resumes_to_the_weights_of_one_that_never_stopped(trial_path, tmp_path):
    arguments = "gaze", "train", "--data", trial_path, "--steps", 250, "--batch-size", 2, "--out"
    # A test run that was started in the background passes on an ignored Ctrl-C.
    options = {"stderr": subprocess.PIPE, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    for stop in (signal.SIGKILL, signal.SIGINT):
        run = subprocess.Popen(arguments_for(*arguments, tmp_path / "a"), env=environment(), text=True, **options)
        while not run.stderr.readline().startswith("Step"):
            assert run.poll() is None
        while not any((tmp_path / "a").rglob(PROGRESS)):
            time.sleep(0.01)
        run.send_signal(stop)
        assert "Traceback" not in run.communicate()[1]
    with pytest.raises(UserError, match="has not finished"):
        GazeModel.load(tmp_path / "a")
    assert "Continuing" in command(*arguments, tmp_path / "a").stderr
    command(*arguments, tmp_path / "b")
    assert len({(tmp_path / run / "weights.safetensors").read_bytes() for run in "ab"}) == 1


def test_a_run_folder_is_protected(trained, trial_path, tmp_path):
    with pytest.raises(UserError, match="already holds a finished run"):
        train_gaze(trial_path, trained)
    with pytest.raises(KeyboardInterrupt), claim(tmp_path, {"seed": 0}, False) as run:
        run.save_progress({}, {})
        with pytest.raises(UserError, match="Another run"), claim(tmp_path, {"seed": 0}, True):
            pass
        raise KeyboardInterrupt
    with pytest.raises(UserError, match="differs in: seed"), claim(tmp_path, {"seed": 1}, False):
        pass
    with pytest.raises(UserError, match="Cannot write to"):
        train_gaze(trial_path, tmp_path / ".lock" / "under a file")


def test_a_full_disk_leaves_the_old_checkpoint_whole(trained, tmp_path, monkeypatch):
    shutil.copytree(trained, tmp_path / "copy")
    before = {path: path.read_bytes() for path in (tmp_path / "copy").glob("*.*")}

    def full(path, *_, **__):
        path.write_bytes(b"{")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    with pytest.raises(OSError, match="No space"):
        GazeModel(Pipeline(), {"name": "equivariant"}).save(tmp_path / "copy")
    assert {path: path.read_bytes() for path in (tmp_path / "copy").glob("*.*")} == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3}, "Upgrade gazegym"),
        ({"format": None}, "no format version"),
        ({"weights_sha256": "0"}, "cut or damaged"),
        ({"architecture": {"name": "equivariant", "width": 8}}, "is damaged"),
        ({"pipeline": {"stack": 0}}, "stack must be"),
        ({"pipeline": None}, "is damaged"),
    ],
)
def test_a_damaged_or_newer_checkpoint_is_named(trained, tmp_path, change, message):
    shutil.copy(trained / "weights.safetensors", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(json.loads((trained / "config.json").read_text()) | change))
    with pytest.raises(UserError, match=f"{tmp_path.name}.*{message}"):
        GazeModel.load(tmp_path)


def test_a_trial_without_gaze_is_refused_with_the_fix(tmp_path):
    with pytest.raises(UserError, match=r"No frame to use has gaze.*--method no-gaze"):
        train_gaze(write_trial(tmp_path, frames=20, gaze=False), tmp_path / "out")
