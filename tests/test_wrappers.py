import subprocess
import sys
import zlib
from dataclasses import replace

import cv2
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from benchmarks.plain import plain_itti_koch
from envs.atari.protocol import Protocol
from envs.errors import UserError
from envs.trials.search import open_trial
from gaze import GazeModel, metrics
from gaze.training.frames import FrameSet
from support import environment, write_trial
from wrappers import Foveation, FrameStack, GazeMask, IttiKochSaliency, OpticalFlow, Pipeline
from wrappers.cache import prepare
from wrappers.itti_koch import itti_koch, peak_gains

EVERYTHING = Pipeline(channels=("image", "motion", "saliency"))


def redness():
    return lambda observation: observation["rgb"][..., 0]


sys.modules["predictors"] = type(sys)("predictors")
sys.modules["predictors"].redness = redness
WRAPPERS = {
    "image": FrameStack,
    "motion": OpticalFlow,
    "saliency": IttiKochSaliency,
    "mask": lambda env: GazeMask(env, predictor="predictors:redness"),
    "foveated": lambda env: Foveation(GazeMask(FrameStack(env), predictor="predictors:redness")),
}


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
@pytest.mark.parametrize("channel", WRAPPERS)
@pytest.mark.parametrize("source", ["game", "clip"])
def test_each_wrapper_works_alone_and_survives_its_spec(channel, source, watched_data):
    if source == "game":
        env = WRAPPERS[channel](gym.make("ale_py:ALE/Breakout-v5", repeat_action_probability=0))
    else:
        env = WRAPPERS[channel](gym.make("gazegym/DrivingClip-v0", clip=str(watched_data / "training" / "c0.mp4")))
    check_env(env, skip_render_check=True, skip_close_check=True)
    copy = gym.make(EnvSpec.from_json(env.spec.to_json()))
    for each in (env, copy):
        each.reset(seed=1)
    for _ in range(4):
        assert np.array_equal(env.step(0)[0][channel], copy.step(0)[0][channel])


def test_a_wrapper_refuses_frames_that_are_not_rgb():
    with pytest.raises(ValueError, match="Expected uint8"):
        FrameStack(gym.make("CartPole-v1"))


def test_stack_and_flow_equal_plain_opencv_and_forget_the_last_episode():
    env = EVERYTHING.make_env("seaquest")
    for seed in (0, 1):
        observation, greys = env.reset(seed=seed)[0], []
        assert not observation["motion"].any()
        for step in range(50):
            grey = cv2.cvtColor(observation["rgb"], cv2.COLOR_RGB2GRAY)
            greys.append(cv2.resize(grey, (84, 84), interpolation=cv2.INTER_AREA))
            assert np.array_equal(observation["image"], [greys[max(0, step - lag)] for lag in (3, 2, 1, 0)])
            last, observation = observation, env.step(5)[0]
        flow = cv2.calcOpticalFlowFarneback(*greys[-2:], None, 0.5, 3, 15, 3, 5, 1.1, cv2.OPTFLOW_FARNEBACK_GAUSSIAN)
        speed = np.linalg.norm(flow, axis=2)
        assert np.abs(last["motion"][0] - 255 * speed / speed.max()).max() < 0.51


@pytest.mark.parametrize(
    "pipeline", [EVERYTHING, replace(EVERYTHING, colour=True, frame_skip=1, spacing=2, max_of_two=False)]
)
def test_the_cache_equals_live_play_bit_for_bit(tmp_path, pipeline):
    # The recording's actions change only on multiples of the frame skip, and it crosses a chunk of the cache.
    trial = open_trial(write_trial(tmp_path, frames=640, restart_at=80))
    frames, live = FrameSet([trial], pipeline), replace(pipeline, frame_skip=1).make_env("seaquest", Protocol(0, 0))
    skipping = pipeline.make_env("seaquest", Protocol(0, 0))
    for index in range(640):
        seen = live.reset()[0] if index in (0, 80) else live.step(frames.actions[index - 1])[0]
        cached = frames.gather(torch.tensor([index]), pipeline.channels)
        assert all(np.array_equal(cached[name][0], seen[name]) for name in pipeline.channels), index
        if index < 168 and index % pipeline.frame_skip == 0:
            seen = skipping.reset()[0] if index in (0, 80) else skipping.step(5)[0]
            assert all(np.array_equal(cached[name][0], seen[name]) for name in pipeline.channels), index


def test_only_the_channels_that_are_read_are_computed():
    assert Pipeline(channels=("motion",)).make_env("pong").reset()[0].keys() == {"rgb", "motion"}


def test_the_cache_follows_its_source_and_mends_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("GAZEGYM_CACHE", str(tmp_path / "cache"))
    label = write_trial(tmp_path, frames=30)
    first = np.array(prepare(open_trial(label), Pipeline()).planes["image"])
    for path in (tmp_path / "cache").rglob("*.np?"):
        path.write_bytes(path.read_bytes()[:1000])
    assert np.array_equal(prepare(open_trial(label), Pipeline()).planes["image"], first)
    label.write_text(label.read_text().replace(",50,0,5,", ",50,0,7,"))
    assert set(prepare(open_trial(label), Pipeline()).labels.action) == {7}


def test_two_runs_can_share_one_cache(trial_path, tmp_path):
    script = (
        "import sys, pathlib, zlib, wrappers.cache as c, envs.trials.search as s;"
        "print(zlib.crc32(c.prepare(s.open_trial(pathlib.Path(sys.argv[1])), c.Pipeline()).planes['image']))"
    )
    options = {"env": environment(GAZEGYM_CACHE=str(tmp_path)), "stdout": subprocess.PIPE}
    runs = [subprocess.Popen([sys.executable, "-c", script, trial_path], **options) for _ in range(2)]
    expected = zlib.crc32(prepare(open_trial(trial_path), Pipeline()).planes["image"])
    assert [int(run.communicate()[0]) for run in runs] == [expected] * 2
    assert len(list(tmp_path.rglob("image.npy"))) == 1


@pytest.mark.parametrize("feature", ["intensity", "colour", "orientation"])
def test_the_odd_one_out_is_most_salient(feature):
    image = np.full((320, 320, 3), 100, np.uint8)
    for row, column in np.ndindex(5, 5):
        odd = (row, column) == (1, 3)
        colour = {"intensity": (255,) * 3 if odd else (130,) * 3, "colour": (220, 60, 20) if odd else (140,) * 3}
        reach = np.array((0, 18) if odd and feature == "orientation" else (18, 0))
        centre = np.array((32 + 64 * column, 32 + 64 * row))
        cv2.line(image, centre - reach, centre + reach, colour.get(feature, (255,) * 3), 7)
    assert np.unravel_index(itti_koch(image, (5, 5)).argmax(), (5, 5)) == (1, 3)


def test_the_n_operator_keeps_one_peak_and_removes_many():
    maps = np.zeros((2, 9, 9), np.float32)
    maps[0, 4, 4] = maps[1, 1::3, 1::3] = 3
    assert peak_gains(maps.reshape(2, -1), 9) * 3 == pytest.approx([1, 0])


def test_a_blank_frame_has_no_saliency():
    assert not itti_koch(np.full((210, 160, 3), 90, np.uint8), (84, 84)).any()


def test_itti_koch_equals_the_plain_version():
    for game in ("seaquest", "ms_pacman", "enduro"):
        frame = Pipeline().make_env(game).reset(seed=0)[0]["rgb"]
        ours, plain = itti_koch(frame, (84, 84)), plain_itti_koch(frame, (84, 84))
        assert np.abs(ours - plain).max() < 0.05 * plain.max()


def test_itti_koch_predicts_real_fixations_as_the_reference_map_does(real_data):
    image = cv2.imread(str(real_data / "metrics" / "image.jpg"))[..., ::-1].copy()
    cells = np.loadtxt(real_data / "metrics" / "fixations.csv", int, delimiter=",", skiprows=1)[:, ::-1]
    assert metrics.nss(itti_koch(image, image.shape[:2]), cells).mean() > 1


def test_foveation_is_sharp_only_near_the_gaze():
    class Noise(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 255, (84, 84, 3), np.uint8, seed=0), gym.spaces.Discrete(1)

        def reset(self, **_):
            return self.observation_space.sample(), {}

    heat = np.zeros((84, 84))
    heat[10, 70] = 1
    seen = Foveation(GazeMask(FrameStack(Noise()), predictor=lambda _: heat)).reset()[0]
    assert seen["foveated"][0, 10, 70] == seen["image"][0, 10, 70]
    assert seen["foveated"][0, 60:, :20].std() < 0.3 * seen["foveated"][0, 7:14, 67:74].std()


def test_cached_targets_are_each_frames_own_blurred_gaze(trial_path):
    prepared = prepare(open_trial(trial_path), Pipeline())
    one_by_one = np.array([prepared.blur(prepared.cells(frame)) for frame in range(len(prepared.labels))])
    peaks = one_by_one.max(axis=(1, 2), keepdims=True)
    assert peaks.any() and np.abs(prepared.planes["target"][:, 0] - 255 * one_by_one / peaks.clip(1e-9)).max() < 0.51


@pytest.mark.parametrize("options", [{"frame_skip": 1, "max_of_two": False}, {"frame_skip": 2}])
def test_a_model_gives_the_same_mask_at_another_frame_skip(options):
    model, masks = GazeModel.load("ms_pacman"), []
    for each in ({"frame_skip": 4}, options):
        env = gym.make("gazegym/Atari-v0", game="ms_pacman", sticky=0, noop_max=0, **each)
        env.reset()
        for _ in range(300 // each["frame_skip"]):
            env.step(3)
        env = model.wrap(env)
        env.reset(options={"state": env.unwrapped.ale.cloneState()})
        masks.append([env.step(3) for _ in range(20 // each["frame_skip"])][-1][0]["mask"])
    assert np.array_equal(*masks)


def test_a_model_gives_the_same_mask_on_ales_own_environment():
    model = GazeModel.load("ms_pacman")
    ours = model.wrap(gym.make("gazegym/Atari-v0", game="ms_pacman", sticky=0, noop_max=0))
    theirs = model.wrap(gym.make("ALE/MsPacman-v5", repeat_action_probability=0, full_action_space=True))
    for env in (ours, theirs):
        env.reset(seed=0)
    for _ in range(20):
        assert np.array_equal(ours.step(3)[0]["mask"], theirs.step(3)[0]["mask"])


def test_a_model_refuses_frames_that_it_was_not_trained_on():
    model = GazeModel.load("seaquest")
    for env in (gym.make("gazegym/Atari-v0", game="seaquest", frame_skip=3), gym.make("ALE/Seaquest-v5", frameskip=8)):
        with pytest.raises(UserError, match="Make it with a frame skip of 4"):
            model.wrap(env)
    image = model.pipeline.make_env("seaquest").reset(seed=0)[0]["image"][None]
    assert np.array_equal(model.predict({"image": image}), model.predict({"image": image.astype(float)}))
    with pytest.raises(UserError, match="from 0 to 255"):
        model.predict({"image": image / 255})


def test_a_confounder_draws_the_same_in_the_cache_as_in_play(trial_path):
    pipeline = Pipeline(frame_skip=1, spacing=1, confounders=("previous-action",))
    frames, live = FrameSet([open_trial(trial_path)], pipeline), pipeline.make_env("seaquest", Protocol(0, 0))
    live.reset()
    shown = [live.step(action)[0]["image"] for action in frames.actions[:299]]
    assert np.array_equal(frames.gather(torch.arange(1, 300), ["image"])["image"], shown)
