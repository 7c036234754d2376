from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO

from agents.finetuning import FinetunePPO, FinetuneRecipe, callbacks, job, make_finetuner
from agents.finetuning.growth import grown
from agents.finetuning.lessons import take_lessons
from agents.finetuning.practice import DRILL_STEPS, Practice, Starts
from agents.finetuning.progress import find_gauges, promise
from agents.finetuning.revival import revive
from agents.finetuning.rewards import Rewards, fitting_power
from agents.finetuning.thinning import chances, draw
from agents.play import play
from agents.player import Player
from agents.sb3 import to_player
from benchmarks.seaquest import Diagnosis, diagnose
from envs.atari.env import AtariEnv
from envs.errors import UserError
from envs.trials import replay
from envs.trials.search import find_trials, open_trial
from envs.worlds import world_named
from wrappers import Pipeline
from wrappers.cache import prepare

SEAQUEST = world_named("seaquest")
TINY = FinetuneRecipe(n_envs=2, n_steps=16, batch_size=32, n_epochs=1, validation_games=1)


class Lamp(gym.Env):
    """The screen is dark or bright, and each has its right answer. An episode pays 8 at best."""

    observation_space = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8)

    def __init__(self, continuous=False):
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)

    def _show(self):
        self.bright = int(self.np_random.integers(2))
        return np.full((16, 16, 3), 200 * self.bright, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 8
        return self._show(), {}

    def step(self, action):
        reward, self.left = float((np.sum(action) > 0) == self.bright), self.left - 1
        return self._show(), reward, not self.left, False, {}


gym.register("Lamp-v0", Lamp)
QUICK = FinetuneRecipe(n_envs=8, n_steps=16, batch_size=64, learning_rate=3e-3, gamma=0.5, warm_up=128, anchor=0)


def lamp_player(continuous=False):
    torch.manual_seed(0)
    pipeline = Pipeline(frame_skip=1, max_of_two=False, stack=1, spacing=1, size=(16, 16))
    network = {"name": "equivariant", "width": 8, "dilations": [1], "hidden": 16}
    return Player(f"Lamp-v0(continuous={continuous})", pipeline, network, "no-gaze").eval()


def tuned_score(recipe, continuous=False, steps=3_072):
    model = make_finetuner(lamp_player(continuous), recipe=recipe, device="cpu").learn(steps)
    return np.mean(play(to_player(model), 32).scores)


@pytest.mark.parametrize("continuous", [False, True])
def test_fine_tuning_improves_a_policy(continuous):
    assert np.mean(play(lamp_player(continuous), 32).scores) < 5 < 6.5 < tuned_score(QUICK, continuous)


def test_exploration_follows_each_actions_spread_and_stays_out_of_play():
    player = lamp_player(continuous=True)
    player.action_head.log_std.data.fill_(-7)
    outputs = player({"image": torch.tensor([0, 200], dtype=torch.uint8)[:, None, None, None].expand(2, 1, 16, 16)})
    player.policy.head.weight.data *= 0.8 / float(outputs.diff(dim=0).abs().detach())
    player.policy.head.bias.data -= player({"image": torch.full((1, 1, 16, 16), 100, dtype=torch.uint8)})[0].detach()
    model = make_finetuner(player, recipe=replace(QUICK, learning_rate=0), device="cpu").learn(256)
    played = model._rollout
    dark = played["actions"][played["observations"][:, 0, 0, 0] == 0]
    assert dark.std() == pytest.approx(0.5 * 0.4, rel=0.3) and to_player(model).action_head.log_std == -7


def test_the_anchor_holds_the_policy_to_the_clone():
    assert tuned_score(replace(QUICK, anchor=20, anchor_half_life=10**9)) < 5


def test_the_warm_up_teaches_the_critic_and_leaves_the_policy_be(monkeypatch):
    model = make_finetuner(lamp_player(), recipe=replace(QUICK, warm_up=3_072), device="cpu")
    callback = callbacks.Every(0, lambda: None)
    monkeypatch.setattr(callback, "_on_step", lambda: model.num_timesteps < 3_072)
    player = to_player(model.learn(100_000, callback))
    assert np.mean(play(player, 32).scores) < 5
    assert model.rollout_buffer.values.mean() == pytest.approx(model.rollout_buffer.returns.mean(), rel=0.2)


@pytest.mark.parametrize("every", [0, 256])
def test_a_policy_whose_units_are_nearly_all_dead_gets_them_back(every):
    player = lamp_player()
    player.policy.dense.bias.data[:] = torch.tensor([1] + [-100] * 15)
    player.policy.trunk.layers[0].bias.data[4:] = -100
    model = make_finetuner(player, recipe=replace(QUICK, revive_every=every), device="cpu").learn(896)
    tuned = to_player(model).policy
    dead = int((tuned.dense.bias < -50).sum()), int((tuned.trunk.layers[0].bias < -50).sum())
    assert dead == ((0, 0) if every else (15, 4))
    moved = tuned.head.weight.detach()[:, 1:] / player.policy.head.weight.detach()[:, 1:] - 1
    assert (moved.abs().median() > 0.01) == bool(every)  # Nothing but decay moves the weights after a dead unit.


def test_revived_units_fire_about_half_the_time_and_hardly_change_the_actions():
    player, generator = Player.load("ms_pacman-bc"), torch.manual_seed(0)
    env = player.make_env()
    env.reset(seed=0)
    seen = [env.step(int(action))[0] for action in torch.randint(9, (240,), generator=generator)][::8]
    batch = {name: torch.tensor(np.stack([each[name] for each in seen])) for name in ("image", "mask")}
    layers, firing = [*player.policy.trunk.layers, player.policy.dense], {}
    for layer in layers:
        layer.register_forward_hook(lambda own, _, out: firing.update({own: (out > 0).movedim(1, 0).flatten(1)}))
    before, weights = player(batch).softmax(dim=1), [layer.weight.clone() for layer in layers]
    idle = {layer.weight: ~firing[layer].any(dim=1) for layer in layers}
    assert revive(player, idle, lambda: player(batch)) > 100
    assert (player(batch).softmax(dim=1) - before).abs().sum(dim=1).mean() / 2 < 0.1
    shares = torch.cat([firing[layer][idle[layer.weight]].float().mean(dim=1) for layer in layers])
    assert shares.min() > 0.1 and shares.max() < 0.9
    for layer, old in zip(layers, weights):
        assert torch.equal((layer.weight != old).flatten(1).any(dim=1), idle[layer.weight])


def test_a_gpu_plays_more_games_for_the_same_rollout_unless_told_otherwise():
    cpu, gpu, given = FinetuneRecipe().on("cpu"), FinetuneRecipe().on("cuda"), QUICK.on("cuda")
    assert gpu.n_envs > cpu.n_envs and gpu.n_envs * gpu.n_steps == cpu.n_envs * cpu.n_steps and given == QUICK


def test_a_saved_finetuner_goes_on_learning_and_opens_as_plain_ppo(tmp_path):
    model = make_finetuner(lamp_player(), recipe=QUICK, device="cpu").learn(256)
    model.save(tmp_path / "model.zip")
    assert torch.equal(
        PPO.load(tmp_path / "model.zip", device="cpu").policy.action_net.weight, model.policy.action_net.weight
    )
    again = FinetunePPO.load(tmp_path / "model.zip", model.get_env(), "cpu").learn(3_072, reset_num_timesteps=False)
    assert np.mean(play(to_player(again), 32).scores) > 6.5


@pytest.mark.parametrize(("sensitivity", "settled"), [(0.003, 0.012), (0.03, 0.03), (5, 0.06)])
def test_the_pace_brings_kl_into_its_range_and_is_otherwise_one(sensitivity, settled):
    pace = 2.0
    for _ in range(40):
        pace = FinetuneRecipe().paced(pace, sensitivity * pace**2, factor=1)
    assert sensitivity * pace**2 == pytest.approx(settled, rel=0.01)


def test_validation_keeps_a_running_mean_of_the_weights_and_leaves_training_alone():
    def biases(averaging):
        model, check = make_finetuner(lamp_player(), recipe=QUICK, device="cpu"), callbacks.Validation(1, averaging)
        check.init_callback(model)
        for step in range(0, 20_000, 100):
            model.num_timesteps, model.policy.action_net.bias.data[:] = step, step
            check._average_in(step)
        return check.average.policy.head.bias[0].item(), model.policy.action_net.bias[0].item()

    assert biases(0) == (19_900, 19_900) and biases(500) == pytest.approx((19_900 - 400, 19_900))


def test_a_diverging_run_ends_with_a_message():
    with pytest.raises(UserError, match="Lower the learning rate"):
        tuned_score(replace(QUICK, learning_rate=1e12))


def collecting(steps=3_000, counter=True):
    """Frames with a row of icons that fills and then pays, a score, and noise."""
    random, frames, rewards = np.random.default_rng(0), np.zeros((steps, 1, 20, 40), np.uint8), np.zeros(steps)
    held, counts = 0, []
    for step, frame in enumerate(frames[:, 0]):
        held += random.random() < 0.02
        if held == 5:
            held, rewards[step] = 0, 100
        rewards[step] += random.random() < 0.05
        for icon in range(held * counter):
            frame[15:17, 4 * icon : 4 * icon + 3] = 200
        frame[1:3, :8] = 25 * (int(rewards.sum()) % 10)
        frame[5:12] = random.integers(256, size=(7, 40))
        counts.append(held)
    return frames, rewards, np.array(counts)


def test_a_counter_is_found_and_read_and_nothing_else_is():
    frames, rewards, counts = collecting()
    (gauge,) = find_gauges(frames, promise(rewards), 1)
    assert gauge.counter and np.allclose(
        frames.reshape(len(frames), -1) @ gauge.pixels - gauge.zero, counts / 4, atol=0.01
    )
    assert not find_gauges(collecting(counter=False)[0], promise(rewards), 1)
    assert not find_gauges(frames, promise(0 * rewards), 1)


def test_seaquests_gauges_are_the_divers_and_the_oxygen_and_ms_pacman_has_none(real_data):
    (trial,), player = find_trials(real_data / "atari-head", "seaquest"), Player.load("seaquest-bc")
    lessons = take_lessons([trial], SEAQUEST, player.pipeline, gauges=True, starts=True)
    gauges, env = grown(player, 1, lessons.gauges).gauges, AtariEnv("seaquest")
    ram = np.array([env.reset(options={"state": state}) and env.ale.getRAM() for state in lessons.starts.states])
    frames = prepare(trial, player.pipeline, "seaquest").planes["image"]
    stacks = np.maximum(20 * np.arange(len(ram))[:, None] - [12, 8, 4, 0], 0)
    divers, emptiness = gauges.read(torch.tensor(frames[stacks][:, :, 0])).numpy().T
    assert gauges.paid.tolist() == [True, False]
    assert np.corrcoef(divers, ram[:, 62])[0, 1] > 0.98 and np.corrcoef(emptiness, ram[:, 102])[0, 1] < -0.95
    assert np.dot(lessons.starts.chances, ram[:, 62] == 6) > 1.7 * np.mean(ram[:, 62] == 6)
    trials = find_trials(real_data / "atari-head", "ms_pacman")
    others = take_lessons(trials, world_named("ms_pacman"), Pipeline(), gauges=True, starts=False)
    assert not others.gauges and [fitting_power(each.rewards, 0.25, 0.5) for each in (lessons, others)] == [0.25, 0.65]


def test_only_a_full_load_of_divers_counts_as_a_rescue():
    def events(*loads):
        env = Diagnosis(AtariEnv("seaquest", sticky=0, noop_max=0))
        env.reset(seed=0)
        for divers in loads:
            for action in [0] * 40 + [5] * 4:
                env.step(action)
            env.unwrapped.ale.setRAM(62, divers)
            counts = [env.step(action)[4]["events"] for action in [0] * 30 + [2] * 110][-1]
        return counts["rescues"], counts["partial rescues"]

    assert (events(6), events(5)) == ((1, 0), (0, 1))
    assert events(5, 6) == (1, 1)  # The game's own level stands still for a rescue that follows a partial one.


def test_the_diagnosis_accounts_for_every_life(capsys):
    diagnose("seaquest-bc", episodes=1, device="cpu")
    means = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert sum(float(means.get(cause, 0)) for cause in ("at the surface", "hit under water", "without oxygen")) == 4


def test_a_grown_policy_acts_as_before_and_reloads(tmp_path):
    frames, rewards, _ = collecting()
    gauges = find_gauges(np.pad(frames, [(0, 0), (0, 0), (0, 64), (0, 44)])[:1_500], promise(rewards[:1_500]), 4)
    player, batch = Player.load("seaquest-bc"), {"image": torch.randint(256, (3, 4, 84, 84), dtype=torch.uint8)}
    grown(player, 3, gauges).save(tmp_path)
    larger = Player.load(tmp_path)
    assert (larger.frames, len(larger.gauges)) == (3, 1) and torch.allclose(larger(batch), player(batch), atol=1e-3)


def test_progress_is_paid_for_jumps_within_an_episode():
    counter = np.array([0, 0.5, 0.5, 0.52, 0.77, 0.2, 0.9, 0.9])[:, None, None]
    dones = np.array([0, 0, 0, 0, 0, 1, 0], bool)[:, None]
    shaped = Rewards(0.5, 0.9, progress=8, settling=1)(np.array([0, 0, 9, 0, 0, 0, -4.0])[:, None], dones, counter)
    assert (3 * shaped / shaped[2]).ravel() == pytest.approx([0, 0, 3, 2, 0, 0, -2])


@given(st.lists(st.integers(-500, 500), min_size=8, max_size=8).filter(any), st.floats(0.01, 1000))
def test_shaped_rewards_do_not_depend_on_the_games_unit(rewards, unit):
    rewards, dones = np.array([0, *rewards], float)[:, None], np.zeros((9, 1), bool)
    plain, scaled = (Rewards(0.5, 0.9, 0, 1)(rewards * k, dones, np.zeros((10, 1, 0))) for k in (1, unit))
    assert np.allclose(plain, scaled, rtol=0.02)


@given(st.lists(st.integers(1, 5_000), max_size=30), st.floats(0, 1))
def test_the_fitted_power_is_the_lowest_at_which_large_rewards_keep_their_share(sizes, share):
    def part(power):
        return sum(size**power for size in sizes if size > np.median(sizes)) / (sum(s**power for s in sizes) or 1)

    power = fitting_power(np.array(sizes, float), 0.25, share)
    assert 0.25 <= power <= 1 and part(power) >= share * part(1) - 1e-9
    assert power == 0.25 or part(power - 0.05) < share * part(1) + 1e-9


def test_the_power_rises_on_time_counting_earlier_runs_and_the_spread_is_then_measured_anew():
    player, used = lamp_player(), []
    player.provenance["rl_steps"] = 128
    model = make_finetuner(player, recipe=replace(QUICK, raise_at=384), device="cpu")
    model.late_power = 0.75
    model.learn(384, callbacks.Every(0, lambda: used.append((model.rewards.power, round(model.rewards.spread.count)))))
    assert used == [(0.25, 0), (0.25, 128), (0.75, 0), (0.75, 128)]


@given(st.lists(st.floats(-1e4, 1e4), min_size=8, max_size=64), st.data())
def test_an_epoch_has_its_count_of_different_steps_and_favours_large_advantages(advantages, data):
    advantages, count = torch.tensor(advantages), data.draw(st.integers(1, len(advantages)))
    odds = chances(advantages, count / len(advantages))
    assert odds.sum() == pytest.approx(count) and 0 < odds.min() <= odds.max() <= 1
    assert (odds[advantages.abs().argsort()].diff() >= 0).all()
    assert len(set(draw(odds, count).tolist())) == count


def test_thinned_updates_have_the_whole_rollouts_gradient_on_average():
    model = make_finetuner(lamp_player(), recipe=replace(QUICK, learning_rate=0, n_epochs=1), device="cpu").learn(128)
    rollout = dict(model._rollout, advantages=model._rollout["returns"] ** 3)

    def mean_loss(keep, epochs):
        model.recipe, model.n_epochs, model._rollout = replace(model.recipe, keep=keep), epochs, dict(rollout)
        model.train()
        return [model.logger.name_to_value[f"train/{name}"] for name in ("value_loss", "policy_gradient_loss")]

    assert mean_loss(0.5, 100) == pytest.approx(mean_loss(1, 1), rel=0.03, abs=0.02)


def episodes(env, count, action=13):
    """Each episode's first frame and lives, its steps, and its last info."""
    observation, info = env.reset(seed=0)
    for _ in range(count):
        first, lives, steps = observation, info["lives"], 1
        while not any((step := env.step(action))[2:4]):
            steps += 1
        yield first, lives, steps, step[4]
        observation, info = env.reset()


def test_practice_ends_at_a_lost_life_and_then_goes_on():
    _, lives, _, infos = zip(*episodes(Practice(AtariEnv("seaquest"), SEAQUEST), 5))
    assert lives == (4, 3, 2, 1, 4) and ["game_score" in info for info in infos] == [False, False, False, True, False]


def test_practice_can_start_from_the_persons_states(trial_path):
    trial = open_trial(trial_path)
    states = list(replay.Replay(trial.read_labels(), "seaquest", replay.verdict(trial, "seaquest").starts).states(40))
    env = Practice(AtariEnv("seaquest"), SEAQUEST, Starts(states[2:4], [0, 1]), human=1)
    ((first, _, steps, _),) = episodes(env, 1, action=0)
    assert np.array_equal(first, trial.read().frame(121)) and steps == DRILL_STEPS


def test_practice_returns_to_the_furthest_states_that_were_survived():
    env = Practice(AtariEnv("ms_pacman"), world_named("ms_pacman"), own=0.5)
    played = list(episodes(env, 12, action=7))
    drills = [
        (first, steps) for first, _, steps, info in played if info["frames"] <= 4 * steps + 1 and steps != played[0][2]
    ]
    pellets = [(frame[:170] == (228, 111, 111)).all(axis=2).sum() for frame in (played[0][0], *(d[0] for d in drills))]
    assert max(pellets[1:]) < pellets[0] and min(steps for _, steps in drills) >= 32
    assert 0.3 < sum(steps for _, steps in drills) / sum(episode[2] for episode in played) < 0.7


def test_a_stopped_run_continues_and_keeps_the_best(trial_path, tmp_path, monkeypatch):
    checked, train = [], FinetunePPO.train

    def scripted_play(player, *_, **__):
        checked.append(player)
        return type("Games", (), {"scores": [[100], [300], [200]][len(checked) - 1]})

    def stop_late(model):
        if model.num_timesteps > 64:
            raise KeyboardInterrupt
        train(model)

    monkeypatch.setattr(callbacks, "play", scripted_play)
    monkeypatch.setattr(callbacks, "FIRST_CHECK", 64)
    monkeypatch.setattr(job, "SAVE_SECONDS", 0)
    options = {"data": trial_path, "recipe": TINY, "device": "cpu"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FinetunePPO, "train", stop_late)
        job.finetune("seaquest-bc", 128, tmp_path, **options)
    with pytest.raises(UserError, match="not finished"):
        Player.load(tmp_path)
    assert Player.load(tmp_path / "unfinished-run").provenance["rl_steps"] == 64

    best = job.finetune("seaquest-bc", 128, tmp_path, **options)
    rows = [row.split(",")[:2] for row in (tmp_path / "curve.csv").read_text().split()[1:]]
    assert rows == [["0", "100"], ["64", "300"], ["128", "200"]]
    assert best.provenance["rl_steps"] == 64 and best.provenance["clone"]["name"] == "seaquest-bc"
    assert torch.equal(best.policy.head.weight, checked[1].policy.head.weight)
    assert not torch.equal(best.policy.head.weight, checked[2].policy.head.weight)
    with pytest.raises(UserError, match="is the policy to be fine-tuned"):
        job.finetune(tmp_path, 64, tmp_path, recipe=TINY, overwrite=True)


@pytest.mark.parametrize("continuous", [False, True])
def test_cooling_narrows_the_choice_and_further_fine_tuning_undoes_it(continuous):
    player, seen = lamp_player(continuous), {"image": np.zeros((2_000, 1, 16, 16), np.uint8)}
    player.policy.head.bias.data[0] += 0.5 * (not continuous)
    player.action_head.state_dict().get("log_std", torch.zeros(1)).fill_(-2)
    cooled = player.cooled(0.1)
    assert cooled.act(seen).std() < 0.5 * player.act(seen).std()
    assert np.array_equal(cooled.act(seen, deterministic=True), player.act(seen, deterministic=True))
    resumed = to_player(make_finetuner(cooled, recipe=QUICK, device="cpu"))
    torch.testing.assert_close(resumed.state_dict(), player.state_dict())


@pytest.mark.parametrize(("cooled_score", "temperature"), [(400, 0.25), (250, 1)])
def test_the_best_weights_are_cooled_only_if_that_validates_better(cooled_score, temperature, tmp_path, monkeypatch):
    checked, scores = [], [100, 300, 200, cooled_score]

    def scripted_play(player, *_, **__):
        checked.append(player.policy.head.weight.clone())
        return type("Games", (), {"scores": [scores[len(checked) - 1]]})

    monkeypatch.setattr(callbacks, "play", scripted_play)
    monkeypatch.setattr(callbacks, "FIRST_CHECK", 64)
    monkeypatch.setattr(callbacks, "COOLED_FROM", 128)
    lamp_player().save(tmp_path / "clone")
    best = job.finetune(tmp_path / "clone", 128, tmp_path / "run", recipe=TINY, device="cpu")
    assert torch.equal(checked[3], 4 * checked[1]) and torch.equal(best.policy.head.weight, checked[1] / temperature)
    assert best.provenance.get("temperature", 1) == temperature
    assert best.provenance["fine_tuning"][0]["validation_score"] == max(scores)
