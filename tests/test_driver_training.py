import resource
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from envs.driving.dataset import find_clips
from envs.driving.fixations import read_fixations
from envs.errors import UserError
from envs.video.reader import Clip
from evaluate.driving.command import score_driving
from evaluate.driving.folds import cross_validate
from evaluate.driving.scores import describe
from gaze.driver_recipes import DriverRecipe, driver_recipe
from gaze.model import GazeModel
from gaze.networks.backbones import alexnet
from gaze.training.clip_splits import split_clips
from gaze.training.driver import new_driver, train_driver
from gaze.training.features import clip_features
from gaze.training.watched import read_clips
from support import dot_frame, tiny, write_video, write_watched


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


def test_training_from_a_model_keeps_what_it_knew_and_what_it_had_seen(driver_folder, driver, watched_data, tmp_path):
    own = write_watched(tmp_path / "own", clips=1, seed=5)
    recipe = tiny(DriverRecipe.backbone, 2, start=str(driver_folder), validation=0)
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
