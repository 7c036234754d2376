import numpy as np
import pytest

from envs.atari.env import emulator
from envs.recording.writer import TrialWriter
from envs.trials import replay
from envs.trials.frames import encode
from envs.trials.search import open_trial
from envs.trials.trial import Facts
from wrappers import Pipeline
from wrappers.cache import prepare


def averaged_trial(folder, ram, skip=0):
    """A colour-averaged recording from a secret start, and the frames that live play would have shown."""
    consoles, clean = [emulator("seaquest", colour_averaging=averaged) for averaged in (True, False)], []
    for ale in consoles:
        for address, value in ram.items():
            ale.setRAM(address, value)
    with TrialWriter(folder, Facts("seaquest", colour_averaging=True)) as writer:
        for index, action in enumerate(np.random.default_rng(0).integers(18, size=40).repeat(10).tolist()):
            shown, live = (ale.getScreenRGB() for ale in consoles)
            reward, _ = (ale.act(action) for ale in consoles)
            if index >= skip:
                writer.add(encode(shown), (0, np.nan, 50, reward, action), np.zeros((0, 2)))
                clean.append(live)
    return open_trial(writer.path), clean


def test_the_search_finds_a_start_that_it_was_not_told_and_training_gets_clean_frames(tmp_path):
    trial, clean = averaged_trial(tmp_path, {1: 201, 2: 17})
    assert dict(replay.verdict(trial, "seaquest").starts[0].ram)[2] == 17
    cached = prepare(trial, Pipeline(size=(210, 160), colour=True, max_of_two=False)).planes["image"]
    assert np.array_equal(cached[2:].transpose(0, 2, 3, 1), clean[2:])
    assert not np.array_equal([*map(trial.read().frame, range(2, 400))], clean[2:])


def test_a_trial_that_cannot_be_replayed_is_reported_and_trains_from_its_images(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(replay, "SEARCH_FRAMES", 2_000)
    trial, _ = averaged_trial(tmp_path, {}, skip=300)
    cached = prepare(trial, Pipeline(size=(210, 160), colour=True, max_of_two=False)).planes["image"]
    assert "cannot be replayed" in capsys.readouterr().err
    assert np.array_equal(cached[50].transpose(1, 2, 0), trial.read().frame(50))


def test_our_own_recordings_replay_game_by_game(trial_path):
    trial = open_trial(trial_path)
    starts = replay.verdict(trial, "seaquest").starts
    again, recorded = replay.Replay(trial.read_labels(), "seaquest", starts), trial.read()
    assert len(starts) == 2
    assert all(np.array_equal(again.frame(index), recorded.frame(index)) for index in (599, 449, 450, 5, 300))


def test_restarts_are_found_without_episode_ids_and_checked_against_the_listed_count(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(replay, "SEARCH_FRAMES", 2_000)
    consoles, openings, clean = [emulator("breakout", colour_averaging=each) for each in (True, False)], [0], []
    with TrialWriter(tmp_path, Facts("breakout")) as writer:
        for index in range(600):  # Serving and never moving loses a game in under 500 frames.
            shown, live = (ale.getScreenRGB() for ale in consoles)
            reward, _ = (ale.act(1) for ale in consoles)
            writer.add(encode(shown), (np.nan, np.nan, 50, reward, 1), np.zeros((0, 2)))
            clean.append(live)
            if consoles[0].game_over():
                openings.append(index + 1)
                for ale in consoles:
                    ale.reset_game()
    writer.path.with_suffix(".json").unlink()
    meta = "GameName,trial_id,load_trial,total_episode,frame_averaging\nbreakout,1,0,3,TRUE\n"
    (tmp_path / "meta_data.csv").write_text(meta)
    trial = open_trial(tmp_path)
    again = replay.Replay(trial.read_labels(), "breakout", replay.verdict(trial, "breakout").starts)
    assert len(openings) == 2 and again.labels.episode_starts().tolist() == openings
    assert all(np.array_equal(again.frame(index), clean[index]) for index in (599, openings[1] - 1, openings[1] + 50))
    assert "replays as 2 game(s), but its total_episode is 3" in capsys.readouterr().err


def test_the_real_seaquest_trial_replays_to_its_score(real_data):
    trial = open_trial(real_data / "atari-head" / "seaquest")
    (start,) = replay.verdict(trial, "seaquest").starts
    ale = emulator("seaquest")
    for address, value in start.ram:
        ale.setRAM(address, value)
    assert sum(map(ale.act, trial.read_labels().held_actions().tolist())) == pytest.approx(53_140)
