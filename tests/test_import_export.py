import re

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from envs import __main__ as commands
from envs.errors import UserError
from envs.inspection import inspect
from envs.trackers.eyelink import parse_eyelink
from envs.trackers.samples import TrackerOptions
from envs.trials.minari_export import export_minari
from envs.trials.search import open_trial
from envs.video.reader import Clip
from support import write_trial

ASC = """** CONVERTED FROM a.edf
MSG\t900 DISPLAY_COORDS 0 0 799 599
START\t1000 \tLEFT\tRIGHT\tSAMPLES\tEVENTS
SAMPLES\tGAZE\tLEFT\tRIGHT\tRATE\t500.00
MSG\t1004 4 SCR_RECORDER FRAMEID 1
1000\t  100.0\t  200.0\t 900.0\t  110.0\t  220.0\t 900.0\t.....
1002\t   .\t   .\t 0.0\t  120.0\t  230.0\t 900.0\t.....
SBLINK L 1004
1004\t   .\t   .\t 0.0\t   .\t   .\t 0.0\t.....
END\t1006 \tSAMPLES\tEVENTS\tRES\t  30.00\t  31.00
"""


def import_(path, frames, game, out, frame_log=None, **options):
    commands.import_(path, frames=frames, game=game, out=out, frame_log=frame_log, tracker=TrackerOptions(**options))


def test_eyelink_samples_messages_and_geometry():
    track = parse_eyelink(ASC.splitlines(), "a.asc")
    np.testing.assert_array_equal(track.points, [[105, 210], [120, 230], [np.nan, np.nan]])
    assert (track.frames, track.screen, track.pixels_per_degree) == ({1: {"time": 1.0}}, (800, 600), (30, 31))


@given(st.integers(0, len(ASC)), st.integers(0, 30), st.text("0123456789.\t\n -eRES²nai", max_size=10))
@example(ASC.index("1002"), 1, "²")
@example(ASC.index("31.00"), 6, "")
def test_any_damage_gives_a_sound_track_or_a_clear_error(at, length, junk):
    try:
        track = parse_eyelink((ASC[:at] + junk + ASC[at + length :]).splitlines(), "a.asc")
    except UserError as error:
        assert "a.asc" in str(error)
    else:
        assert (np.diff(track.times) >= 0).all() and not np.isinf(track.points).any()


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


def test_minari_reads_back_every_pixel_and_sample(trial_path, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    trial = open_trial(trial_path)
    export_minari([trial], "tests/seaquest-v0")
    episodes, recording = list(minari.load_dataset("tests/seaquest-v0")), trial.read()
    assert [len(episode) for episode in episodes] == [450, 150] and "tests/seaquest-v0" in minari.list_local_datasets()
    frames = np.concatenate([episode.observations[:-1] for episode in episodes])
    assert all(np.array_equal(frame, recording.frame(index)) for index, frame in enumerate(frames))
    assert np.array_equal(np.concatenate([episode.actions for episode in episodes]), recording.labels.action)
    assert np.array_equal(np.concatenate([episode.infos["gaze"] for episode in episodes]), recording.labels.samples)
    offsets = episodes[1].infos["gaze_offsets"]
    assert np.array_equal(episodes[1].infos["gaze"][offsets[99] : offsets[100]], recording.labels.gaze(549))
    with pytest.raises(UserError, match="already exists"):
        export_minari([trial], "tests/seaquest-v0")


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
