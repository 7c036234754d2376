import time

import av
import imageio.v3 as iio
import numpy as np
import pytest
from PIL import Image

from envs.driving.env import DrivingClipEnv, episode
from envs.errors import UserError
from envs.video.overlay import overlay, peak
from envs.video.reader import Clip
from envs.video.window import live_window
from envs.video.writer import video_writer
from support import dot_frame, write_video


def numbered(count, shape=(48, 64)):
    return [np.full((*shape, 3), 20 + 4 * index, np.uint8) for index in range(count)]


def numbers(env):
    return [round((frame.mean() - 20) / 4) for frame, _ in episode(env)]


def test_a_clip_is_sampled_by_time_whatever_its_frame_rate(tmp_path):
    assert numbers(DrivingClipEnv(write_video(tmp_path / "a.mp4", numbered(50), fps=30))) == [0, 10, 20, 30, 40]
    uneven = write_video(tmp_path / "b.mp4", numbered(6), times=[0, 0.05, 0.1, 0.9, 1.0, 1.4])
    assert numbers(DrivingClipEnv(uneven))[:5] == [0, 2, 2, 4, 4]


def test_a_folder_is_read_in_natural_order_and_a_still_is_one_observation(tmp_path):
    for index, frame in enumerate(numbered(12)):
        iio.imwrite(tmp_path / f"frame{index}.PNG", frame, extension=".png")
    assert numbers(DrivingClipEnv(tmp_path, rate=2, fps=4)) == [0, 2, 4, 6, 8, 10]
    assert numbers(DrivingClipEnv(tmp_path / "frame3.PNG", rate=100)) == [3]


def test_rotation_metadata_is_honoured(tmp_path):
    upright = dot_frame(0.25, 0.2, (97, 55))
    # A phone held upright stores the picture turned anticlockwise, and marks it to be turned back.
    video = write_video(tmp_path / "a.mp4", [np.rot90(upright).copy()] * 3, rotation=-90)
    tags = Image.Exif()
    tags[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.jpg", exif=tags, quality=95)
    for path in (video, tmp_path / "a.jpg"):
        assert np.abs(next(iter(Clip(path))).rgb.astype(int) - upright).mean() < 2


@pytest.mark.parametrize("name", ["a.mp4", "fast.mp4", "a.mkv", "a.avi"])
def test_a_cut_video_is_never_taken_for_a_whole_one(tmp_path, name):
    noise = list(np.random.default_rng(0).integers(255, size=(60, 32, 32, 3), dtype=np.uint8))
    path = write_video(tmp_path / name, noise, options={"movflags": "faststart"} if "fast" in name else {})
    assert len(list(Clip(path))) == 60
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(UserError, match=f"{name} is cut"):
        list(Clip(path))


@pytest.mark.parametrize("name", ["a.mp4", "a.png", "a.txt"])
def test_other_files_are_refused(tmp_path, name):
    (tmp_path / name).write_text("not a picture\n" * 200)
    with pytest.raises(UserError, match=name):
        Clip(tmp_path / name)


@pytest.mark.parametrize("name", ["a.mp4", "a.gif"])
def test_written_video_keeps_its_size_colours_and_speed(tmp_path, name):
    frames = [np.full((210, 160, 3), (200, 3 * index, 60), np.uint8) for index in range(45)]
    with video_writer(tmp_path / name, 15) as write:
        for frame in frames:
            write(frame)
    with av.open(tmp_path / name) as container:
        assert container.duration / 1e6 == pytest.approx(3, abs=0.05)
    assert np.abs(iio.imread(tmp_path / name, index=..., plugin="pyav").astype(int) - frames).max() <= 5


def test_a_failed_video_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), video_writer(tmp_path / "a.mp4", 30) as write:
        write(dot_frame(0.5, 0.5, (51, 33)))
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("background", [(0, 0, 0), (228, 111, 111), (255, 255, 255)])
def test_an_overlay_shows_on_any_background_and_leaves_what_is_attended_as_it_was(background):
    rows, columns = np.mgrid[:84, :84] + 0.5
    heat = np.exp(-((rows - 21) ** 2 + (columns - 63) ** 2) / 72)
    frame = np.full((210, 160, 3), background, np.uint8)
    frame[48:56, 117:123] = (210, 164, 74)
    change = np.abs(overlay(frame, heat, 3).astype(int) - overlay(frame, zoom=3)).max(axis=2)
    assert not change[144:168, 351:369].any()
    assert np.argwhere(change > 150).mean(axis=0) == pytest.approx((157, 359.5), abs=3)
    assert peak(heat, frame.shape) == pytest.approx((120, 52.5), abs=0.1)


def test_the_point_of_gaze_and_the_caption_are_drawn_on_a_copy():
    frame = np.zeros((210, 160, 3), np.uint8)
    ring = overlay(frame, None, 3, gaze=[[40, 50], [np.nan, np.nan]]).any(axis=2)
    assert np.argwhere(ring).mean(axis=0) == pytest.approx((149.5, 119.5), abs=0.5) and not ring[150, 120]
    captions = [overlay(frame, action=action, score=score) for action, score in (("UP", 1), ("UP", 2), ([0.5], 2))]
    assert len({each.tobytes() for each in captions}) == 3 and not frame.any() and not captions[0][:185].any()


def test_the_window_keeps_the_clips_pace_and_stays_closed(monkeypatch):
    pygame = pytest.importorskip("pygame")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with live_window("clip", 20) as show:
        start = time.monotonic()
        assert all(show(frame) for frame in numbered(4)) and time.monotonic() - start >= 0.15
        assert tuple(pygame.display.get_surface().get_at((5, 5)))[:3] == (32, 32, 32)
        pygame.event.post(pygame.event.Event(pygame.QUIT))
        assert [show(frame) for frame in numbered(2)] == [False, False]


def test_a_camera_tag_that_is_not_utf8_and_a_percent_in_the_name_do_no_harm(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered(5))
    tagged = path.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler")
    assert tagged != path.read_bytes()
    (tmp_path / "100%d.mp4").write_bytes(tagged)
    assert len(list(Clip(tmp_path / "100%d.mp4"))) == 5
