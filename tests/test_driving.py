import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from envs.driving import braking
from envs.driving.attention import Fixations, read_fixations
from envs.driving.dataset import each_usable, find_clips
from envs.driving.env import DrivingClipEnv, episode
from envs.errors import UserError
from envs.video.reader import Clip
from evaluate.driving.boxes import DETECTOR, Box, DetectorBoxes
from evaluate.driving.command import score_driving
from evaluate.driving.objects import ObjectAnalysis
from evaluate.driving.sources import human
from gaze import metrics
from gaze.driver_recipes import DriverRecipe, driver_recipe
from gaze.model import GazeModel
from gaze.networks.backbones import alexnet
from gaze.predict import predict, predict_clip
from gaze.stream import Memory
from gaze.training.driver import DriverTask, train_driver
from gaze.training.features import ClipFeatures
from support import dot_frame, write_video
from wrappers import GazeMask


def centre(heat):
    return np.array(ndimage.center_of_mass(heat))[::-1] / heat.shape[::-1] + 0.5 / np.array(heat.shape[::-1])


@pytest.fixture(scope="module")
def driver(watched_data, tiny_backbone, tmp_path_factory):
    out, recipe = tmp_path_factory.mktemp("driver"), DriverRecipe(backbone=tiny_backbone, size=(126, 224))
    schedule = replace(recipe.schedule, steps=150, batch_size=3, learning_rate=0.01, validations=3)
    train_driver(watched_data, out, recipe=replace(recipe, schedule=schedule, sequence=3))
    return GazeModel.load(out)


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

    usable = {clip.name: found.maps for clip, found in each_usable(find_clips(tmp_path), lambda c: human(c, 3))}
    assert usable.keys() == {"1", "2"}
    assert [line.split(":")[0] for line in capsys.readouterr().err.splitlines()] == [f"Skipping {n}" for n in "345"]
    for maps in usable.values():
        assert len(maps) == 6 and not maps[3].any()
        assert all(centre(maps[k]) == pytest.approx(place(k / 3), abs=0.02) for k in (0, 1, 2, 4, 5))
    infos = [info for _, info in episode(DrivingClipEnv(tmp_path / "camera_videos" / "2.mp4"))]
    assert np.array_equal([info["map"] for info in infos], usable["2"])


FIXATIONS = "clip,subject,start_ms,duration_ms,x,y\na,1,0,200,10,20\nb,2,50,100,30.5,40\n"


@given(st.integers(0, len(FIXATIONS)), st.integers(0, 8), st.text('0123456789,;."\n-eanif', max_size=8))
def test_any_damage_gives_sound_fixations_or_a_clear_error(tmp_path, at, length, junk):
    (tmp_path / "fixations.csv").write_text(FIXATIONS[:at] + junk + FIXATIONS[at + length :])
    try:
        found = read_fixations(tmp_path / "fixations.csv")
    except UserError as error:
        assert "fixations.csv" in str(error)
    else:
        assert all(np.isfinite(each.points).all() and (each.end >= each.start).all() for each in found.values())


def test_fixations_in_other_units_are_refused(tmp_path):
    cv2.imwrite(str(tmp_path / "007.png"), dot_frame(0.5, 0.5))
    (tmp_path / "Fixations.CSV").write_text("Clip;X;Y\n7;0,5;0,4\n")
    with pytest.raises(UserError, match="its own 128×72 pixels"):
        DrivingClipEnv(tmp_path / "007.png")


def test_braking_clips_follow_the_papers_rule(tmp_path):
    speeds = np.interp(np.arange(40), [0, 10, 12, 25, 30, 39], [4, 4, 0, 4, 0, 0])
    fixes = [{"timestamp": 5000 + 1000 * second, "speed": speed} for second, speed in enumerate(speeds)]
    (tmp_path / "1.json").write_text(json.dumps({"startTime": 5000, "locations": fixes}))
    times, speeds = braking.read_speeds(tmp_path / "1.json")
    assert braking.braking_windows(times, speeds) == [(3.5, 13.5)] and not braking.braking_windows(times, speeds + 10)
    video = write_video(tmp_path / "1.mp4", [np.full((16, 16, 3), 3 * i, np.uint8) for i in range(80)], fps=2)
    frames = list(Clip(braking.cut(video, [(3.5, 13.5)], tmp_path / "clips")[0]))
    assert len(frames) == 20 and frames[0].rgb.mean() == pytest.approx(21, abs=2)


def test_the_driver_learns_to_beat_the_mean_map_on_unseen_clips(driver, watched_data):
    result = score_driving(watched_data, driver)
    assert result["kl"] < 0.6 * result["mean_map"]["kl"] and result["cc"] > 0.5 and not result["trained_on"]
    assert result["observers"]["kl"] < result["kl"] and result["mean_map_from"] == "the training clips"


def test_state_is_carried_through_a_clip_and_reset_between_clips(driver, watched_data):
    clip = watched_data / "validation" / "c0.mp4"
    first, again = (np.stack([heat for _, heat in predict_clip(driver, clip)]) for _ in range(2))
    assert np.array_equal(first, again) and not np.allclose(first[3], first[5], rtol=1e-3)
    env = GazeMask(driver.pipeline.wrap(DrivingClipEnv(clip)), predictor=Memory(driver), size=(126, 224))
    for _ in range(2):
        masks = [observation["mask"][0] for observation, _ in episode(env)]
        assert len(masks) == len(first)
        assert all(metrics.cc(mask, cv2.resize(heat, mask.shape[::-1])) > 0.99 for mask, heat in zip(masks, first))


def test_runs_stay_within_a_clip_and_are_drawn_by_their_summed_weight(driver):
    clips = [ClipFeatures(np.full((n, 1, 1, 1), n, np.float16), np.ones((n, 2, 2), np.float32)) for n in (4, 2, 3)]
    task = DriverTask(driver, clips, [], 3, np.array([1, 1, 1, 4, 2, 1, 0, 0, 0]))
    assert np.bincount(task.sampler(12_000), minlength=7)[[0, 1, 4, 6]] / 12_000 == pytest.approx(
        [0.25, 0.5, 0.25, 0], abs=0.02
    )
    batch = task.draw(50)
    sizes = batch["features"].flatten(1)
    assert (sizes == sizes[:, :1]).all() and torch.equal(
        batch["maps"].amax(dim=(2, 3)).sum(1), sizes[:, 0].clamp(max=3).float()
    )


def test_the_paper_recipe_takes_a_users_alexnet_weights(watched_data, tmp_path):
    weights = {f"features.{name}": value for name, value in alexnet().state_dict().items()}
    torch.save({**weights, "classifier.1.bias": torch.zeros(3)}, tmp_path / "tuned.pth")
    recipe = driver_recipe("paper")
    assert (recipe.rate, recipe.sequence, recipe.schedule.batch_size, recipe.schedule.steps) == (3, 6, 10, 10_000)
    recipe = replace(recipe, backbone=str(tmp_path / "tuned.pth"), size=(144, 256), weighted_sampling=True)
    train_driver(watched_data, tmp_path / "run", recipe=replace(recipe, schedule=replace(recipe.schedule, steps=2)))
    model = GazeModel.load(tmp_path / "run")
    assert model.network.features(torch.zeros(1, 3, 576, 1024, dtype=torch.uint8)).shape == (1, 256, 35, 63)
    torch.save({name: 2 * value for name, value in weights.items()}, tmp_path / "other.pth")
    with pytest.raises(UserError, match="does not hold the weights"):
        GazeModel.load(tmp_path / "run", backbone=str(tmp_path / "other.pth"))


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
    (tmp_path / "c0.times.csv").unlink()
    np.save(tmp_path / "c0.npy", maps[:5])
    with pytest.raises(UserError, match="has 5 maps"):
        score_driving(watched_data, tmp_path)


def test_object_analyses_find_what_was_planted():
    def spot(x, y):
        return Fixations(np.array([[x, y]], float), *np.array([[-1], [1], [0]])).heat(0, (360, 640))

    analysis, rgb = ObjectAnalysis(), np.zeros((360, 640, 3), np.uint8)
    for clip, x in enumerate((60, 140, 220, 480, 560)):
        boxes = [
            Box("person", x - 20, 200, x + 20, 300),
            Box("person", 300, 20, 320, 60),
            Box("car", 300, 160, 340, 200),
        ]
        road = spot(320, 180)
        maps = {"human": road + spot(x, 215), "model": road + spot(x, 215) * (clip < 3) + spot(310, 40) * (clip == 0)}
        analysis.add(str(clip), rgb, boxes, maps, (18, 32))
    people, model = analysis.summary().values()
    assert [people["attended"][name]["share"] for name in ("car", "traffic light", "person")] == [1, None, 0.5]
    assert people["important_pedestrians"]["share"] == 0.5 and model["important_pedestrians"]["share"] == 0.75
    low, high = model["important_pedestrians"]["interval"]
    assert low < 0.75 < high and analysis.person_maps()["human"].mean(axis=1).argmax() < 214 / 3


def test_a_users_boxes_give_the_papers_figures(driver, watched_data, tmp_path):
    rows = [
        f"{name}.mp4\tPedestrian\t{start + 0.5:.2f}\t{x - 5}\t{y - 5}\t{x + 5}\t{y + 9}"
        for name, each in read_fixations(watched_data / "validation" / "fixations.csv").items()
        for (x, y), start in zip(each.points[::4], each.start[::4])
    ]
    (tmp_path / "boxes.tsv").write_text("\n".join(["clip\tlabel\ttime_s\tx1\ty1\tx2\ty2", *rows]))
    result = score_driving(watched_data, driver, boxes=tmp_path / "boxes.tsv", figures=tmp_path)
    assert result["objects"]["human"]["attended"]["person"] == {"count": 6, "share": 1, "interval": [1, 1]}
    assert {path.stem for path in tmp_path.glob("*.png")} == {"examples", "attended", "person"}


def test_the_detector_finds_cars_and_people_in_a_real_street(real_data):
    rgb = next(iter(Clip(real_data / "dashcam" / "nuscenes_mini.mp4"))).rgb
    assert {"car", "person"} <= {box.label for box in DetectorBoxes(DETECTOR, torch.device("cpu")).detect(rgb)}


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
        "80 still images" in model.provenance["description"]
        and "not a safety device" in model.provenance["description"]
    )
