import json

import cv2
import numpy as np
import pytest
import torch
from scipy import ndimage

from envs.driving import braking
from envs.driving.attention import Fixations
from envs.driving.dataset import find_clips
from envs.driving.env import DrivingClipEnv, episode
from envs.video.reader import Clip
from gaze import metrics
from gaze.training.clip_splits import split_clips
from gaze.training.driver import Runs
from gaze.training.watched import read_clips
from support import centre, dot_frame, write_video


def test_maps_equal_a_plain_space_time_gaussian():
    volume = np.zeros((58, 288, 512))
    volume[10:20, 100, 200] = volume[25:40, 200, 400] = 1
    blurred = ndimage.gaussian_filter(ndimage.gaussian_filter1d(volume, 4, axis=0)[22], 12.5, mode="constant")
    expected = cv2.resize(blurred, (64, 36), interpolation=cv2.INTER_AREA)
    points, starts, ends = np.array([[200.5, 100.5], [400.5, 200.5]]), np.array([9.5, 24.5]), np.array([19.5, 39.5])
    heat = Fixations(points, starts / 29, ends / 29, np.zeros(2)).heat(22 / 29, (288, 512))
    assert metrics.sim(heat, expected) > 0.995


def test_bdda_is_cropped_aligned_by_time_and_its_bad_clips_are_skipped(tmp_path, capsys):
    def place(time):
        return 0.2 + 0.3 * time, 0.15

    def gaze(time):
        picture = (dot_frame(*place(time)) > 100) * np.uint8(255 * (not 0.9 < time < 1.1))
        return np.pad(picture, ((12, 12), (0, 0), (0, 0)))

    for number, fps in enumerate((30, 60, 30, 30, 30), 1):
        frames = [dot_frame(*place(index / fps)) for index in range(2 * fps)]
        write_video(tmp_path / "camera_videos" / f"{number}.mp4", frames, fps)
        if number != 3:
            maps = [gaze(index / 29) for index in range(58 if number != 5 else 10)]
            write_video(tmp_path / "gazemap_videos" / f"{number}_pure_hm.mp4", maps, 29)
    (tmp_path / "camera_videos" / "4.mp4").write_bytes(b"\0" * 999)

    usable = {found.clip.name: found.maps[:] for found in read_clips(find_clips(tmp_path), 3)}
    assert usable.keys() == {"1", "2"}
    assert [line.split(":")[0] for line in capsys.readouterr().err.splitlines()] == [f"Skipping {n}" for n in "345"]
    for maps in usable.values():
        assert len(maps) == 6 and not maps[3].any()
        assert all(centre(maps[k]) == pytest.approx(place(k / 3), abs=0.02) for k in (0, 1, 2, 4, 5))
    infos = [info for _, info in episode(DrivingClipEnv(tmp_path / "camera_videos" / "2.mp4"))]
    assert np.array_equal([info["map"] for info in infos], usable["2"])


def test_braking_clips_follow_the_papers_rule(tmp_path):
    speeds = np.interp(np.arange(40), [0, 10, 12, 25, 30, 39], [4, 4, 0, 4, 0, 0])
    fixes = [{"timestamp": 5000 + 1000 * second, "speed": speed} for second, speed in enumerate(speeds)]
    (tmp_path / "1.json").write_text(json.dumps({"startTime": 5000, "locations": fixes}))
    times, speeds = braking.read_speeds(tmp_path / "1.json")
    assert braking.braking_windows(times, speeds) == [(3.5, 13.5)] and not braking.braking_windows(times, speeds + 10)
    video = write_video(tmp_path / "1.mp4", [np.full((16, 16, 3), 3 * i, np.uint8) for i in range(80)], fps=2)
    frames = list(Clip(braking.cut(video, [(3.5, 13.5)], tmp_path / "clips")[0]))
    assert len(frames) == 20 and frames[0].rgb.mean() == pytest.approx(21, abs=2)


def test_runs_stay_within_a_clip_and_are_drawn_by_their_summed_weight():
    clips = [{"features": np.full((n, 1), n, np.uint8), "maps": np.ones((n, 2, 2), np.float32)} for n in (4, 2, 3)]
    runs = Runs(clips, 3, np.array([1, 1, 1, 4, 2, 1, 0, 0, 0]), torch.device("cpu"))
    shares = np.bincount(runs.sampler(12_000), minlength=7)[[0, 1, 4, 6]] / 12_000
    assert shares == pytest.approx([0.25, 0.5, 0.25, 0], abs=0.02)
    batch = runs.draw(50)
    sizes = batch["features"].flatten(1)
    assert (sizes == sizes[:, :1]).all()
    assert torch.equal(batch["maps"].amax(dim=(2, 3)).sum(1), sizes[:, 0].clamp(max=3).float())


def test_the_share_held_out_is_one_of_frames_and_copies_stay_together(tmp_path):
    rows = ["clip,start_ms,duration_ms,x,y"]
    for clip, count in enumerate((30, 3, 3, 3, 3, 3, 3, 2)):
        write_video(tmp_path / f"c{clip}.mp4", [dot_frame(0.1 + clip // 2 / 5 + (clip == 0) / 9, 0.5)] * count, 3)
        rows.append(f"c{clip},0,{count * 333},50,30")
    (tmp_path / "fixations.csv").write_text("\n".join(rows))
    split = split_clips(tmp_path, 0.2, 3)
    assert 8 <= sum(len(each.maps) for each in split.held_out) <= 12
    assert not {each.looks for each in split.train} & {each.looks for each in split.held_out}
