import json
import resource
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from scipy import ndimage

from envs.driving import braking
from envs.driving.attention import Fixations
from envs.driving.dataset import find_clips
from envs.driving.env import DrivingClipEnv, episode
from envs.driving.fixations import read_fixations
from envs.errors import UserError
from envs.video.reader import Clip
from evaluate.driving.boxes import DETECTOR, Box, DetectorBoxes
from evaluate.driving.command import score_driving
from evaluate.driving.folds import cross_validate
from evaluate.driving.objects import ObjectAnalysis
from evaluate.driving.scores import describe
from gaze import metrics
from gaze.driver_recipes import DriverRecipe, driver_recipe
from gaze.export import export_onnx
from gaze.model import GazeModel
from gaze.networks.backbones import Backbone, alexnet, normalised
from gaze.predict import predict, predict_clip
from gaze.training.clip_splits import split_clips
from gaze.training.driver import Runs, new_driver, train_driver
from gaze.training.features import cached_maps, clip_features
from gaze.training.watched import read_clips
from support import dot_frame, write_video, write_watched
from wrappers.flow import own_motion


def centre(heat):
    return np.array(ndimage.center_of_mass(heat))[::-1] / heat.shape[::-1] + 0.5 / np.array(heat.shape[::-1])


def tiny(backbone, steps=1, **changes):
    recipe = DriverRecipe(backbone=backbone, layers=(1,), size=(70, 126), sequence=3, views=2)
    schedule = replace(recipe.schedule, steps=steps, batch_size=3, learning_rate=0.01, validations=1)
    return replace(recipe, schedule=schedule, **changes)


@pytest.fixture(scope="module")
def checkpoint(watched_data, tiny_backbone, tmp_path_factory):
    train_driver(
        watched_data, out := tmp_path_factory.mktemp("driver"), recipe=tiny(tiny_backbone, 100, size=(126, 224))
    )
    return out


@pytest.fixture(scope="module")
def driver(checkpoint):
    return GazeModel.load(checkpoint)


def texture(seed, shape=(200, 320)):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).random(shape, np.float32), (0, 0), 2.5)
    return cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)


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


def test_runs_stay_within_a_clip_and_are_drawn_by_their_summed_weight():
    clips = [{"features": np.full((n, 1), n, np.uint8), "maps": np.ones((n, 2, 2), np.float32)} for n in (4, 2, 3)]
    runs = Runs(clips, 3, np.array([1, 1, 1, 4, 2, 1, 0, 0, 0]), torch.device("cpu"))
    shares = np.bincount(runs.sampler(12_000), minlength=7)[[0, 1, 4, 6]] / 12_000
    assert shares == pytest.approx([0.25, 0.5, 0.25, 0], abs=0.02)
    batch = runs.draw(50)
    sizes = batch["features"].flatten(1)
    assert (sizes == sizes[:, :1]).all()
    assert torch.equal(batch["maps"].amax(dim=(2, 3)).sum(1), sizes[:, 0].clamp(max=3).float())


def add_copy(source, folder, name):
    """The clip under another name, at another size and encoded anew, with its fixations."""
    write_video(folder / f"{name}.mkv", [cv2.resize(frame.rgb, (256, 144)) for frame in Clip(source)], fps=6)
    rows = read_fixations(source.with_name("fixations.csv"))[source.stem].numbers
    with (folder / "fixations.csv").open("a") as table:
        table.writelines(f"{name},0,{start},{length},{2 * x},{2 * y}\n" for x, y, start, length in rows)


def test_clips_that_a_model_has_seen_are_known_by_their_looks_and_left_out(driver, watched_data, tmp_path):
    shutil.copytree(watched_data / "validation", tmp_path / "Test")
    add_copy(watched_data / "training" / "c2.mp4", tmp_path / "Test", "new")
    result = score_driving(tmp_path, driver)
    assert (result["clips"], result["trained_on"]) == (["Test/c0", "Test/c1"], ["Test/new"])
    seen = score_driving(watched_data / "training", driver)
    assert not seen["held_out"] and len(seen["trained_on"]) == 4 and "Not held out" in describe(seen)


def test_validation_clips_choose_the_weights_only_beside_a_test_folder(watched_data, tiny_backbone, tmp_path):
    data = shutil.copytree(watched_data, tmp_path / "data")
    add_copy(data / "training" / "c1.mp4", data / "validation", "leak")
    assert not split_clips(data, 0.2, 3).chooses
    write_watched(data / "TEST", clips=1, seed=2)
    model = train_driver(data, tmp_path / "run", recipe=tiny(tiny_backbone))
    assert model.provenance["validated_on"] == ["validation/c0", "validation/c1"] and len(model.provenance["data"]) == 4
    assert score_driving(data, model)["clips"] == ["TEST/c0"]
    again = score_driving(data / "validation", model)
    assert not again["held_out"] and len(again["validated_on"]) == 2


def test_the_share_held_out_is_one_of_frames_and_copies_stay_together(tmp_path):
    rows = ["clip,start_ms,duration_ms,x,y"]
    for clip, count in enumerate((30, 3, 3, 3, 3, 3, 3, 2)):
        write_video(tmp_path / f"c{clip}.mp4", [dot_frame(0.1 + clip // 2 / 5 + (clip == 0) / 9, 0.5)] * count, 3)
        rows.append(f"c{clip},0,{count * 333},50,30")
    (tmp_path / "fixations.csv").write_text("\n".join(rows))
    split = split_clips(tmp_path, 0.2, 3)
    assert 8 <= sum(len(each.maps) for each in split.held_out) <= 12
    assert not {each.looks for each in split.train} & {each.looks for each in split.held_out}


def test_training_from_a_model_keeps_what_it_knew_and_what_it_had_seen(checkpoint, driver, watched_data, tmp_path):
    own = write_watched(tmp_path / "own", clips=1, seed=5)
    recipe = tiny(DriverRecipe.backbone, 2, start=str(checkpoint), validation=0)
    model = train_driver(own, tmp_path / "run", recipe=recipe, credit="Mine")
    assert score_driving(watched_data, model)["kl"] == pytest.approx(score_driving(watched_data, driver)["kl"], rel=0.1)
    assert len(score_driving(watched_data / "training", model)["trained_on"]) == 4
    assert model.provenance["licence"] == [*driver.provenance["licence"], "Mine"]


def write_stills(folder, count):
    places = np.random.default_rng(0).uniform(0.1, 0.9, (count, 2))
    for index, place in enumerate(places):
        cv2.imwrite(str(folder / f"{index}.png"), dot_frame(*place))
    rows = (f"{index},{x * 128:.1f},{y * 72:.1f}" for index, (x, y) in enumerate(places))
    (folder / "fixations.csv").write_text("\n".join(["clip,x,y", *rows]))
    return folder


def test_more_clips_train_than_files_may_be_open(tiny_backbone, tmp_path):
    limits, data = resource.getrlimit(resource.RLIMIT_NOFILE), write_stills(tmp_path, 100)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(list(Path("/dev/fd").iterdir())) + 70, limits[1]))
    try:
        model = train_driver(data, tmp_path / ".run", recipe=tiny(tiny_backbone, 10, views=1, validation=0))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(model.provenance["data"]) == 100


def test_cross_validation_scores_each_still_once_with_a_model_that_never_saw_it(tiny_backbone, tmp_path, capsys):
    result = cross_validate(write_stills(tmp_path, 12), 2, recipe=tiny(tiny_backbone, 40, views=4))
    assert len(set(result["clips"])) == result["frames"] == 12 and result["cc"] > 0.3
    assert capsys.readouterr().err.count("6 clips (6 frames) train") == 2


def test_an_hour_of_the_default_features_takes_under_three_gigabytes(tiny_backbone, watched_data):
    model = new_driver(DriverRecipe(backbone=tiny_backbone), torch.device("cpu"), 0)
    stored = clip_features(model, read_clips(find_clips(watched_data / "validation"), 3)[0])
    wider = 384 / 16  # The real backbone's width over the tiny one's.
    size = sum(array.nbytes * (wider if name in ("features", "scale") else 1) for name, array in stored.items())
    assert size / len(stored["maps"]) * 3 * 3600 < 3e9


def test_the_paper_recipe_takes_a_users_alexnet_weights(watched_data, tmp_path):
    weights = {f"features.{name}": value for name, value in alexnet().state_dict().items()}
    torch.save({**weights, "classifier.1.bias": torch.zeros(3)}, tmp_path / "tuned.pth")
    recipe = driver_recipe("paper")
    assert (recipe.rate, recipe.sequence, recipe.schedule.batch_size, recipe.schedule.steps) == (3, 6, 10, 10_000)
    recipe = replace(recipe, backbone=str(tmp_path / "tuned.pth"), size=(144, 256), weighted_sampling=True)
    train_driver(watched_data, tmp_path / "run", recipe=replace(recipe, schedule=replace(recipe.schedule, steps=2)))
    model = GazeModel.load(tmp_path / "run")
    assert model.network.backbone()(torch.zeros(1, 3, 576, 1024, dtype=torch.uint8)).shape == (1, 256, 35, 63)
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
        f"{name}.mp4\tPedestrian\t{start / 1000 + 0.5:.2f}\t{x - 5}\t{y - 5}\t{x + 5}\t{y + 9}"
        for name, each in read_fixations(watched_data / "validation" / "fixations.csv").items()
        for x, y, start, _ in each.numbers[::4]
    ]
    (tmp_path / "boxes.tsv").write_text("\n".join(["clip\tlabel\ttime_s\tx1\ty1\tx2\ty2", *rows]))
    result = score_driving(watched_data, driver, boxes=tmp_path / "boxes.tsv", figures=tmp_path)
    assert result["objects"]["human"]["attended"]["person"] == {"count": 6, "share": 1, "interval": [1, 1]}
    assert {path.stem for path in tmp_path.glob("*.png")} == {"examples", "attended", "person"}


@pytest.mark.parametrize(
    "row, fault",
    [
        ("c0,car,1,0.2,0.2,0.4,0.5", "0 to 1"),
        ("other,car,1,20,20,40,50", "none of the scored clips"),
        ("c0,car,1000,20,20,40,50", "in seconds"),
        ("c0,2,1,20,20,40,50", "no box labelled"),
    ],
)
def test_boxes_that_cannot_be_right_are_refused(driver, watched_data, tmp_path, row, fault):
    (tmp_path / "boxes.csv").write_text(f"clip,label,time_s,x1,y1,x2,y2\n{row}\n")
    with pytest.raises(UserError, match=fault):
        score_driving(watched_data, driver, boxes=tmp_path / "boxes.csv")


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
