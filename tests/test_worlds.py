"""Any environment with pixels, and the user's own code."""

import json
import pickle
import runpy
import subprocess
import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from agents.__main__ import train
from agents.cloning import clone
from agents.demonstrations import Demonstrations
from agents.method import method_names
from agents.networks.heads import BoxHead
from agents.play import play
from agents.player import Player
from agents.recipes import Calibration, PolicyRecipe
from envs.common.plugins import import_code
from envs.common.settings import with_settings
from envs.errors import UserError
from envs.trials.search import find_trials
from envs.worlds import world_from_config, world_named
from evaluate.scores import score
from gaze import GazeDataset
from gaze.recipes import Augmentation
from gaze.training.frames import FrameSet
from support import ROOT, environment, tiny_recipe
from wrappers import Pipeline, RecordTrial

EXAMPLES = ROOT / "docs" / "examples"
SMALL = ["gaze.pipeline.size=24,24", "gaze.pipeline.stack=1", "frames=1"]
import_code(str(EXAMPLES / "own_env.py"))


class Stepped(gym.ActionWrapper):
    """Chase with three actions, numbered from -1: left, wait and right."""

    def __init__(self):
        super().__init__(gym.make("Chase-v0"))
        self.action_space, self.metadata = gym.spaces.Discrete(3, start=-1), {"render_modes": [], "mirror": [2, 1, 0]}

    def action(self, action):
        return np.float32([action, 0])


class Blind(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, actions=2):
        self.action_space = gym.spaces.MultiBinary(actions) if actions > 2 else self.action_space

    def reset(self, *, seed=None, options=None):
        return 0, {}


gym.register("Stepped-v0", lambda: Stepped())
gym.register("Blind-v0", Blind)


def chase(env):
    return np.clip((env.unwrapped.goal - env.unwrapped.place) / 4, -1, 1).astype(np.float32)


def record(folder, episodes, name="Chase-v0", act=chase, gaze=True):
    """The mean score."""
    total, inner = 0, gym.make(name)
    if not gaze:
        see = inner.unwrapped.see
        inner.unwrapped.see = lambda: (see()[0], {})
    with RecordTrial(inner, folder) as env:
        for seed in range(episodes):
            env.reset(seed=100 + seed)
            total += sum(env.step(act(env))[1] for _ in range(20))
    return total / episodes


@pytest.fixture(scope="module")
def chased(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chased")
    record(folder, 3)
    return folder


def test_a_continuous_clone_without_gaze_comes_near_its_demonstrator(tmp_path):
    shown = record(tmp_path / "data", 80, gaze=False)
    train("Chase-v0", tmp_path / "run", tmp_path / "data", steps=250, validation_games=0, set=SMALL)
    cloned, random = (score("Chase-v0", 20, policy, workers=1) for policy in (tmp_path / "run", "random"))
    assert cloned["mean"] > 0.7 * shown > 3 * random["mean"]
    assert (cloned["method"], cloned["sticky"], cloned["frames"]) == ("no-gaze", 0, 400)
    assert "whole episodes of Chase-v0" in cloned["protocol"]


@pytest.mark.parametrize("method", method_names())
def test_every_method_clones_continuous_actions(chased, tmp_path, method):
    recipe = with_settings(tiny_recipe(steps=1, game="Chase-v0", method=method), SMALL)
    player = clone("Chase-v0", str(chased), str(tmp_path), recipe=recipe)
    env = player.make_env()
    observation = env.reset(seed=0)[0]
    assert env.action_space.contains(player.act(observation))
    same = (each.act(observation, deterministic=True) for each in (player, Player.load(str(tmp_path))))
    assert np.array_equal(*same)


def test_discrete_actions_that_start_anywhere_are_cloned_and_played(tmp_path):
    record(tmp_path / "data", 2, "Stepped-v0", lambda env: -1)
    recipe = with_settings(
        tiny_recipe(steps=30, game="Stepped-v0", method="no-gaze"), [*SMALL, "augmentation.flips=false"]
    )
    player = clone("Stepped-v0", tmp_path / "data", tmp_path / "run", recipe=recipe)
    env = player.make_env()
    observation = env.reset(seed=0)[0]
    before = env.unwrapped.inner.unwrapped.place[0]
    env.step(player.act(observation, deterministic=True))
    assert env.unwrapped.inner.unwrapped.place[0] == before - 2


@pytest.mark.parametrize(
    ("game", "action", "mirrored"),
    [("seaquest", 3, 4), ("Stepped-v0", 0, 2), ("Chase-v0", [0.5, 0.25], [-0.5, 0.25])],
)
def test_a_mirrored_frame_gets_the_mirrored_action(chased, game, action, mirrored):
    player = Player(game, Pipeline(frame_skip=1, size=(24, 24)), {"name": "equivariant"}, "no-gaze")
    frames = FrameSet(find_trials(chased), player.pipeline)
    frames.actions = np.array([action] * len(frames))
    shown = Demonstrations(player, frames, np.array([5]), Augmentation(flips=True), 0)
    batch = shown.draw(32)
    varied = shown.vary(batch)
    flipped = (varied["image"] == batch["image"].flip(3)).flatten(1).all(dim=1)
    taken = player.action_head.best(varied["actions"]).tolist()
    assert taken == [mirrored if flip else action for flip in flipped] and 0 < flipped.sum() < 32


def test_continuous_actions_of_any_scale_are_learned_alike_and_stay_in_bounds():
    head, layer = (
        BoxHead(gym.spaces.Box(np.float32([0, -np.inf]), np.float32([1e-3, np.inf])), None),
        torch.nn.Linear(2, 2),
    )
    inputs = torch.rand(200, 2, generator=torch.Generator().manual_seed(0))
    actions = (inputs * torch.tensor([1e-3, 500]) + torch.tensor([0, 7000])).numpy()
    head.prepare(actions, Calibration())
    optimiser = torch.optim.SGD(layer.parameters(), 0.9)
    for _ in range(300):
        optimiser.zero_grad()
        head.loss(layer(inputs), torch.tensor(actions)).backward()
        optimiser.step()
    head.finish(layer)
    head.fit_noise(layer(inputs), actions)
    drawn = head.sample(layer(inputs), [np.random.default_rng(seed) for seed in range(200)])
    assert (np.abs(drawn - actions).max(axis=0) < [5e-5, 25]).all() and 0 <= drawn[:, 0].min() < drawn[
        :, 0
    ].max() <= 1e-3
    assert np.allclose(head.sample(layer(inputs[7:8]), [np.random.default_rng(7)]), drawn[7])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Blind-v0", "shows no pixels"),
        ("Blind-v0(actions=3)", "needs Discrete or Box"),
        ("Blind-v0(colour=1)", "Cannot make Blind-v0"),
        ("Blind-v0(__import__('os'))", "Cannot read the keywords"),
        ("Chase-v7", "Did you mean Chase-v0"),
    ],
)
def test_an_environment_that_cannot_work_gets_one_error(name, message):
    with pytest.raises(UserError, match=message):
        world_named(name)


def test_a_world_survives_json_and_its_keys_add_up():
    world = world_named("Chase-v0(max_episode_steps=7)")
    again = world_from_config(json.loads(json.dumps(world.config(), allow_nan=False)))
    assert again == world and play(lambda frame: again.idle, 2, game=again, workers=1).frames == 14
    assert again.action_for({"a", "down", "q"}).tolist() == [-1, 1] and again.action_for({"q"}) is None


def test_a_users_method_and_networks_train_and_a_checkpoint_never_imports_them(chased, tmp_path, monkeypatch):
    networks = {"network": f"{EXAMPLES}/own_networks.py:SmallPolicy", "gaze_network": "own_networks:SmallGaze"}
    options = {"steps": 1, "gaze_steps": 1, "validation_games": 1, "set": [*SMALL, "method_options.floor=0.5"]}
    train("Chase-v0", tmp_path, chased, method=f"{EXAMPLES}/own_method.py:Dimmed", **networks, **options)
    player = Player.load(tmp_path)
    assert (player.method.floor, type(player.gaze.network).__name__) == (0.5, "SmallGaze")
    monkeypatch.delitem(sys.modules, "own_method")
    with pytest.raises(UserError, match="Add --import own_method"):
        Player.load(tmp_path)
    named = world_from_config({**player.world.config(), "id": "own_method:Chase-v0"})
    with pytest.raises(UserError, match="Add --import"):
        named.make()
    assert "own_method" not in sys.modules


def test_the_console_command_works_beside_the_users_own_packages(tmp_path):
    for package in ("envs", "agents"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("from .chase import Chase\nprint('registered')\n")
    (tmp_path / "envs" / "chase.py").write_text((EXAMPLES / "own_env.py").read_text())
    script = tmp_path / "bin" / "gazegym"
    script.parent.mkdir()
    script.write_text("from envs.common.console import main\nmain()\n")
    words = "evaluate --import envs --game Chase-v0 --policy random --episodes 8 --workers 2 --json".split()  # noqa: SIM905
    run = subprocess.run(
        [sys.executable, script, *words], capture_output=True, text=True, cwd=tmp_path, env=environment()
    )
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout)["scores"] == score("Chase-v0", 8, "random", workers=1)["scores"]


def test_settings_reach_every_kind_of_field():
    settings = "schedule.learning_rate=1e-3 schedule.steps=2e3 calibration=none architecture.width=8 method=cgl"
    pipeline = "gaze.pipeline.frame_skip=3 gaze.pipeline.spacing=6 gaze.pipeline.channels=motion,image"
    recipe = with_settings(PolicyRecipe(), f"{settings} {pipeline} gaze.pipeline.colour=False".split())
    assert (recipe.schedule.learning_rate, recipe.schedule.steps, recipe.calibration) == (0.001, 2000, None)
    assert recipe.gaze.pipeline == Pipeline(("image", "motion"), frame_skip=3, spacing=6)
    assert (recipe.architecture, recipe.method) == ({"name": "equivariant", "width": 8}, "cgl")
    with pytest.raises(UserError, match=r"Did you mean schedule\.learning_rate"):
        with_settings(recipe, ["schedule.learningrate=1"])


@given(
    st.sampled_from(["frames", "schedule", "schedule.optimiser", "gaze.pipeline.size", "human_masks", "frames.x"]),
    st.text("0123456789.,-e()[]{}:'adamTrue ", max_size=8),
)
def test_any_setting_is_applied_with_its_type_or_refused(path, text):
    try:
        recipe = with_settings(PolicyRecipe(), [f"{path}={text}"])
    except UserError:
        return
    assert type(recipe.frames) is int and type(recipe.human_masks) is float and len(recipe.gaze.pipeline.size) == 2
    assert replace(recipe.schedule, optimiser="muon") == PolicyRecipe().schedule


def test_the_dataset_shows_what_play_does_and_feeds_workers(chased):
    data = GazeDataset(str(chased))
    env = data.pipeline.make_env("Chase-v0")
    env.reset(seed=100)
    for _ in range(5):
        observation, *_, info = env.step(chase(env.unwrapped.inner))
    item = data[5]
    assert np.array_equal(item["image"], observation["image"]) and item["gaze"].sum() == pytest.approx(1)
    assert np.allclose(item["action"], chase(env.unwrapped.inner), atol=1e-5)
    assert np.abs(np.subtract(divmod(int(item["gaze"].argmax()), 48), info["gaze"][::-1])).max() <= 1
    assert len(pickle.dumps(data)) < 20_000 and torch.equal(pickle.loads(pickle.dumps(data))[5]["gaze"], item["gaze"])
    batches = list(torch.utils.data.DataLoader(data, batch_size=25, num_workers=2))
    assert [len(batch["action"]) for batch in batches] == [25, 25, 10]
    assert not set(GazeDataset(chased, split="train").rows) & set(GazeDataset(chased, split="validation").rows)


def test_the_notebook_runs(monkeypatch, tmp_path):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    names = {}
    for cell in json.loads((EXAMPLES / "tour.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["heat"].sum() == pytest.approx(1, abs=1e-4) and names["batch"]["image"].shape == (32, 4, 84, 84)


def test_the_scripted_car_stays_on_the_road_and_looks_at_it(tmp_path):
    pytest.importorskip("Box2D")
    import_code(str(EXAMPLES / "car_racing.py"))
    assert sys.modules["car_racing"].record(tmp_path, 1, max_episode_steps=120)[0] > 50
    recording = find_trials(tmp_path)[0].read()
    x, y = recording.labels.gaze(119)[0].astype(int)
    assert np.ptp(recording.frame(119)[y, x]) < 20 and recording.labels.action.shape == (120, 3)


def test_a_persons_log_of_pong_becomes_a_trial_with_the_logged_rewards(real_data, tmp_path):
    rows = (real_data / "pong-demo" / "actions.csv").read_text().splitlines()[:3_001]
    (log := tmp_path / "log.csv").write_text("\n".join(rows))
    runpy.run_path(EXAMPLES / "replay_actions.py")["record"]("pong", log, tmp_path / "data")
    labels, logged = find_trials(tmp_path / "data")[0].read_labels(), np.genfromtxt(rows, delimiter=",", names=True)
    assert np.array_equal(labels.action[:3_000], logged["action"]) and logged["reward"].any()
    assert np.array_equal(labels.reward[:3_000], logged["reward"])
