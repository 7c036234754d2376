"""Files in ``released/`` were written by version 0.1.0, and ``expected.json`` holds what it read from them."""

import json
import shutil

import pytest
import torch
from stable_baselines3 import PPO

from agents.cloning import clone
from agents.player import Player
from agents.playing.outsiders import load_agent
from agents.sb3 import to_player
from envs.trials.search import open_trial
from gaze import GazeModel
from gaze.storage.provenance import TRAINED, seen_as
from support import ROOT, tiny_recipe

RELEASED = ROOT / "tests" / "released"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


@pytest.mark.parametrize(
    "load",
    [
        lambda: Player.load(RELEASED / "policy"),
        lambda: load_agent(RELEASED / "ppo.zip", "seaquest"),
        lambda: to_player(PPO.load(RELEASED / "ppo.zip", device="cpu")),
    ],
    ids=["checkpoint", "zip", "PPO.load"],
)
def test_a_policy_gives_the_logits_that_it_gave(load):
    player = load()
    env = player.make_env()
    env.reset(seed=0)
    batch = {"image": torch.tensor([env.step(5)[0]["image"] for _ in range(60)][-1][None])}
    assert player(batch)[0].tolist() == pytest.approx(EXPECTED["logits"], abs=1e-4)
    assert int(player.mask(batch).sum()) == pytest.approx(EXPECTED["mask_sum"], rel=1e-4)


def test_a_trial_opens_whole_and_its_gaze_model_knows_it():
    trial = open_trial(RELEASED / "trial")
    recording = trial.read()
    assert recording.labels.action.tolist() == EXPECTED["actions"] and trial.facts.world.name == "seaquest"
    assert recording.frame(23).sum() == EXPECTED["pixel_sum"]
    assert seen_as(GazeModel.load(RELEASED / "policy" / "gaze").provenance, trial) == TRAINED


def test_a_run_can_be_overwritten_with_its_gaze_network(tmp_path):
    run = shutil.copytree(RELEASED / "policy", tmp_path / "run")
    clone("seaquest", RELEASED / "trial", run, recipe=tiny_recipe(steps=1), overwrite=True)
    assert GazeModel.load(run / "gaze").provenance["steps"] == 1 == Player.load(run).provenance["steps"]
