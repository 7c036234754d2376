import shutil

import av
import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv
from study_code import DOT, write_dots

from agents.cloning import clone
from agents.player import Player
from agents.recipes import policy_recipe
from envs.common.settings import with_settings
from envs.errors import UserError
from envs.trials.search import open_trial
from envs.worlds import world_named
from evaluate import comparison, game_gaze
from evaluate.attention.command import describe, score_attention
from evaluate.attention.maps import METHODS, untrained
from gaze.model import GazeModel
from gaze.training.frames import FrameSet

SMALL = ["gaze.pipeline.size=32,32", "schedule.batch_size=16", "gaze.schedule.batch_size=8", "validation_games=0"]


def dot_clone(data, out, *settings, seed=0):
    recipe = with_settings(policy_recipe("default", world_named(DOT)), [*SMALL, "gaze.schedule.steps=2", *settings])
    clone(DOT, data, out, recipe=recipe, seed=seed)
    return out


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A trial to train on, one to choose the weights, and one that no model sees."""
    root = tmp_path_factory.mktemp("dots")
    folders = ("study/train", "study/val", "new")
    return {name.split("/")[-1]: write_dots(root / name, 12, seed) for seed, name in enumerate(folders)}


@pytest.fixture(scope="module")
def plain(data, tmp_path_factory):
    return dot_clone(
        data["train"], tmp_path_factory.mktemp("plain"), "method=no-gaze", "frames=1", "schedule.steps=100"
    )


@pytest.fixture(scope="module")
def masked(data, tmp_path_factory):
    return dot_clone(data["train"].parents[1], tmp_path_factory.mktemp("masked"), "schedule.steps=2")


@pytest.mark.parametrize("by", METHODS)
def test_a_map_peaks_on_what_the_policy_reads_and_ignores_what_it_does_not(by):
    image = torch.zeros(1, 2, 84, 84)
    image[0, :, 20:23, 60:63] = image[0, :, 70:73, 10:13] = 255

    def decide(image, mask):
        return image[:, :, :42].amax(dim=(2, 3))

    heat = METHODS[by](decide, image, torch.ones(1, 1, 84, 84))[0]
    assert np.abs(np.subtract(divmod(int(heat.argmax()), 84), (21, 61))).max() <= 3
    assert heat[50:].max() < 1e-4 * heat.max()


def test_a_clone_that_follows_the_dot_looks_where_the_player_does_and_is_filmed(plain, data, tmp_path):
    result = score_attention(plain, data=data["new"], most=48, video=tmp_path / "film.mp4")
    assert result["nss"] > result["mean_map"]["nss"] + 1 and result["held_out"] and result["frames"] == 48
    assert result["untrained"]["nss"] != result["nss"] and "mask" not in result and "untrained" in describe(result)
    with av.open(tmp_path / "film.mp4") as film:
        assert [frame.width / frame.height for frame in film.decode()] == [2] * 48
    assert score_attention(plain, data=data["new"], by="perturbation", most=2)["nss"] > 2


def test_the_untrained_floor_keeps_only_the_gaze_network(masked):
    player = Player.load(masked)
    before, after = player.state_dict(), untrained(player, 0).state_dict()
    same = {name for name in before if torch.equal(before[name], after[name])}
    assert {name for name in before if name.startswith("gaze.")} <= same
    assert not any(name.startswith("policy.") and name.endswith("weight") for name in same)


def test_an_ordinary_sb3_agent_gets_a_map(trial_path, tmp_path):
    class Stacked(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), gym.spaces.Discrete(18)

    options = {"n_steps": 2, "batch_size": 2, "policy_kwargs": {"ortho_init": False}}
    PPO("CnnPolicy", DummyVecEnv([Stacked]), **options).save(tmp_path / "agent.zip")
    result = score_attention(tmp_path / "agent.zip", "seaquest", trial_path, most=16)
    assert result["nss"] not in (0, result["untrained"]["nss"]) and result["motion"]["nss"] > 1


def test_trials_that_trained_a_model_or_chose_its_weights_are_left_out_or_named(masked, data, tmp_path):
    for name, label in data.items():
        for path in label.parent.iterdir():
            shutil.copy(path, tmp_path / f"copy of {name}{path.suffix}")
    resaved = tmp_path / "copy of train.txt"
    resaved.write_bytes(resaved.read_bytes().replace(b"\n", b"\r\n"))
    model = GazeModel.load(masked)
    mixed = game_gaze.score_model(model, tmp_path)
    assert (mixed["trials"], mixed["left_out"]) == (["copy of new"], ["copy of train", "copy of val"])
    assert mixed["held_out"] and mixed["nss"] == game_gaze.score_model(model, data["new"])["nss"]
    for name, words in {"train": "was trained on copy of train", "val": "copy of val chose the model's"}.items():
        seen = game_gaze.score_model(model, tmp_path / f"copy of {name}.txt")
        assert not seen["held_out"] and words in game_gaze.describe(seen)
    assert score_attention(masked, data=resaved, most=2)["trained_on"] == ["copy of train"]


def test_anyones_maps_score_as_the_model_that_made_them(masked, data, tmp_path):
    model, label = GazeModel.load(masked), data["new"]
    frames = FrameSet([open_trial(label)], model.pipeline)
    maps = model.predict(frames.gather(torch.arange(len(frames)), ["image"]))
    np.save(path := tmp_path / f"{label.stem}.npy", 7 * frames.prepared[0].planes["target"][:, 0].astype(float))
    perfect = game_gaze.score_files(tmp_path, label)
    assert perfect["cc"] > 0.9 and perfect["frames"] == len(frames)
    np.save(path, maps)
    assert game_gaze.score_files(path, label)["cc"] == pytest.approx(
        game_gaze.score_model(model, label)["cc"], abs=0.05
    )
    for wrong, words in ((maps[:5], "has 5 maps, but its trial has 144"), (np.log(maps), "not logits")):
        np.save(path, wrong)
        with pytest.raises(UserError, match=words):
            game_gaze.score_files(path, label)


def test_compare_judges_single_policies_over_games_and_groups_over_seeds(plain, masked, tmp_path):
    player = Player.load(plain)
    for name in "abc":
        player.critic.bias.data += 1  # Other weights, and the same play.
        player.save(tmp_path / "seeds" / name)
    names = ["random", str(plain), str(tmp_path / "seeds"), f"{plain},{masked}"]
    result = comparison.compare(names, episodes=12, out=tmp_path / "page.html", workers=1)
    first, single, folder, pair = result["policies"]
    assert (single["verdict"], single["over"]) == ("better", "games") and single["train_frames"] != []
    assert single["difference"].value == pytest.approx(np.mean(single["scores"]) - np.mean(first["scores"]))
    assert folder["scores"] == 3 * single["scores"] and pair["verdict"] == "too few seeds to tell"
    assert (tmp_path / "page.html").read_text().count("data:image/png") == 2
    with pytest.raises(UserError, match="once"):
        comparison.compare(["random", f"{plain},{shutil.copytree(plain, tmp_path / 'copy')}"])
