import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envs.driving.attention import Fixations
from envs.driving.dataset import find_clips, split_folders, watched_clip
from envs.driving.env import DrivingClipEnv, episode
from envs.driving.fixations import read_fixations
from envs.driving.importer import import_gaze
from envs.driving.summary import film_clip, summarise_clip
from envs.errors import UserError
from envs.trackers.samples import TrackerOptions
from envs.video.reader import Clip
from gaze.training.watched import read_clips
from support import dot_frame, write_video

FIXATIONS = "clip,subject,start_ms,duration_ms,x,y\na,1,0,200,10,20\nb,2,50,100,30.5,40\n"
SHAPE = (360, 640)


def dot_at(time):
    return np.array([0.2 + 0.15 * time, 0.7 - 0.1 * time])


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    """Four seconds of a dot, at 10 frames a second."""
    frames = [dot_frame(*dot_at(index / 10), SHAPE) for index in range(40)]
    return write_video(tmp_path_factory.mktemp("drive") / "drive.mp4", frames, 10)


@given(st.integers(0, len(FIXATIONS)), st.integers(0, 8), st.text('0123456789,;."\n-eanif', max_size=8))
def test_any_damage_gives_sound_fixations_or_a_clear_error(tmp_path, at, length, junk):
    (tmp_path / "fixations.csv").write_text(FIXATIONS[:at] + junk + FIXATIONS[at + length :])
    try:
        found = read_fixations(tmp_path / "fixations.csv")
    except UserError as error:
        assert "fixations.csv" in str(error)
    else:
        assert all(np.isfinite(rows.numbers).all() and (rows.numbers[:, 3] >= 0).all() for rows in found.values())


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 9)), min_size=1), st.integers(-1, 30))
def test_bisection_finds_the_fixations_that_a_plain_search_does(spans, time):
    start, length = np.array(spans, float).T
    points = np.stack([np.arange(len(spans))] * 2, axis=1)
    found = Fixations(points, start, start + length, start).at(time)
    assert sorted(found[:, 0]) == np.flatnonzero((start <= time) & (time < start + length)).tolist()


@pytest.mark.parametrize(
    "scales, fault",
    [
        ((1, 1, 1, 1), None),
        ((1e-3, 1e-3, 1, 1), "usually last"),
        ((1e-3, 1, 1, 1), "covers"),
        ((1e-3, 4, 1, 1), "all starts within"),
        ((1e3, 1e3, 1, 1), "usually last"),
        ((1, 1, 1 / 640, 1 / 360), "0 to 1"),
        ((1, 1, 100 / 640, 100 / 360), "percent"),
        ((1, 1, 0.5, 0.5), "smaller picture"),
        ((1, 1, 3, 3), "misses"),
    ],
)
def test_fixations_in_another_unit_are_refused(drive, tmp_path, scales, fault):
    random = np.random.default_rng(0)
    rows = np.c_[random.uniform(0, 3800, 300), np.full(300, 250), random.normal((320, 180), (90, 50), (300, 2))]
    (tmp_path / "7.mp4").symlink_to(drive)
    lines = ("007;" + ";".join(f"{value:.5f}" for value in row) for row in rows * scales)
    (tmp_path / "Fixations.CSV").write_text("\n".join(["Clip;Start_ms;Duration_ms;X;Y", *lines, "7;0;250;0;0"]))
    if fault:
        with pytest.raises(UserError, match=fault):
            read_clips(find_clips(tmp_path), 3)
    else:
        assert len(read_clips(find_clips(tmp_path), 3)[0].fixations.points) == 300


@pytest.mark.parametrize("first", [0, 1, 500])
def test_gaze_by_frame_number_falls_on_the_frame_of_that_name(tmp_path, first):
    (tmp_path / "07").mkdir()
    for index in range(3):
        cv2.imwrite(str(tmp_path / "07" / f"{first + index:06}.jpg"), dot_frame(0.5, 0.5))
    rows = "".join(f"07,{first + index},{30 + index},18\n" for index in range(3))
    (tmp_path / "fixations.csv").write_text("clip,frame,x,y\n" + rows)
    (clip,) = find_clips(tmp_path)
    assert summarise_clip(clip)["gaze_samples"] == 3
    assert [info["gaze"].tolist() for _, info in episode(DrivingClipEnv(clip, rate=30))] == [
        [[x, 18]] for x in (30, 31, 32)
    ]


def test_split_folders_are_found_in_any_usual_spelling(tmp_path):
    for name in ("train", "Val", "Test", "tests of mine"):
        (tmp_path / name / "camera_videos").mkdir(parents=True)
    found = {part: path.name for part, path in split_folders(tmp_path).items()}
    assert found == {"training": "train", "validation": "Val", "test": "Test"}
    (tmp_path / "Training" / "camera_videos").mkdir(parents=True)
    with pytest.raises(UserError, match="both hold training"):
        split_folders(tmp_path)


def write_samples(path):
    """A tracker at 50 Hz whose clock read 90 s at the first frame, with the clip in the middle of a larger screen."""
    times = np.arange(-0.5, 4.5, 0.02) + 1e-6
    points = np.array([dot_at(np.floor(time * 10) / 10) for time in times]) * (1280, 720) + (320, 180)
    rows = (f"{90 + t:.4f}\t{int(np.floor(t * 10)) + 1}\t{x:.2f}\t{y:.2f}" for t, (x, y) in zip(times, points))
    path.write_text("\n".join(["Stamp\tShown\tGaze X\tGaze Y", *rows]) + "\n")
    geometry = {"screen": (1920, 1080), "area": (320, 180, 1280, 720)}
    return TrackerOptions(time_column="Stamp", x_column="Gaze X", y_column="Gaze Y", time_unit="s", **geometry)


@pytest.mark.parametrize("clock", [{"offset": 90}, {"frame_column": "Shown", "offset": 1}])
def test_a_trackers_samples_land_on_what_the_driver_followed(drive, tmp_path, clock):
    options = write_samples(tmp_path / "anna.tsv")
    for subject in (None, None, "=ben"):
        import_gaze(tmp_path / "anna.tsv", drive, tmp_path / "data", options, subject=subject, **clock)
    clip = watched_clip(tmp_path / "data" / "drive.mp4")
    assert summarise_clip(clip)["gaze_samples"] == 2 * 200
    for _, info in episode(DrivingClipEnv(clip)):
        expected = dot_at(np.floor(info["time"] * 10 + 1e-6) / 10) * SHAPE[::-1]
        assert len(info["gaze"]) == 2 and info["gaze"] == pytest.approx(np.array([expected] * 2), abs=0.1)


def test_a_forgotten_clock_offset_is_refused_and_the_film_shows_a_right_one(drive, tmp_path):
    options = write_samples(tmp_path / "anna.tsv")
    with pytest.raises(UserError, match="--offset"):
        import_gaze(tmp_path / "anna.tsv", drive, tmp_path / "data", options)
    assert not list((tmp_path / "data").iterdir())
    import_gaze(tmp_path / "anna.tsv", drive, tmp_path / "data", options, offset=90)
    film_clip(find_clips(tmp_path / "data")[0], tmp_path / "check.mp4")
    for frame in list(Clip(tmp_path / "check.mp4"))[::13]:
        ring = np.argwhere(frame.rgb[..., 0].astype(int) - frame.rgb[..., 2] > 80)
        assert ring.mean(axis=0)[::-1] == pytest.approx(dot_at(frame.time) * SHAPE[::-1], abs=2)
