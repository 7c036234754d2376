import itertools
import resource
import signal
import socket
import threading
import time
from fractions import Fraction

import av
import cv2
import imageio.v3 as iio
import numpy as np
import pytest
from PIL import Image

from envs.driving.env import DrivingClipEnv, episode
from envs.errors import UserError
from envs.video import live
from envs.video.decoding import Frame
from envs.video.overlay import overlay, peak
from envs.video.reader import Clip
from envs.video.window import live_window
from envs.video.writer import video_writer
from gaze.model import GazeModel
from gaze.predict import predict, predict_clip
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


def encoded(path, frames, codec="libx264", step=1, tick=Fraction(1, 25), layout="yuv420p", matrix=None, **settings):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 1 / tick)
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt, context.time_base = (48, 64), layout, tick
        for name, value in settings.items():
            setattr(context, name, value)
        if matrix:
            stream.set_display_matrix([value * 65536 for value in (*matrix[:2], 0, *matrix[2:], 0, 0, 0, 16384)])
        for index, pixels in enumerate(frames):
            frame = pixels if isinstance(pixels, av.VideoFrame) else av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = index * step, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def test_an_avi_whose_header_counts_ticks_keeps_its_length(tmp_path):
    clip = Clip(encoded(tmp_path / "a.avi", numbered(50), step=24, tick=Fraction(1, 600)))
    assert clip.edges()[:48] == pytest.approx(np.arange(48) / 25, abs=1e-3) and len(list(clip.at_rate(3))) == 6


def test_transport_streams_joined_end_to_end_are_one_clip(tmp_path):
    (tmp_path / "both.ts").write_bytes(2 * encoded(tmp_path / "a.ts", numbered(50)).read_bytes())
    clip = Clip(tmp_path / "both.ts")
    assert clip.edges() == pytest.approx(np.arange(101) / 25) and clip.duration == 4


@pytest.mark.parametrize("across, down, turned", list(itertools.product((1, -1), (1, -1), (False, True))))
def test_each_of_the_eight_display_matrices_is_applied(tmp_path, across, down, turned):
    matrix = (0, down, across, 0) if turned else (across, 0, 0, down)
    rgb = next(iter(Clip(encoded(tmp_path / "a.mp4", [dot_frame(0.25, 0.25, (48, 64))], matrix=matrix)))).rgb
    shown = np.argwhere(rgb[..., 0] > 200).mean(axis=0)[::-1] - np.array(rgb.shape[1::-1]) / 2
    assert shown == pytest.approx(np.array([-16, -12]) @ np.reshape(matrix, (2, 2)), abs=1.5)


def test_hdr_is_brought_to_an_ordinary_screens_colours(tmp_path):
    # Orange at the reference white of 203 nits, worked out from ITU-R BT.2087, BT.2100 and BT.2020.
    linear = 0.0203 * np.array([[0.6274, 0.3293], [0.0691, 0.9195], [0.0164, 0.0880]]) @ [1, (128 / 255) ** 2.4]
    red, green, blue = ((0.8359375 + 18.8515625 * linear**0.1593018) / (1 + 18.6875 * linear**0.1593018)) ** 78.84375
    luma = 0.2627 * red + 0.678 * green + 0.0593 * blue
    frame = av.VideoFrame(64, 48, "yuv444p10le")
    levels = 64 + 876 * luma, 512 + 896 * (blue - luma) / 1.8814, 512 + 896 * (red - luma) / 1.4746
    for plane, level in zip(frame.planes, levels):
        plane.update(np.full(plane.buffer_size // 2, round(level), np.uint16))
    tags = {"color_trc": 16, "color_primaries": 9, "colorspace": 9, "color_range": 1}
    for name, value in tags.items():
        setattr(frame, name, value)
    clip = Clip(encoded(tmp_path / "a.mkv", [frame], "ffv1", layout="yuv444p10le", **tags))
    assert next(iter(clip)).rgb[9, 9].tolist() == pytest.approx((255, 128, 0), abs=16)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_seeking_finds_the_frames_that_reading_does(tmp_path, name):
    clip = Clip(encoded(tmp_path / name, numbered(55), tick=Fraction(1, 5), gop_size=7))
    wanted = list(clip.at_rate(3))[::5]
    for (_, read), sought in zip(wanted, clip.at_times(at for at, _ in wanted), strict=True):
        assert sought.time == pytest.approx(read.time) and np.array_equal(sought.rgb, read.rgb)


def test_a_full_disk_is_an_ordinary_error_and_leaves_nothing(tmp_path):
    limits, noise = resource.getrlimit(resource.RLIMIT_FSIZE), np.random.default_rng(0)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match=r"/a\.mp4") as caught, video_writer(tmp_path / "a.mp4", 30) as write:
            for _ in range(60):
                write(noise.integers(255, size=(300, 300, 3), dtype=np.uint8))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert type(caught.value) is OSError and not list(tmp_path.iterdir())


def test_a_slow_reader_of_a_live_source_drops_frames_and_a_quick_one_does_not(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(live.time, "monotonic", lambda: now[0])
    for cost, fewest, most in ((0.01, 250, 250), (0.2, 50, 57)):
        kept = []
        for frame in live.keeping_up(Frame(index / 25, list) for index in range(250)):
            kept.append(frame)
            now[0] += cost
        assert fewest <= len(kept) <= most and kept[-1].time > 9.7


def test_a_stream_on_a_socket_is_predicted_as_its_file_is(tmp_path):
    path, model = encoded(tmp_path / "a.ts", numbered(25)), GazeModel.load("seaquest")
    with socket.create_server(("127.0.0.1", 0)) as server:

        def send():
            with server.accept()[0] as connection:
                connection.sendall(path.read_bytes())

        (sender := threading.Thread(target=send, daemon=True)).start()
        address, points = f"tcp://127.0.0.1:{server.getsockname()[1]}", []
        options = {"video": tmp_path / "a.mp4", "maps": tmp_path / "a.npy", "on_point": lambda *row: points.append(row)}
        assert predict(address, model, rate=5, seconds=0.7, **options) == 4
        sender.join()
    expected = [heat for _, heat in predict_clip(model, path, rate=5)][:4]
    assert np.allclose(np.load(tmp_path / "a.npy"), expected, atol=1e-5) and len(list(Clip(tmp_path / "a.mp4"))) == 18
    assert [row[0] for row in points] == pytest.approx([0, 0.2, 0.4, 0.6])


def test_ctrl_c_ends_a_camera_and_keeps_what_it_gave(tmp_path, monkeypatch):
    capture, opened = cv2.VideoCapture, []
    path = write_video(tmp_path / "camera.mp4", [np.full((48, 64, 3), (200, 30, 30), np.uint8)] * 9)
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: opened.append(index) or capture(str(path)))
    stop = lambda *_: signal.raise_signal(signal.SIGINT)  # noqa: E731
    assert predict("camera:2", GazeModel.load("seaquest"), video=tmp_path / "a.mp4", on_point=stop) == 1
    (frame,) = Clip(tmp_path / "a.mp4")
    assert opened == [2] and np.median(frame.rgb[..., 0]) > 3 * np.median(frame.rgb[..., 2])
