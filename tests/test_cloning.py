from dataclasses import replace

import numpy as np
import pytest
import torch

from agents.cloning import CloningTask, clone
from agents.demonstrations import Demonstrations
from agents.method import method_name, method_names
from agents.networks.heads import JoystickHead
from agents.play import play
from agents.player import BUNDLED, Player
from agents.recipes import Calibration
from envs.atari.games import ACTIONS, BUTTON, MIRRORED
from envs.atari.protocol import Protocol
from envs.errors import UserError
from envs.trials.search import open_trial
from gaze import model
from gaze.model import tensors
from gaze.storage import checkpoint
from gaze.training.frames import FrameSet
from support import tiny_recipe, write_trial

SHORT = Protocol(max_frames=900)


def test_cloning_beats_the_majority_action_on_an_unseen_trial(trial_path, tmp_path):
    recipe = tiny_recipe(steps=300, frames=4, validation=0, calibration=None)
    player = clone("seaquest", trial_path, tmp_path / "run", recipe=recipe, gaze="seaquest")
    frames = FrameSet([open_trial(write_trial(tmp_path, frames=420, seed=1))], player.pipeline)
    chosen = player(frames.gather(torch.arange(420), ["image"])).argmax(dim=1).numpy()
    assert np.mean(chosen == frames.actions) > 0.65 > np.bincount(frames.actions).max() / 420


@pytest.mark.parametrize("method", method_names())
def test_every_method_trains_reloads_and_is_fit_for_a_cuda_graph(trial_path, tmp_path, method):
    recipe = tiny_recipe(steps=2, method=method)
    player = clone("seaquest", trial_path, tmp_path, recipe=recipe)
    frames = FrameSet([open_trial(trial_path)], player.pipeline)
    batch = frames.gather(torch.arange(200, 600, 50), player.pipeline.channels)
    assert torch.equal(player(batch), Player.load(tmp_path)(batch))
    assert (player.gaze is not None) == player.method.needs_gaze_network
    masks = len(player.mask(batch).unique(dim=0))
    assert (masks == 1) == (not player.method.masked or method in ("uniform-mask", "mean-mask"))

    shown = Demonstrations(player, frames, np.arange(9), recipe.augmentation, recipe.human_masks)
    task = CloningTask(player, shown, recipe, np.arange(0))
    player.method.scaffold = player.method.make_scaffold(32)
    player.to("meta")
    assert task.loss({name: value.to("meta") for name, value in task.draw(4).items()})["loss"].requires_grad


def test_the_paper_recipe_has_the_published_settings(trial_path, tmp_path):
    player = clone("seaquest", trial_path, tmp_path, recipe=tiny_recipe("paper", steps=2))
    assert (player.pipeline.frame_skip, player.pipeline.spacing, player.frames) == (1, 1, 1)
    branch = 32 * (64 + 1) + 64 * (32 * 16 + 1) + 64 * (64 * 9 + 1)
    assert sum(p.numel() for p in player.policy.parameters()) == 2 * branch + 512 * 3137 + 18 * 513


def test_the_papers_spellings_name_methods():
    assert [method_name(name) for name in ("NoGaze", "Masking+Image", "CGL")] == ["no-gaze", "masking-image", "cgl"]


def test_mirrored_actions_swap_left_and_right():
    swapped = [name.replace("LEFT", "x").replace("RIGHT", "LEFT").replace("x", "RIGHT") for name in ACTIONS]
    assert [ACTIONS[action] for action in MIRRORED] == swapped


def test_targets_stay_within_their_episode():
    targets = JoystickHead(None).targets(np.array([3, 3, -1, 1, 1]), np.array([0, 0, 0, 3, 3]), window=4)
    assert targets[[0, 1, 3]].argmax(axis=1).tolist() == [3, 3, 1] and targets[0].max() == 1


def test_calibration_cools_the_stick_and_balances_the_button():
    head, fires = torch.nn.Linear(1, 18), np.array(BUTTON, bool)
    targets = JoystickHead(None).targets(np.array([3] * 6 + [4] * 3 + [11]), np.zeros(10, int), 1)
    stick = np.array([0.7 if "RIGHT" in a else 0.3 for a in ACTIONS]) * [
        a.removesuffix("FIRE") in ("RIGHT", "LEFT") for a in ACTIONS
    ]
    head.bias.data = torch.tensor((stick + 1e-9) * np.where(fires, 0.1, 0.9)).log().float()
    joystick = JoystickHead(None)
    joystick.prepare(targets, Calibration(temperature=0.5, stick_prior=0))
    joystick.finish(head)
    odds = head(torch.zeros(1)).softmax(dim=0).detach().numpy()
    assert odds[[3, 11]].sum() == pytest.approx(0.49 / 0.58, abs=1e-3) and odds[fires].sum() == pytest.approx(
        0.5, abs=0.05
    )


def test_single_and_batched_play_see_the_same_and_give_the_same_logits():
    player = Player.load("ms_pacman-bc")
    wrapped = player.gaze.wrap(player.pipeline.make_env("ms_pacman").unwrapped)
    wrapped.reset(seed=3)
    singles = [wrapped.step(3)[0] for _ in range(90)][-12:]
    batch = tensors(player.pipeline.batch(singles), player.device)
    assert np.abs(player.mask(batch).numpy().astype(int) - [each["mask"] for each in singles]).max() <= 1
    alone = torch.cat(
        [player({name: torch.tensor(each[name][None]) for name in ("image", "mask")}) for each in singles]
    )
    assert torch.allclose(player(batch), alone, atol=0.02)


def test_a_games_score_depends_on_its_seed_alone():
    player, seen = Player.load("seaquest-bc"), {}

    def watcher(name):
        return lambda frame, *_: seen.setdefault(name, []).append(frame.tobytes())

    together = play(player, 6, seed=10, protocol=SHORT, workers=2, watch=watcher("together"))
    alone = [play(player, 1, seed=10 + i, protocol=SHORT, watch=watcher(i)).scores[0] for i in range(6)]
    assert together.scores == alone and len(set(alone)) > 1 and together.frames == 6 * 900
    assert seen["together"] == seen[0]


def test_the_bundled_clone_plays_far_better_than_chance():
    assert np.mean(play(Player.load("seaquest-bc"), 4, workers=1).scores) > 200


def test_checkpoints_for_another_game_are_refused(trial_path, tmp_path):
    with pytest.raises(UserError, match="plays seaquest, not pong"):
        Player.load("seaquest-bc", game="Pong")
    with pytest.raises(UserError, match="predicts gaze for ms_pacman"):
        clone("seaquest", trial_path, tmp_path, recipe=tiny_recipe(), gaze="ms_pacman")
    with pytest.raises(UserError, match="holds a gaze model"):
        Player.load(model.BUNDLED / "seaquest")


def test_a_stopped_run_keeps_its_finished_gaze_network(trial_path, tmp_path, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CloningTask, "loss", interrupt)
        clone("seaquest", trial_path, tmp_path, recipe=tiny_recipe())
    assert "Gaze:" in capsys.readouterr().err
    with pytest.raises(UserError, match="differs in: frames"):
        clone("seaquest", trial_path, tmp_path, recipe=replace(tiny_recipe(), frames=2))
    clone("seaquest", trial_path, tmp_path, recipe=tiny_recipe())
    assert "Gaze:" not in capsys.readouterr().err


@pytest.mark.parametrize("folder", [*BUNDLED.iterdir(), *model.BUNDLED.iterdir()], ids=lambda path: path.name)
def test_bundled_checkpoints_are_small_and_say_where_they_came_from(folder):
    with checkpoint.opened(folder, "policy", "gaze") as (config, _):
        provenance = config["provenance"]
    assert sum(path.stat().st_size for path in folder.iterdir()) < 5e6
    assert provenance["command"].startswith("python -m") and " /" not in provenance["command"]
    assert any(name in provenance["licence"][0] for name in ("CC BY 4.0", "Unlicense"))


def test_without_gaze_the_suggested_method_works_in_the_same_folder(tmp_path):
    label = write_trial(tmp_path, frames=60, gaze=False)
    with pytest.raises(UserError, match="--method no-gaze"):
        clone("seaquest", label, tmp_path / "run", recipe=tiny_recipe())
    assert clone("seaquest", label, tmp_path / "run", recipe=tiny_recipe(method="no-gaze")).gaze is None
