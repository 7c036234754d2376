import re

import gymnasium as gym
import numpy as np
import pytest

from envs import __main__ as commands
from envs.errors import UserError
from envs.inspection import inspect
from envs.trackers.samples import TrackerOptions
from envs.trials.search import find_trials, open_trial
from envs.video.reader import Clip
from support import write_trial


def import_(path, frames, game, out, frame_log=None, **options):
    commands.import_(path, frames=frames, game=game, out=out, frame_log=frame_log, tracker=TrackerOptions(**options))


def test_the_real_eyelink_file_is_aligned_and_its_blinks_are_gone(real_data, tmp_path):
    (asc,), (frames,) = ((real_data / "eyelink").glob(pattern) for pattern in ("*.asc", "*.gz"))
    import_(asc, frames, "pong", tmp_path)
    recording, text = open_trial(tmp_path).read(), asc.read_text()
    shown = np.array(re.findall(r"MSG\t(\d+) SCR_RECORDER", text), int)
    assert len(recording) == len(shown) == 2493 and recording.trial.facts.degree == pytest.approx(
        (31.77 / 6, 32.69 / 3)
    )
    assert len(recording.labels.gaze(1)) == 32 and recording.labels.gaze(1)[0] == pytest.approx(
        (484.2 / 6, 308.4 / 3), abs=0.01
    )
    for start, end in re.findall(r"EBLINK L (\d+)\t(\d+)", text):
        near = np.flatnonzero((shown > int(start) - 100) & (shown < int(end) + 60))
        assert not np.diff(recording.labels.offsets)[near].any()


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_trial(tmp_path_factory.mktemp("short"), frames=20).with_suffix(".tar.bz2")


# The point is at pixel (700, 200) of a 1000×800 screen, which is 50 cm wide and 60 cm away.
EXPORTS = {
    ("pixels", "top-left"): (700, 200),
    ("pixels", "centre"): (200, 200),
    ("normalised", "bottom-left"): (0.7, 0.75),
    ("degrees", "centre"): (9.4623, 9.4623),
}


def export(folder, point, clock=5_000_000):
    lost = *range(50, 58), 80
    rows = [f"{clock + 10_000 * k}\t{point[0]}\t{point[1]}\t{'Invalid' if k in lost else 'Valid'}" for k in range(100)]
    rows.insert(20, f"{clock + 195_000}\t\t\t")
    (folder / "gaze.tsv").write_text(
        "\r\n".join(["Export of P01", "Stamp\tGaze X\tGaze Y\tValidity", *rows]), "utf-8-sig"
    )
    log = [f"{k + 1};{5_000_000 + 50_000 * k - 5_000};{'LEFTFIRE' if k else 3}" for k in range(20)]
    (folder / "log.csv").write_text("\n".join(["Frame;Time;Action", *log]))
    columns = {"time_column": "stamp", "x_column": "gaze x", "y_column": "gaze y", "valid_column": "validity"}
    geometry = {"screen": (1000, 800), "area": (100, 0, 800, 800), "screen_cm": 50, "distance_cm": 60}
    return {"frame_log": folder / "log.csv", "time_unit": "us", "blink_margin_ms": 45, **columns, **geometry}


@pytest.mark.parametrize(("units", "origin"), EXPORTS)
def test_any_units_and_origin_give_the_same_trial(images, tmp_path, units, origin):
    options = export(tmp_path, EXPORTS[units, origin])
    import_(tmp_path / "gaze.tsv", images, "seaquest", tmp_path / "out", units=units, origin=origin, **options)
    trial = open_trial(tmp_path / "out")
    labels = trial.read().labels
    assert np.abs(labels.samples - (120, 52.5)).max() < 0.02 and labels.action.tolist() == [3] + [12] * 19
    assert np.diff(labels.offsets).tolist() == [5] * 9 + [1, 0, 0, 3] + [5] * 3 + [4] + [5] * 3
    assert trial.facts.degree == pytest.approx((4.19, 5.5), abs=0.01)


@pytest.mark.parametrize(
    ("point", "clock", "change", "message"),
    [
        ((0.7, 0.25), 5_000_000, {}, "Check --units"),
        ((700, 200), 9_000_000_000, {}, "same clock"),
        ((700, 200), 5_000_000, {"time_unit": "ms"}, "--time-unit"),
        ((700, 200), 5_000_000, {"x_column": "Pos X"}, "closest line has: Stamp, Gaze X"),
    ],
)
def test_a_wrong_description_is_refused_and_writes_nothing(images, tmp_path, point, clock, change, message):
    with pytest.raises(UserError, match=message):
        import_(tmp_path / "gaze.tsv", images, "seaquest", tmp_path / "out", **export(tmp_path, point, clock) | change)
    assert not list((tmp_path / "out").iterdir())


def imported(folder, images, **options):
    return import_(folder / "gaze.tsv", images, "seaquest", folder / "out", **export(folder, (700, 200)) | options)


def test_frames_of_another_game_are_refused(images, tmp_path, monkeypatch):
    monkeypatch.setattr("envs.trials.recognise.ATARI_HEAD_GAMES", ("enduro", "seaquest"))
    with pytest.raises(UserError, match="shows seaquest, not pong"):
        import_(tmp_path / "gaze.tsv", images, "pong", tmp_path / "out", **export(tmp_path, (700, 200)))


@pytest.mark.parametrize("moved", [0, 1, 2, 3])
def test_repeating_an_import_that_was_killed_leaves_one_whole_trial(images, tmp_path, moved):
    imported(tmp_path, images)
    files = sorted((tmp_path / "out").iterdir(), key=lambda file: file.suffix)
    if files[moved:]:
        (staging := tmp_path / "out" / ".partial-import").mkdir()
        for file in files[moved:]:
            file.rename(staging / file.name)
    imported(tmp_path, images)
    assert sorted((tmp_path / "out").iterdir()) == sorted(files) and len(open_trial(tmp_path / "out").read()) == 20


def test_another_reading_of_the_same_frames_is_added_and_pointed_out(images, tmp_path, capsys):
    imported(tmp_path, images)
    imported(tmp_path, images, origin="bottom-left")
    first, second = find_trials(tmp_path / "out")
    assert first.footage == second.footage and "same frames with other labels" in capsys.readouterr().err


class Dial(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)
    action_space = gym.spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros((8, 8, 3), np.uint8), {}


gym.register("Dial-v0", Dial)


def test_play_without_a_tracker_is_imported_for_any_world(images, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("frame,action_0\n" + "".join(f"{k + 1},{k / 10}\n" for k in range(20)))
    import_(None, images, "Dial-v0", tmp_path / "out", log)
    trial = open_trial(tmp_path / "out")
    labels = trial.read().labels
    assert labels.action.tolist() == [[k / 10] for k in range(20)] and not len(labels.samples)
    assert (trial.facts.world.id, trial.facts.pointer) == ("Dial-v0", "none")
    with pytest.raises(UserError, match="has no actions"):
        import_(None, images, "seaquest", tmp_path / "out", log)


def test_the_messages_of_atari_heads_recorder_are_the_labels(images, tmp_path):
    lines = ["MSG\t0 GAZE_COORDS 0 0 159 209", "START\t0 \tLEFT\tSAMPLES"]
    for k in range(20):
        lines += [f"MSG\t{40 * k} SCR_RECORDER FRAMEID {k + 1} UTID XX_1", f"{40 * k}\t80.0\t{90 + k}\t900.0"]
        lines += [f"MSG\t{40 * k + 9} {text}" for text in (f"key_pressed atari_action {k % 18}", f"reward {k - 1}")]
        lines += [f"MSG\t{40 * k + 9} episode {k // 15}", f"MSG\t{40 * k + 9} key_pressed non-atari esc"]
    (tmp_path / "a.asc").write_text("\n".join([*lines, "END\t801"]))
    import_(tmp_path / "a.asc", images, "seaquest", tmp_path / "out")
    labels = open_trial(tmp_path / "out").read_labels()
    assert labels.action.tolist() == [k % 18 for k in range(20)] and labels.reward.tolist() == list(range(-1, 19))
    assert labels.episode_starts().tolist() == [0, 15] and labels.gaze(7).tolist() == [[80, 97]]


def test_the_cache_is_cleared_without_its_downloads_or_anybodys_files(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GAZEGYM_CACHE", str(tmp_path))
    names = (
        f"trials/{'a' * 20}/image.npy",
        f"games/{'b' * 20}.json",
        "atari-head/hero.zip",
        "trials/mine.txt",
        "a/b.txt",
    )
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(100_000))
    commands.cache()
    assert "holds 0.3 MB" in capsys.readouterr().out
    for downloads, left in ((False, names[2:]), (True, names[3:])):
        commands.cache(clear=True, downloads=downloads)
        assert tuple(name for name in names if (tmp_path / name).exists()) == left


def test_inspect_counts_notes_oddities_and_carries_on_past_a_bad_trial(tmp_path):
    good, bad = (write_trial(tmp_path, frames=frames, gaze=False) for frames in (30, 40))
    good.write_text(good.read_text().replace(",5,null\n", ",5,10,10,-3,10\n", 6))
    bad.with_suffix(".tar.bz2").write_bytes(bad.with_suffix(".tar.bz2").read_bytes()[:-200])
    result = inspect(tmp_path)
    (found,) = result["items"]
    assert (result["frames"], result["gaze_samples"], found["missing_share"], found["off_screen_share"]) == (
        30,
        12,
        0.8,
        0.5,
    )
    assert any("off the screen" in note for note in found["oddities"]) and bad.stem in result["errors"][0]
    inspect(good, tmp_path / "play.mp4")
    assert [frame.rgb.shape for frame in Clip(tmp_path / "play.mp4")] == [(630, 480, 3)] * 30
