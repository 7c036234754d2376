import json
import re
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest

from envs.video.reader import Clip
from support import ROOT, call, environment


def printed(capsys, *arguments):
    call(*arguments, "--json")
    return json.loads(capsys.readouterr().out)


def test_play_prints_one_json_object_the_same_twice_and_shows_the_first_game(tmp_path, capsys, monkeypatch):
    watched = []
    monkeypatch.setattr("evaluate.scores.live_window", lambda *_: nullcontext(lambda rgb: watched.append(rgb.shape)))
    arguments = ["evaluate", "--game", "ALE/MsPacman-v5", "--policy", "ms_pacman-bc", "--episodes", 1, "--sticky", 0.5]
    arguments.append("--exact")
    first = printed(capsys, *arguments)
    second = printed(capsys, *arguments, "--video", tmp_path / "a.mp4", "--watch")
    assert first["scores"] == second["scores"] == [first["mean"]] and first["seconds"] > 0
    assert (first["sticky"], first["frame_skip"], first["game"]) == (0.5, 4, "ms_pacman")
    film = Clip(tmp_path / "a.mp4")
    assert film.shape == (630, 480, 3) and film.duration == pytest.approx(first["frames"] / 60, abs=0.6)
    assert set(watched) == {film.shape} and len(watched) == pytest.approx(first["frames"] / 4, abs=9)


def test_a_trial_gets_one_map_for_each_frame(trial_path, tmp_path, capsys):
    result = printed(capsys, "evaluate", "gaze", "--model", "seaquest", "--data", trial_path)
    assert result["auc"] > 0.8 and result["epsilon"] == 1e-10
    call("gaze", "predict", trial_path, "--model", "seaquest", "--maps", tmp_path / "m.npy")
    maps = np.load(tmp_path / "m.npy")
    assert maps.shape == (600, 84, 84) and maps.dtype == np.float32 and np.allclose(maps.sum(axis=(1, 2)), 1, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate --game breakout", "python -m envs download breakout\n  python -m agents train --game breakout"),
        ("evaluate --game seaquest --episodes 0", "--episodes must be at least 1"),
        ("evaluate --game seaquest --sticky 2", "sticky must be from 0 to 1"),
        ("evaluate --game seaquest --device cuda:99", "Use --device cpu"),
        ("evaluate --game seaquest --video a.avi", "must end in .mp4 or .gif"),
        ("agents train --game pong --data nowhere --out out", "nowhere does not exist"),
        ("evaluate --game seaquest --import nowhere.py", "There is no file"),
        ("evaluate --game=nowhere:Env-v0", "Cannot import nowhere"),
        ("evaluate --game seaquest --policy hf://nobody", "Write hf://USER/NAME"),
        ("gaze predict clip.mp4 --model driver", "Nothing to write"),
        ("envs inspect .", "holds no trials"),
        ("envs download pong", "Record your own"),
    ],
)
def test_bad_input_gets_one_clear_error(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stopped:
        call(*arguments.split())
    assert stopped.value.code.startswith("error: ") and message in stopped.value.code and not capsys.readouterr().out


@pytest.mark.parametrize("arguments", ["evaluate", "evaluate study", "agents train", "gaze predict", "envs import"])
def test_help_loads_no_heavy_library(arguments):
    words = [sys.executable, "-X", "importtime", "-m", *arguments.split(), "--help"]
    run = subprocess.run(words, capture_output=True, text=True, env=environment())
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "usage" in run.stdout and not imported & {"torch", "av", "scipy", "matplotlib", "ale_py"}


def test_the_python_example_in_the_manual_runs():
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "api.md").read_text(), re.DOTALL)[1]
    exec(example, names := {})
    assert names["mask"].max() == 255 and len(names["scores"]) == 2
