import json
import re
import subprocess
import sys

import numpy as np
import pytest

from envs.video.reader import Clip
from support import ROOT, command, environment


def test_play_prints_one_json_object_the_same_twice_and_films_the_first_game(tmp_path):
    arguments = "evaluate", "--game", "ALE/MsPacman-v5", "--episodes", 1, "--seed", 4, "--sticky", 0.5, "--json"
    first, second = (json.loads(command(*arguments, *more).stdout) for more in ((), ("--video", tmp_path / "a.mp4")))
    assert first["scores"] == second["scores"] == [first["mean"]] and first["seconds"] > 0
    assert (first["sticky"], first["frame_skip"], first["policy"]) == (0.5, 4, "ms_pacman-bc")
    film = Clip(tmp_path / "a.mp4")
    assert film.shape == (630, 480, 3) and film.duration == pytest.approx(first["frames"] / 60, abs=0.6)


def test_a_trial_gets_one_map_for_each_frame(trial_path, tmp_path):
    command("gaze", "predict", trial_path, "--model", "seaquest", "--maps", tmp_path / "m.npy", check=True)
    maps = np.load(tmp_path / "m.npy")
    assert maps.shape == (600, 84, 84) and maps.dtype == np.float32 and np.allclose(maps.sum(axis=(1, 2)), 1, atol=1e-4)
    result = json.loads(command("evaluate", "gaze", "--model", "seaquest", "--data", trial_path, "--json").stdout)
    assert result["auc"] > 0.8 and result["epsilon"] == 1e-10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate --game breakout", "python -m envs download breakout\n  python -m agents train --game breakout"),
        ("evaluate --game seaquest --episodes 0", "--episodes must be at least 1"),
        ("evaluate --game seaquest --sticky 2", "sticky must be from 0 to 1"),
        ("evaluate --game seaquest --device cuda:99", "Use --device cpu"),
        ("evaluate --game seaquest --video a.avi", "must end in .mp4 or .gif"),
        ("agents train --game pong --data nowhere --out out", "nowhere does not exist"),
        ("gaze predict clip.mp4 --model driver", "Nothing to write"),
        ("envs inspect .", "holds no trials"),
        ("envs download pong", "Record your own"),
    ],
)
def test_bad_input_gets_one_clear_error(arguments, message, tmp_path):
    run = command(*arguments.split(), cwd=tmp_path)
    assert run.returncode == 1 and run.stderr.startswith("error: ") and message in run.stderr
    assert "Traceback" not in run.stderr and not run.stdout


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
