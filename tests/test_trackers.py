"""Made-up files, each shaped like a real tracker's."""

import bz2
import gzip
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from envs.errors import UserError
from envs.plausibility import check_boxes, check_durations, check_positions
from envs.trackers.eyelink import parse_eyelink
from envs.trackers.samples import TrackerOptions, place, read_track
from envs.trackers.track import clear_of_blinks

EDGES = np.array([0, 0.04, 0.08])
ASC = "MSG\t0 GAZE_COORDS 0 0 159 209\nMSG\t0 Übung 1\nSTART\t0 \tLEFT\tSAMPLES\n{}END\t61\n".format(
    "".join(f"{20 * k}\t{80 + k}.0\t100.0\t900.0\n" for k in range(4))
)
CODES = "time\tx\ty\tcode\n0\t80\t100\t0\n20\t81\t100\t0\n40\t-1\t-1\t4\n60\t83\t100\t0\n"
GOOD_CODES = "time\tx\ty\tcode\n0\t80\t100\t0\n10\t81\t100\t0\n20\t20\t30\t1\n30\t20\t30\t1\n60\t83\t100\t0\n"
CONFIDENCE = "time,x,y,confidence\n0,80,100,0.97\n20,81,100,0.95\n40,5,200,0.1\n60,83,100,0.99\n"
TWO = "Recording name,time,x,y\n"
TWO += "".join(f"{who},{20 * k},{x + k},100\n" for k in range(4) for who, x in (("A", 20), ("B", 80)))
SMI = (
    "## [BeGaze]\n## Calibration Area:\t160\t210\nTime\tType\tTrial\tL POR X [px]\tL POR Y [px]\n"
    "0\tMSG\t1\t# Message: start\n1\tSMP\t1\t80\t100\n20000\tSMP\t1\t81\t100\n20001\tMSG\t1\tMarker:1.00\n\n"
    "40000\tSMP\t1\t0.00\t0.00\n60000\tSMP\t1\t83\t100\n"
)
TOBII = (
    "Recording timestamp [μs]\tSensor\tEvent\tGaze point X [DACS px]\tGaze point Y [DACS px]\tValidity left\r\n"
    "0\t\tRecordingStart\t\t\t\r\n1\tEye Tracker\t\t80,0\t100\tValid\r\n20000\tEye Tracker\t\t81,0\t100\tValid\r\n"
    "30000\tMouse\t\t\t\t\r\n40000\tEye Tracker\t\t7\t7\tInvalid\r\n60000\tEye Tracker\t\t83,0\t100\tValid\r\n"
)
GAZEPOINT = "MEDIA_ID,TIME(2024/01/31 10:00:00.123),TIMETICK(f=10000000),BPOGX,BPOGY,BPOGV,\n" + "".join(
    f"0,{k / 50},{k},{(80 + k) / 160},{100 / 210},{valid},\n" for k, valid in enumerate([1, 0, 0, 1])
)
PUPIL = "gaze_timestamp,world_index,norm_pos_x,norm_pos_y\n" + "".join(
    f"{k / 50},0,{(80 + k) / 160},{110 / 210}\n" for k in (0, 2, 1, 3)
)
BY_CODE, BY_CONFIDENCE = {"valid_column": "code"}, {"valid_column": "confidence"}


def named(time, x, y, **options):
    return {"time_column": time, "x_column": x, "y_column": y, **options}


def gaze(path, content, edges=EDGES, **options):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    options = TrackerOptions(**{"screen": (160, 210), **options})
    return place(read_track(path, options), str(path), options, (210, 160), edges).points.round(6)


READ = {
    "codes.tsv": (CODES, BY_CODE | {"valid_range": (0, 1)}, [80, 81, 83]),
    "good-codes.tsv": (GOOD_CODES, BY_CODE | {"valid_range": (0, 0)}, [80, 81, 83]),
    "flag.tsv": (CODES.replace("\t0\n", "\t1\n").replace("\t4\n", "\t0\n"), BY_CODE, [80, 81, 83]),
    "confidence.csv": (CONFIDENCE, BY_CONFIDENCE | {"valid_range": (0.6, 1)}, [80, 81, 83]),
    "zeros.csv": ("time,x,y\n0,80,100\n10,0,0\n20,0,0\n30,81,100\n60,82,100\n", {}, [80, 81, 82]),
    "two.csv": (TWO, {"select": ("recording name=b",)}, [80, 81, 82, 83]),
    "smi.txt": (SMI, named("Time", "L POR X", "L POR Y [px]", time_unit="us"), [80, 81, 83]),
    "tobii.tsv": (
        TOBII.encode("utf-16"),
        named("Recording timestamp", "Gaze point X", "Gaze point Y", valid_column="Validity left"),
        [80, 81, 83],
    ),
    "gazepoint.csv": (
        GAZEPOINT,
        named("TIME", "BPOGX", "BPOGY", valid_column="BPOGV", time_unit="s", units="normalised"),
        [80, 83],
    ),
    "pupil.csv.bz2": (
        bz2.compress(PUPIL.encode()),
        named("gaze_timestamp", "norm_pos_x", "norm_pos_y", time_unit="s", units="normalised"),
        [80, 81, 82, 83],
    ),
    "packed.asc.gz": (gzip.compress(ASC.encode()), {}, [80, 81, 82, 83]),
    "named.txt": (ASC, {"screen": None}, [80, 81, 82, 83]),
    "no-events.asc": (
        "".join(f"{20 * k}\t  {79 + k}.0\t 100\t 9\t {81 + k}\t 100\t 9\t.....\n" for k in range(4)),
        {},
        [80, 81, 82, 83],
    ),
    "cp1252.asc": (ASC.encode("cp1252"), {}, [80, 81, 82, 83]),
}


@pytest.mark.parametrize("name", READ)
def test_each_kind_of_file_gives_its_valid_samples(tmp_path, name):
    content, options, across = READ[name]
    assert gaze(tmp_path / name, content, **options).tolist() == [[x, 100] for x in across]


def test_bids_takes_its_columns_and_their_unit_from_the_json_files_that_apply(tmp_path):
    columns = {"Columns": ["timestamp", "x_coordinate", "y_coordinate"], "timestamp": {"Units": "ms"}}
    (folder := tmp_path / "sub-01" / "beh").mkdir(parents=True)
    (tmp_path / "task-a_physio.json").write_text(json.dumps(columns))
    (tmp_path / "task-b_physio.json").write_text(json.dumps({"Columns": ["cardiac"]}))
    (folder / "sub-01_task-a_physio.json").write_text(json.dumps({"timestamp": {"Units": "seconds"}}))
    packed = gzip.compress(b"0\t80\t100\n0.02\t81\t100\n0.04\tn/a\tn/a\n0.06\t83\t100\n")
    assert gaze(folder / "sub-01_task-a_physio.tsv.gz", packed)[:, 0].tolist() == [80, 81, 83]
    untimed = {"Columns": ["pupil", "x_coordinate", "y_coordinate"], "SamplingFrequency": 50, "StartTime": -0.02}
    (folder / "sub-01_task-b_physio.json").write_text(json.dumps(untimed))
    assert gaze(folder / "sub-01_task-b_physio.tsv.gz", packed)[:, 0].tolist() == [81, 83]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CODES, BY_CODE, "from 0 to 4 in code.*--valid-range"),
        (GOOD_CODES, BY_CODE, "ambiguous"),
        (CONFIDENCE, BY_CONFIDENCE, "--valid-range"),
        (CODES, BY_CODE | {"valid_range": (1, 4)}, "keeps the bad samples"),
        (CONFIDENCE, BY_CONFIDENCE | {"valid_range": (0, 0.6)}, "keeps the bad samples"),
        (CONFIDENCE, BY_CONFIDENCE | {"valid_range": (60, 100)}, "none from 60 to 100"),
        (TWO, {}, 'several recordings.*--select "Recording name=A"'),
        (TWO, {"select": ("Recording name=C",)}, "no row with"),
        ("trial,time,x,y\n" + "1,0,80,9\n1,20,80,9\n1,40,80,9\n1,60,80,9\n" * 2, {}, "starts again.*trial=VALUE"),
        (CODES, {"edges": np.arange(51) / 25}, "covers [46]% of the frames"),
        (PUPIL, named("gaze_timestamp", "norm_pos_x", "norm_pos_y", time_unit="s"), "runs from 0 to 1"),
        (SMI.replace("\t81\t", "\tten\t"), named("Time", "L POR X", "L POR Y"), "line 6, has 'ten'"),
    ],
    ids=range(12),
)
def test_what_is_ambiguous_or_cannot_be_right_is_refused(tmp_path, content, options, message):
    with pytest.raises(UserError, match=f"gaze.csv.*{message}"):
        gaze(tmp_path / "gaze.csv", content, **options)


def test_an_unused_validity_column_is_pointed_out(tmp_path, capsys):
    gaze(tmp_path / "gaze.csv", CONFIDENCE)
    assert "not used (confidence)" in capsys.readouterr().err


def test_dropped_samples_cost_only_themselves_and_a_blink_its_margins():
    times, points = np.arange(3000) / 300, np.ones((3000, 2))
    points[np.random.default_rng(0).random(3000) < 0.02] = np.nan
    points[500:520] = np.nan  # 67 ms.
    valid = ~np.isnan(points[:, 0])
    assert np.array_equal(clear_of_blinks(times, points), valid)
    points[1000:1030] = points[2000:2010] = np.nan
    near = (np.abs(np.arange(3000) - 1014.5) < 44) | (np.abs(np.arange(3000) - 2004.5) < 34)
    clear = clear_of_blinks(times, points, reported=[(times[1999], times[2009])])
    assert not clear[near].any() and clear.sum() == pytest.approx((valid & ~near).sum(), abs=6)


def looks(shape, seed=0):
    """People look round the middle of a picture."""
    return np.random.default_rng(seed).normal(0.5, 0.15, (3000, 2)) * shape[::-1]


@pytest.mark.parametrize("shape", [(210, 160), (720, 1280)])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda points, size: points / size, "0 to 1"),
        (lambda points, size: 100 * points / size, "percent"),
        (lambda points, size: 30 * (points / size - 0.5), "lies outside"),
        (lambda points, size: 20 * points / size, "degrees"),
        (lambda points, size: points / 2, "top left quarter"),
        (lambda points, size: points * 1.5, "larger picture"),
        (lambda points, size: points * 4, "lies outside"),
    ],
)
def test_positions_at_another_scale_are_refused(shape, change, message):
    check_positions("It", looks(shape), shape, "")
    check_positions("It", looks(shape) / 8 + np.multiply(shape[::-1], 0.25), shape, "")  # A long look up and left.
    with pytest.raises(UserError, match=message):
        check_positions("It", change(looks(shape), shape[::-1]), shape, "")


def test_boxes_and_durations_in_other_units_are_refused():
    boxes, seconds = np.array([[10, 20, 300, 400.0]]), np.array([0.1, 0.3, 0.25])
    check_boxes("It", boxes, (720, 1280), "")
    check_durations("It", seconds, "")
    with pytest.raises(UserError, match="0 to 1"):
        check_boxes("It", boxes / 1280, (720, 1280), "")
    for scale in (1e-3, 1e3):
        with pytest.raises(UserError, match="no eye makes"):
            check_durations("It", seconds * scale, "")


def test_a_table_is_never_in_memory_whole(tmp_path):
    rows = (f"{k}\t80\t100\t{'x' * 2000}\n" for k in range(8000))
    (path := tmp_path / "wide.tsv").write_text("time\tx\ty\tremark\n" + "".join(rows))
    read_track(path, TrackerOptions())
    tracemalloc.start()
    track = read_track(path, TrackerOptions())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(track.times) == 8000 and peak < path.stat().st_size / 2


BINOCULAR = """** CONVERTED FROM a.edf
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


def test_eyelink_samples_messages_and_geometry():
    track = parse_eyelink(BINOCULAR.splitlines(), "a.asc")
    np.testing.assert_array_equal(track.points, [[105, 210], [120, 230], [np.nan, np.nan]])
    assert (track.frames, track.screen, track.pixels_per_degree) == ({1: {"time": 1.0}}, (800, 600), (30, 31))


def damaged(text):
    junk = st.text('0123456789.,"#\t\n -eRES²nai', max_size=10)
    return st.builds(
        lambda at, cut, new: text[:at] + new + text[at + cut :], st.integers(0, len(text)), st.integers(0, 30), junk
    )


@given(st.one_of(damaged(BINOCULAR), damaged(TWO), damaged(CODES)))
@example(BINOCULAR.replace("1002", "²002"))
@example(BINOCULAR.replace("31.00", ""))
def test_any_damage_gives_a_sound_track_or_a_clear_error(tmp_path, text):
    (path := tmp_path / "a.txt").write_text(text, "utf-8")
    try:
        track = read_track(path, TrackerOptions())
    except UserError as error:
        assert "a.txt" in str(error)
    else:
        assert (np.diff(track.times) >= 0).all() and not np.isinf(track.points).any()
