import os
import shutil
import subprocess
import sys
import threading
import time
import uuid

import numpy as np
import pytest

from envs.atari.games import ACTIONS
from envs.errors import UserError
from envs.inspection import inspect
from envs.recording.pointers import choose_channels
from envs.recording.writer import TrialWriter
from envs.trials import replay
from envs.trials.search import open_trial
from envs.trials.trial import Facts
from envs.worlds import world_named
from support import arguments_for, command, environment


@pytest.fixture(scope="module")
def screen():
    """The environment of a real X server with a 1280×800 screen."""
    pytest.importorskip("pygame")
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    arguments = ["Xvfb", "-displayfd", "1", "-screen", "0", "1280x800x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield environment(DISPLAY=f":{server.stdout.readline().strip()}", SDL_VIDEODRIVER="x11")
        server.terminate()


def start(screen, out, *options, game="Breakout", **extra):
    """A running recorder, and a function that sends it real key presses and mouse moves."""
    run = subprocess.Popen(
        arguments_for("envs", "record", "--game", game, "--out", out, "--max-frames", 1200, *options),
        env={**screen, **extra},
        stderr=subprocess.PIPE,
        text=True,
    )
    assert any(line.startswith("The game") for line in run.stderr)

    def send(keys):
        subprocess.run(["xdotool", *keys.split()], env=screen, check=True, timeout=30)

    send("sleep 0.3 mousemove 401 558 sleep 0.1 mousemove 400 558 sleep 0.3")
    return run, send


def test_record_inspect_train_and_evaluate_a_game_without_a_bundled_model(screen, tmp_path):
    run, send = start(screen, tmp_path / "data")
    send("mousemove 500 500 key space sleep 0.3 mousemove 400 558")
    send("keydown Right sleep 0.6 keyup Right keydown a w sleep 0.6 keyup a w key Escape")
    assert run.wait(30) == 0
    trial = open_trial(tmp_path / "data")
    labels = trial.read_labels()
    assert {"FIRE", "RIGHT", "UPLEFT", "NOOP"} <= {ACTIONS[action] for action in labels.held_actions()}
    # The 960×630 window is centred, so that the pointer is a quarter across it and three quarters down.
    assert labels.gaze(len(labels) - 2).mean(axis=0) == pytest.approx((40, 157.5), abs=1)
    assert replay.verdict(trial, "breakout").starts

    found = inspect(tmp_path / "data")
    assert found["frames"] == len(labels) and found["gaze_samples"] == 0 < found["proxy_samples"]
    options = "--steps", 2, "--gaze-steps", 2, "--validation-games", 0
    command(
        "agents",
        "train",
        "--game",
        "breakout",
        "--data",
        tmp_path / "data",
        "--out",
        tmp_path / "run",
        *options,
        check=True,
    )
    played = command("evaluate", "--game", "breakout", "--policy", tmp_path / "run", "--episodes", 1).stdout
    assert "mean score" in played and "mouse proxy" in played


def test_frame_by_frame_play_waits_for_a_key(screen, tmp_path):
    run, send = start(screen, tmp_path, "--frame-by-frame")
    send("key Left sleep 0.7 key Tab sleep 0.3 key space sleep 0.3 key Escape")
    assert run.wait(30) == 0
    labels = open_trial(tmp_path).read_labels()
    assert [ACTIONS[action] for action in dict.fromkeys(labels.held_actions())] == ["LEFT", "NOOP", "FIRE"]
    assert len(labels) < 7 and labels.duration_ms[labels.action == 0].max() > 500


def test_a_car_is_driven_from_the_keyboard(screen, tmp_path):
    pytest.importorskip("Box2D")
    run, send = start(screen, tmp_path, game="CarRacing-v3")
    send("keydown Up sleep 0.5 keydown Left sleep 0.5 keyup Up keyup Left key Escape")
    assert run.wait(30) == 0
    trial = open_trial(tmp_path)
    assert {tuple(action) for action in trial.read_labels().action} >= {(0, 0, 0), (0, 1, 0), (-1, 1, 0)}
    assert trial.facts.world == world_named("CarRacing-v3") and trial.read().shape == (96, 96, 3)


@pytest.mark.parametrize(
    ("labels", "given", "expected"),
    [
        (["", ""], None, (0, 1)),
        (["timestamp", "pupil_x", "pupil_y", "leftx", "lefty"], None, (3, 4)),
        (["confidence", "a", "b"], None, "has confidence where a position"),
        (["confidence", "x", "y"], (0, 1), "it has 0 confidence, 1 x, 2 y"),
        (["confidence", "norm_pos_x", "norm_pos_y"], None, "scene camera"),
        (["", ""], (1, 2), "no two channels"),
    ],
)
def test_a_streams_labels_decide_its_channels(labels, given, expected):
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            choose_channels(labels, given, "Gaze")
    else:
        assert choose_channels(labels, given, "Gaze") == expected


def test_gaze_comes_from_a_real_local_stream_and_a_kill_loses_under_a_second(screen, tmp_path, monkeypatch):
    settings = tmp_path / "lsl.cfg"
    settings.write_text(
        "[ports]\nIPv6 = disable\n[multicast]\nResolveScope = machine\nMachineAddresses = {127.0.0.1}\n"
    )
    monkeypatch.setenv("LSLAPICFG", str(settings))
    pylsl = pytest.importorskip("pylsl")
    name, stop = f"tracker-{uuid.uuid4()}", threading.Event()
    info = pylsl.StreamInfo(name, "Gaze", 3, 250, "float32", name)
    info.set_channel_labels(["confidence", "x", "y"])
    outlet = pylsl.StreamOutlet(info)

    def track():
        for count in range(20_000):
            phase = count % 250  # A blink, the lid as it opens, and later one doubtful sample.
            sample = [1, np.nan, np.nan] if phase < 40 else [1, 0.125, 0.5] if phase < 45 else [1, 0.6875, 0.5]
            outlet.push_sample([0.2, 0.3, 0.3] if phase == 150 else sample)
            if stop.wait(0.004):
                return

    threading.Thread(target=track, daemon=True).start()
    options = "--lsl", name, "--screen-cm", 32, "--distance-cm", 57.3
    run, _ = start(screen, tmp_path / "data", *options, LSLAPICFG=str(settings))
    began = time.monotonic()
    time.sleep(3)
    run.kill()
    played = time.monotonic() - began
    stop.set()
    recording = open_trial(tmp_path / "data").read()
    assert recording.labels.duration_ms.sum() / 1000 > played - 1
    assert not recording.trial.facts.complete and recording.trial.facts.pointer == "eye tracker"
    assert len(recording.labels.samples) > 200 and np.abs(recording.labels.samples - (120, 105)).max() < 0.1
    assert recording.trial.facts.degree == pytest.approx((40 / 6, 40 / 3), rel=0.01)


def test_a_recording_cut_at_any_byte_opens_up_to_its_last_whole_frame(trial_path, tmp_path):
    pictures = open_trial(trial_path).read().frames
    with pytest.raises(RuntimeError), TrialWriter(tmp_path, Facts("seaquest")) as writer:
        for number in range(1, 6):
            writer.add(pictures.png(number), (0, 0, 50, 0, number), np.array([[1.25, 2.5]]))
        raise RuntimeError
    text, archive = writer.path.read_bytes(), writer.path.with_suffix(".tar")
    os.truncate(archive, len(archive.read_bytes().rstrip(b"\0")) - 100)
    for lost in (1, 5, 20):
        writer.path.write_bytes(text[:-lost])
        assert open_trial(tmp_path).read().labels.action.tolist() == [1, 2, 3, 4]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_without_a_screen_the_recorder_says_so(tmp_path, monkeypatch):
    pytest.importorskip("pygame")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER", "XDG_RUNTIME_DIR"):
        monkeypatch.delenv(name, raising=False)
    assert "Cannot open a window" in command("envs", "record", "--game", "pong", "--out", tmp_path, timeout=30).stderr
