"""A command replaces only its own earlier output, and a checkpoint says truly what made it."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest

from agents.cloning import clone
from agents.player import Player
from envs.common.files import check_output, output, write_output
from envs.errors import UserError
from envs.trials.search import find_trials, open_trial
from gaze import GazeModel
from gaze.storage import checkpoint
from gaze.storage.provenance import TRAINED, VALIDATED, seen_as
from gaze.training.atari import train_gaze
from gaze.training.core.run_folder import claim
from support import tiny_recipe, write_trial
from wrappers import Pipeline


def save(folder, mark):
    GazeModel(Pipeline(), {"name": "equivariant", "width": 2}, provenance={"mark": mark}).save(folder)


def mark_of(folder):
    return GazeModel.load(folder).provenance["mark"]


def finish(out, mark, overwrite=False):
    with claim(out, {"mark": mark}, overwrite) as run:
        save(run.path, mark)
        (run.path / "curve.csv").write_text(mark)


def test_a_result_replaces_our_own_but_nobody_elses(tmp_path):
    ours, theirs = tmp_path / "a.csv", tmp_path / "b.csv"
    for text in ("first", "second"):
        write_output(ours, text)
    with pytest.raises(ZeroDivisionError), output(ours) as scratch:
        scratch.write_text(f"{1 / 0}")
    check_output(ours)
    shutil.copy(ours, theirs)
    ours.write_text("second, with my notes")
    for path in (ours, theirs):
        with pytest.raises(UserError, match="gazegym did not write it"):
            write_output(path, "third")
        assert path.read_text().startswith("second")


@pytest.mark.parametrize("name", ["config.json", "weights.safetensors", "unfinished-run/notes.txt"])
def test_overwrite_spares_files_of_other_programs(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"format": 1}')
    with pytest.raises(UserError, match="Move it"):
        finish(tmp_path, "new", overwrite=True)
    assert (tmp_path / name).read_text() == '{"format": 1}'


def test_a_run_leaves_the_users_readme_and_table_alone(tmp_path):
    for name in ("README.md", "curve.csv"):
        (tmp_path / name).write_text("mine")
    finish(tmp_path, "old")
    finish(tmp_path, "new", overwrite=True)
    texts = [(tmp_path / name).read_text() for name in ("README.md", "curve.csv", "curve-gazegym.csv")]
    assert texts == ["mine", "mine", "new"]


def test_the_old_run_stays_whole_until_the_new_one_is(tmp_path):
    finish(tmp_path, "old")
    with pytest.raises(KeyboardInterrupt), claim(tmp_path, {"mark": "new"}, True) as run:
        save(run.path, "half")
        (run.path / "curve.csv").write_text("half")
        raise KeyboardInterrupt
    assert mark_of(tmp_path) == (tmp_path / "curve.csv").read_text() == "old"
    finish(tmp_path, "new")
    assert mark_of(tmp_path) == (tmp_path / "curve.csv").read_text() == "new"
    assert not (tmp_path / checkpoint.UNFINISHED).exists()


def test_a_kill_between_the_weights_and_their_settings_loses_nothing(tmp_path, monkeypatch):
    def half(source, folder):
        shutil.copy(source / checkpoint.WEIGHTS, folder)
        raise KeyboardInterrupt

    finish(tmp_path, "old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "copy", half)
        finish(tmp_path, "new", overwrite=True)
    assert mark_of(tmp_path) == "new"
    with pytest.raises(UserError, match="already holds a finished run"):
        finish(tmp_path, "newer")
    assert mark_of(tmp_path) == "new" and not (tmp_path / checkpoint.ARRIVING).exists()


def test_an_unfinished_run_does_not_load_and_goes_on_without_a_cuda_graph(tmp_path):
    with pytest.raises(KeyboardInterrupt), claim(tmp_path, {"schedule": {"cuda_graph": True}}, False) as run:
        save(run.path, "best so far")
        run.save_progress({}, {"step": 5})
        raise KeyboardInterrupt
    with pytest.raises(UserError, match="has not finished"):
        GazeModel.load(tmp_path)
    with claim(tmp_path, {"schedule": {"cuda_graph": False}}, False) as run:
        assert run.load_progress()[1] == {"step": 5}


@pytest.mark.parametrize("overwrite", [False, True])
def test_cloning_spares_a_gaze_run_that_is_not_its_own(trial_path, tmp_path, overwrite):
    finish(tmp_path / "gaze", "mine")
    with pytest.raises(UserError, match="holds another run"):
        clone("seaquest", trial_path, tmp_path, recipe=tiny_recipe(), overwrite=overwrite)
    assert mark_of(tmp_path / "gaze") == "mine"


def test_provenance_tells_training_from_validation_by_content(tmp_path, capsys):
    paths = [write_trial(tmp_path / "data", frames=frames) for frames in (180, 20)]
    long, short = map(open_trial, paths)
    recipe = tiny_recipe(steps=1)
    made = train_gaze(tmp_path / "data", tmp_path / "gaze", recipe=recipe.gaze).provenance
    assert (made["data"], made["validated_on"]) == ([long.name], [short.name])
    for file in (tmp_path / "data").glob(f"{long.name}.*"):
        shutil.copy(file, tmp_path / file.name.replace(long.name, "renamed"))
    assert [seen_as(made, trial) for trial in (open_trial(tmp_path / "renamed.txt"), short)] == [TRAINED, VALIDATED]

    train_gaze([short], tmp_path / "leaky", recipe=recipe.gaze)
    player = clone("seaquest", tmp_path / "data", tmp_path / "run", recipe=recipe, gaze=tmp_path / "leaky")
    assert f"gaze model was trained on {short.name}" in capsys.readouterr().err
    assert player.provenance["gaze_trained_on_validation"] == [short.name]


def test_a_checkpoint_has_a_model_card_and_loads_from_the_hub(tmp_path, monkeypatch):
    player = Player.load("seaquest-bc")
    player.provenance["data"] = ["`<script>\n# x"]
    player.save(str(tmp_path))
    card = huggingface_hub.ModelCard.load(tmp_path / "README.md")
    assert card.data.library_name == "gazegym" and "CC BY 4.0" in card.text and "`<script> # x`" in card.text

    def snapshot(repository, revision, allow_patterns):
        if (repository, revision) != ("ada/diver", "v2"):
            raise OSError("Repository Not Found")
        assert allow_patterns == ["config.json", "weights.safetensors"]
        return str(tmp_path)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    assert np.array_equal(Player.load("hf://ada/diver@v2").policy.head.bias.data, player.policy.head.bias.data)
    assert json.dumps(GazeModel.load("hf://ada/diver@v2").config()) == json.dumps(player.gaze.config())
    with pytest.raises(UserError, match=r"Cannot fetch hf://ada/other \(Repository Not Found"):
        Player.load("hf://ada/other")


def test_bundled_models_know_the_trials_that_trained_them(real_data):
    trial = find_trials(real_data / "atari-head", "seaquest")[0]
    models = Player.load("seaquest-bc"), GazeModel.load("seaquest"), GazeModel.load("ms_pacman")
    assert [seen_as(model.provenance, trial) for model in models] == [TRAINED, TRAINED, None]
