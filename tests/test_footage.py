import csv
import shutil
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from envs.errors import UserError
from envs.video.reader import Clip
from evaluate.driving.boxes import Box, DetectorBoxes
from evaluate.footage import clips
from evaluate.footage.job import analyse_footage
from evaluate.footage.moments import find_moments, track
from gaze.driver_recipes import DriverRecipe
from gaze.training.driver import new_driver
from support import dot_frame, write_video

ODD = '=1+<img src=x onerror="document.title=1">.mp4'


@pytest.fixture(scope="module")
def model(tiny_backbone):
    return new_driver(DriverRecipe(backbone=tiny_backbone, layers=(1,), size=(42, 70)), torch.device("cpu"), 0)


@pytest.fixture
def predicted(monkeypatch):
    """Attention that follows the dot, so that the right findings are known. Lists the clips that were predicted."""
    names = []

    def follow_the_dot(model, clip, rate):
        names.append(clip.path.name)
        for time, frame in clip.at_rate(rate):
            dot = cv2.resize((frame.rgb[..., 0] > 200).astype(np.float32), (64, 36), interpolation=cv2.INTER_AREA)
            heat = cv2.GaussianBlur(dot, (0, 0), 2) + 1e-5
            yield time, heat / heat.sum()

    found = [Box("car", 58, 30, 70, 42), Box("bicycle", 96, 12, 108, 24)]
    monkeypatch.setattr(clips, "predict_clip", follow_the_dot)
    monkeypatch.setattr(DetectorBoxes, "detect", lambda self, rgb: found)
    return names


@pytest.fixture
def footage(tmp_path):
    ahead, aside = dot_frame(0.5, 0.5), dot_frame(0.8, 0.25)
    write_video(tmp_path / "in" / "day 2" / "a.MP4", [ahead] * 12 + [aside] * 4 + [ahead] * 14, 6)
    write_video(tmp_path / "in" / ODD, [ahead] * 26 + [aside] * 2 + [ahead] * 2, 6)
    write_video(tmp_path / "in" / "quiet.mkv", [ahead] * 6, 6)
    (tmp_path / "in" / "broken.mp4").write_bytes(b"\0" * 500)
    return tmp_path / "in"


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_planted_moments_are_found_ranked_and_named(model, predicted, footage):
    analyse_footage(footage, out := footage / "out", model)
    events, attention = rows(out / "events.csv"), rows(out / "attention.csv")
    assert [(e["clip"], float(e["start_s"]), float(e["end_s"]), e["objects"]) for e in events] == [
        ("'" + ODD, pytest.approx(13 / 3, abs=0.01), pytest.approx(14 / 3, abs=0.01), "bicycle"),
        ("day 2/a.MP4", 2, pytest.approx(8 / 3, abs=0.01), "bicycle"),
    ]
    assert [float(event["kl"]) for event in events] == pytest.approx([np.log(15), np.log(7.5)], abs=0.05)
    assert [float(events[1][axis]) for axis in "xy"] == pytest.approx([102.5, 18.5], abs=1)
    assert len(attention) == 33 and [float(attention[0][axis]) for axis in "xy"] == pytest.approx([64.5, 36.5], abs=1)
    listed = {row["clip"]: row for row in rows(out / "clips.csv")}
    assert "not a video" in listed["broken.mp4"]["error"] and len(list(Clip(out / listed["quiet.mkv"]["overlay"]))) == 6

    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((out / "report.html").read_text(encoding="utf-8"))
    assert [given["src"][:15] for tag, given in tags if tag == "img"] == ["data:image/jpeg"] * 2
    targets = {f"#{given['id']}" for _, given in tags if "id" in given}
    links = [given["href"] for tag, given in tags if tag == "a"]
    assert len(links) == 7 and all(link in targets or (out / link.partition("#")[0]).is_file() for link in links)


def test_only_new_and_changed_clips_are_redone_and_only_our_files_replaced(model, predicted, footage):
    analyse_footage(footage, out := footage / "out", model, detector=None)
    before, films = (out / "events.csv").read_text(), {p: p.stat().st_mtime_ns for p in out.glob("overlays/*.mp4")}
    predicted.clear()
    analyse_footage(footage, out, model, detector=None)
    assert not predicted and (out / "events.csv").read_text() == before
    assert len(films) == 3 and films == {path: path.stat().st_mtime_ns for path in films}

    shutil.copy(footage / "quiet.mkv", footage / "copy.mkv")
    write_video(footage / "day 2" / "a.MP4", [dot_frame(0.4, 0.5)] * 30, 6)
    analyse_footage(footage, out, model, detector=None, overlays=False)
    assert predicted == ["a.MP4"] and len(rows(out / "events.csv")) == len(list(out.glob("moments/*.jpg"))) == 1
    (out / "events.csv").write_text("my notes")
    with pytest.raises(UserError, match="did not write it"):
        analyse_footage(footage, out, model)


def test_spread_is_a_standard_deviation_in_the_videos_pixels():
    down, across = np.mgrid[:36, :64] + 0.5
    heat = np.exp(-(((across - 20) / 4) ** 2 + ((down - 18) / 2) ** 2) / 2)
    assert track((heat / heat.sum())[None], 3, (720, 1280))[0] == pytest.approx([0, 400, 360, 80, 40, 0], abs=0.1)


@given(st.lists(st.floats(0, 3), min_size=1, max_size=60))
def test_moments_are_apart_ranked_and_each_is_its_own_highest_point(values):
    kl = np.array(values)
    moments = find_moments(kl, 3, 0.2, 1000)
    heights, spans = [kl[m.index] for m in moments], [i for m in moments for i in range(m.first, m.last + 1)]
    assert heights == sorted(heights, reverse=True) == [kl[m.first : m.last + 1].max() for m in moments]
    assert len(spans) == len(set(spans)) and bool(moments) == (kl.max() >= 0.2 and kl.max() > np.median(kl))
