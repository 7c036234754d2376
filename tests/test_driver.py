import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from envs.driving.dataset import find_clips
from envs.driving.env import DrivingClipEnv, episode
from envs.errors import UserError
from envs.video.reader import Clip
from evaluate.driving.command import score_driving
from gaze import metrics
from gaze.export import export_onnx
from gaze.model import GazeModel
from gaze.networks.backbones import Backbone, normalised
from gaze.networks.movement import Movement
from gaze.predict import predict, predict_clip
from gaze.training.driver import train_driver
from gaze.training.features import cached_maps
from gaze.training.watched import read_clips
from support import centre, dot_frame, tiny, write_video
from wrappers.flow import own_motion


def texture(seed, shape=(200, 320)):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).random(shape, np.float32), (0, 0), 2.5)
    return cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)


def test_the_driver_learns_to_beat_the_mean_map_on_unseen_clips(driver, watched_data):
    result = score_driving(str(watched_data), driver)
    assert result["kl"] < 0.6 * result["mean_map"]["kl"] and result["cc"] > 0.5
    assert result["held_out"] and not result["trained_on"] and not result["validated_on"]
    assert result["observers"]["kl"] < result["kl"] and result["mean_map_from"] == "the training clips"


def test_our_dinov2_equals_that_of_transformers(tiny_backbone):
    from transformers import Dinov2Backbone

    pixels = torch.randint(256, (2, 3, 42, 70), dtype=torch.uint8)
    theirs, ours = Dinov2Backbone.from_pretrained(tiny_backbone, out_indices=[3, 10]), Backbone(tiny_backbone, (3, 10))
    assert torch.allclose(ours(pixels), torch.cat(theirs(normalised(pixels)).feature_maps, dim=1), atol=1e-4)
    assert ours.checksum == pytest.approx(sum(weight.abs().sum().item() for weight in theirs.parameters()), rel=1e-6)


@pytest.mark.parametrize("zoom, pan", [(1, 0), (1, 9), (1.06, 0), (1.04, -5)])
def test_flow_keeps_what_moves_by_itself_and_drops_the_cameras_motion(zoom, pan):
    def view(scale, shift, x):
        world = texture(0)
        world[90:114, x : x + 24] = texture(1, (24, 24))
        turn = cv2.getRotationMatrix2D((160, 100), 0, scale) + [[0, 0, shift - 13], [0, 0, -16]]  # noqa: RUF005
        return cv2.warpAffine(world, turn, (294, 168))

    assert own_motion(view(1, 0, 150), view(zoom, pan, 150)).mean() < 2
    moved = own_motion(view(1, 0, 150), view(zoom, pan, 156))
    assert moved[78:94, 148 + pan : 162 + pan].mean() > 80 and moved.mean() < 6


def test_a_thing_that_appears_without_any_flow_is_noticed_and_a_first_frame_is_not():
    torch.manual_seed(0)
    movement, features = Movement(channels=70, memory=0), torch.randn(1, 1, 70, 9, 16).repeat(1, 3, 1, 1, 1)
    features[:, 1:, :, 2, 11] = torch.randn(70)
    torch.nn.init.ones_(movement.head.weight)
    runs = {"features": features, "motion": torch.zeros(1, 3, 1, 18, 32)}
    (first, appearing, staying), _ = movement(runs, torch.zeros(1, 32, 18, 32))
    assert not first.any() and not staying.any()
    assert centre(appearing[0].detach().numpy()) == pytest.approx([11.5 / 16, 2.5 / 9], abs=0.01)


def test_the_driver_learns_to_follow_whichever_of_two_like_things_moves(tiny_backbone, tmp_path):
    rows = ["clip,frame,x,y"]
    for clip in range(6):
        frames = []
        for index in range(6):
            frames.append(frame := texture(clip, (72, 128)) // 2)
            for side, left in enumerate((16, 88)):
                top = 12 + (4 * index if side == clip % 2 else 3 * clip)
                frame[top : top + 20, left : left + 20] = texture(9, (20, 20))
            rows.append(f"c{clip},{index},{26 + 72 * (clip % 2)},{22 + 4 * index}")
        write_video(
            tmp_path / ("Train" if clip < 4 else "val") / f"c{clip}.mp4", [np.dstack([f] * 3) for f in frames], 3
        )
    (tmp_path / "fixations.csv").write_text("\n".join(rows))
    model = train_driver(tmp_path, tmp_path / ".run", recipe=tiny(tiny_backbone, 50))
    for clip, columns in ((4, slice(0, 32)), (5, slice(32, 64))):
        assert all(
            heat[:, columns].sum() > 0.8 for _, heat in list(predict_clip(model, tmp_path / f"val/c{clip}.mp4"))[2:]
        )


def test_each_stream_has_its_own_memory_and_all_ways_of_predicting_agree(driver, watched_data):
    paths = [watched_data / "validation" / f"c{index}.mp4" for index in (0, 1)]
    alone = [np.stack([heat for _, heat in predict_clip(driver, path)]) for path in paths]
    assert not np.allclose(alone[0][4], alone[0][5], rtol=1e-3)  # The same frame, and a fading memory of the jump.
    streams, envs = [driver.stream(), driver.stream()], [driver.wrap(DrivingClipEnv(path)) for path in paths]
    for index, pair in enumerate(zip(*map(episode, envs))):
        for (observation, _), stream, maps in zip(pair, streams, alone):
            assert np.allclose(stream(observation["rgb"]), maps[index], atol=1e-6)
            assert metrics.cc(observation["mask"][0], cv2.resize(maps[index], (224, 126))) > 0.99
    watched = read_clips(find_clips(watched_data / "validation"), 3)[0]
    assert min(map(metrics.sim, cached_maps(driver, watched), alone[0])) > 0.99
    faster = np.stack([heat for _, heat in predict_clip(driver, paths[0], rate=6)])
    assert np.allclose(faster[::2], alone[0], atol=1e-6)
    with pytest.raises(UserError, match="uint8"):
        driver.stream()(np.zeros((72, 128, 3)))


def test_onnx_follows_a_clip_as_pytorch_does(driver, watched_data, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime as runtime

    shapes, clip = export_onnx(driver, tmp_path / "d.onnx"), watched_data / "validation" / "c0.mp4"
    session, memory = runtime.InferenceSession(tmp_path / "d.onnx"), np.zeros(shapes["memory"], np.float32)
    for (seen, _), (_, expected) in zip(
        episode(driver.pipeline.wrap(DrivingClipEnv(clip))), predict_clip(driver, clip)
    ):
        inputs = {"image": seen["image"][None], "motion": seen["motion"][None], "memory": memory}
        heat, memory = session.run(["map", "next_memory"], inputs)
        assert metrics.sim(heat[0], expected) > 0.99
    assert memory.any() and str(Path(__file__).parent.parent).encode() not in (tmp_path / "d.onnx").read_bytes()


def test_predictions_are_written_with_times_and_score_as_anyones_maps(driver, watched_data, tmp_path):
    for name in ("c0", "c1"):
        source = watched_data / "validation" / f"{name}.mp4"
        predict(source, driver, maps=tmp_path / f"{name}.npy", video=tmp_path / f"{name}.mp4")
    maps = np.load(tmp_path / "c0.npy")
    assert maps.shape == (9, 36, 64) and maps.dtype == np.float32 and np.allclose(maps.sum(axis=(1, 2)), 1, atol=1e-4)
    assert np.loadtxt(tmp_path / "c0.times.csv", skiprows=1) == pytest.approx(np.arange(9) / 3, abs=1e-5)
    assert [frame.time for frame in Clip(tmp_path / "c0.mp4")] == pytest.approx(np.arange(18) / 6, abs=1e-3)
    assert score_driving(watched_data, tmp_path)["kl"] == pytest.approx(
        score_driving(watched_data, driver)["kl"], abs=0.01
    )
    with pytest.raises(UserError, match="also the input"):
        predict(tmp_path / "c0.mp4", driver, video=tmp_path / "c0.mp4")
    predict(str(source), driver, maps=str(tmp_path / "c1.npy"), video=str(tmp_path / "c1.mp4"))
    for name, theirs in (("a.npy", "a.times.csv"), ("b.npy", "b.npy"), ("c.npy", "c.mp4")):
        (tmp_path / theirs).write_text("somebody's")
        with pytest.raises(UserError, match="did not write it"):
            predict(source, driver, maps=tmp_path / name, video=tmp_path / "c.mp4")
        assert (tmp_path / theirs).read_text() == "somebody's"
    (tmp_path / "c0.times.csv").unlink()
    np.save(tmp_path / "c0.npy", maps[:5])
    with pytest.raises(UserError, match="has 5 maps"):
        score_driving(watched_data, tmp_path)


def test_the_bundled_driver_is_steady_on_real_video_and_follows_the_road(real_data, tmp_path):
    model, source = GazeModel.load("driver"), shutil.copy(real_data / "dashcam" / "test_video.mp4", tmp_path)
    maps = [heat for _, heat in predict_clip(model, source)]
    assert min(map(metrics.cc, maps, maps[1:])) > 0.95
    rgb = next(iter(Clip(source))).rgb
    for name, part in (("left", rgb[:, :900]), ("right", rgb[:, 380:])):
        cv2.imwrite(str(tmp_path / f"{name}.png"), part[..., ::-1])
    left, right = (centre(next(predict_clip(model, tmp_path / f"{name}.png"))[1])[0] for name in ("left", "right"))
    assert left > right + 0.1
    assert (
        "80 still images and 12 clips" in model.provenance["description"]
        and "not a safety device" in model.provenance["description"]
    )


def test_a_folder_of_game_frames_runs_at_the_games_rate_whatever_note_lies_beside_it(tmp_path):
    (tmp_path / "07").mkdir()
    for index in range(8):
        cv2.imwrite(str(tmp_path / "07" / f"{index + 1}.png"), dot_frame(0.5, 0.5, (210, 160)))
    (tmp_path / "07.txt").write_text("sunny, motorway\n")
    assert predict(tmp_path / "07", GazeModel.load("seaquest"), maps=tmp_path / "maps.npy") == 2
    assert np.loadtxt(tmp_path / "maps.times.csv", skiprows=1) == pytest.approx([0, 4 / 60], abs=1e-5)


def test_a_driver_of_the_first_release_reads_features_as_it_did():
    model = GazeModel.load(Path(__file__).parent / "released_driver")
    features = torch.sin(torch.arange(3 * 768 * 18 * 32.0).reshape(3, 768, 18, 32) % 997)
    with torch.no_grad():
        first, memory = model.network.follow({"features": features[:1]})
        maps = torch.cat([first, model.network.follow({"features": features[1:]}, memory)[0]])
    assert maps[:, 10, 20].tolist() == pytest.approx([-7.8672, -8.0034, -8.2004], abs=1e-3)
