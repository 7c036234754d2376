import contextlib
import csv
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from html.parser import HTMLParser

import loky
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from study_code import DOT, write_dots

from agents.cloning import demonstrated
from agents.method import method_class, method_names
from agents.play import play
from envs.common.files import LEDGER, write_json
from envs.errors import UserError
from evaluate.__main__ import COMMANDS
from evaluate.study import command, runners
from evaluate.study.command import report, study
from evaluate.study.games import cells
from evaluate.study.games.cells import GazeCell, PolicyCell, TuningCell
from evaluate.study.games.material import Material
from evaluate.study.games.plan import GamePlan
from evaluate.study.results import FIRST_COLUMNS, read_results
from evaluate.study.runners import local_runner, run_logged
from evaluate.study.schedule import run_cells
from evaluate.study.settings import QUICK, TEST_SHARE
from gaze.training.frames import FrameSet
from mortal_cell import Mortal
from support import ROOT, environment, write_trial
from wrappers import Pipeline

TINY = replace(
    QUICK, methods=("masking-image", "uniform-mask"), ablation=False, shares=(), episodes=1, steps=2, gaze_steps=2
)
SMALL = ("schedule.batch_size=8", "gaze.schedule.batch_size=8", "gaze.pipeline.size=32,32")
DOTS = replace(TINY, overrides=SMALL)
POOL = loky.ProcessPoolExecutor


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    """Starting workers takes longer than these studies do. Other tests cover that."""
    monkeypatch.setattr(command, "local_runner", lambda *_: contextlib.nullcontext((run_logged, 1)))


@pytest.fixture(scope="module")
def dots(tmp_path_factory):
    return write_dots(tmp_path_factory.mktemp("dots")).parent


def results(out, name="results.csv"):
    with (out / name).open() as file:
        return list(csv.DictReader(file))


def weights(out):
    return {path: path.stat().st_mtime_ns for path in out.rglob("weights.safetensors")}


def tags(out):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed((out / "report.html").read_text())
    return found


def plan_for(data, root, settings=DOTS):
    trials, world = demonstrated(data, DOT)
    return GamePlan(Material.read(world, trials, Pipeline(size=(32, 32))), settings, root)


def test_a_study_of_a_game_gives_a_self_contained_report_that_its_results_rebuild(tmp_path):
    label = write_trial(tmp_path / "data", frames=400)
    for path in list((tmp_path / "data").iterdir()):
        path.rename(path.with_name(path.name.replace("GG", "<script>")))
    out, text = tmp_path / "out", study(label.parent, tmp_path / "out", settings=DOTS)
    rows = {row["method"] or row["channels"]: row for row in results(out)}
    assert len(rows) == 7 and {row["status"] for row in rows.values()} == {"done"}
    assert float(rows["previous action"]["accuracy"]) > 0.9 and 75 < int(rows["masking-image"]["test_frames"]) < 85
    assert 150 < int(rows["masking-image"]["train_frames"]) < 320 - int(rows["masking-image"]["validation_frames"])
    assert json.loads(rows["masking-image"]["curves"]).keys() == {"training loss", "validation loss"}
    assert "too few seeds to tell" in text and "script" not in {tag for tag, _ in tags(out)}
    sources = [attributes.get("src") or attributes.get("href") for _, attributes in tags(out)]
    assert sum(map(bool, sources)) == 5 and all(source.startswith("data:") for source in sources if source)
    assert report(out).split("\n\n")[:-1] == text.split("\n\n")[:-1]


def test_no_cell_trains_or_chooses_its_weights_on_a_test_frame(dots, tmp_path, monkeypatch):
    plan = plan_for(dots, tmp_path, replace(DOTS, methods=("masking-image",), shares=(0.5,), steps=20, gaze_steps=20))
    read, gather = [], FrameSet.gather

    def spy(frames, rows, names):
        # Masks are predicted for all frames at once, which reads no label.
        read.extend(rows.tolist() if {"target", "actions", "mask"} & set(names) else [])
        return gather(frames, rows, names)

    monkeypatch.setattr(FrameSet, "gather", spy)
    tested = plan()[0].test_rows(np.ones(240, bool))
    assert len(tested) == pytest.approx(TEST_SHARE * 240, abs=2)
    for cell in (each for policy in plan() if policy.needs for each in (policy.needs, policy)):
        read.clear()
        cell.train()
        assert len(set(read)) > 30 and np.abs(np.subtract.outer(read, tested)).min() > 4


def test_cells_follow_the_content_and_facts_of_the_data_and_every_setting_that_matters(dots, tmp_path):
    def folders(data=dots, **changes):
        return {cell.folder for cell in plan_for(data, tmp_path, replace(DOTS, **changes))() if "policy" in cell.name}

    copy = shutil.copytree(dots, tmp_path / "copy")
    for path in list(copy.iterdir()):
        path.rename(path.with_stem("renamed"))
    assert folders(copy) == folders() == folders(cuda_graph=False, episodes=9)
    facts = json.loads((copy / "renamed.json").read_text())
    write_json(copy / "renamed.json", {**facts, "degree": [2, 2]})
    assert not folders(copy) & folders() and not folders(steps=3) & folders()
    assert len(folders(gaze_steps=3) & folders()) == 1  # The control has no gaze network.


def test_finished_cells_are_reused_and_deleted_weights_are_remade_only_when_needed(dots, tmp_path, capsys):
    study(dots, tmp_path, settings=replace(DOTS, methods=("masking",)))
    for path in list(tmp_path.glob("cells/*/config.json")) + list(weights(tmp_path)):
        path.unlink()
    study(dots, tmp_path, settings=replace(DOTS, methods=("masking",)))
    assert "0 to run" in capsys.readouterr().err and not weights(tmp_path)
    study(dots, tmp_path, settings=replace(DOTS, methods=("masking", "foveation")))
    assert sorted(path.parent.name.split("-")[2] for path in weights(tmp_path)) == ["gaze", "policy"]


def test_more_episodes_play_only_the_new_games_and_give_the_scores_of_one_run(dots, tmp_path, monkeypatch):
    def scores(episodes):
        cell = plan_for(dots, tmp_path, replace(DOTS, methods=("no-gaze",), episodes=episodes))()[0]
        return cell, cell.run()["scores"]

    counts = []
    monkeypatch.setattr(
        cells, "play", lambda player, count, **more: counts.append(count) or play(player, count, **more)
    )
    scores(3)
    cell, longer = scores(20)
    assert counts == [3, 16, 1] and longer == pytest.approx(play(cell.load(), 20, workers=1).scores)


def test_every_method_gets_the_same_tuning_and_only_the_best_contender_is_tested(dots, tmp_path):
    assert {len(method_class(name).tuning) for name in method_names()} == {2}
    settings = replace(DOTS, methods=("no-gaze",), best_of=("cgl", "sharp-crop"), tuning=True, seeds=3)
    plan = plan_for(dots, tmp_path, settings)
    tried = [cell for cell in plan() if isinstance(cell, PolicyCell)]
    assert len(tried) == 9 and all(isinstance(cell, TuningCell) for cell in tried)
    assert (tried[3].recipe.method_options, tried[4].recipe.method_options) == ({}, {"weight": 0.1})
    for cell, merit in zip(tried, [1, 3, 2, 5, 4, 6, 0, 9, 8]):
        cell.folder.mkdir()
        write_json(cell._result_path, {"merit": merit})
    chosen = [cell for cell in plan() if type(cell) is PolicyCell]
    assert [(cell.recipe.method, cell.seed) for cell in chosen] == [
        (method, seed) for method in ("no-gaze", "sharp-crop") for seed in range(3)
    ]
    assert chosen[0].recipe == tried[1].recipe and chosen[3].recipe == tried[7].recipe
    assert not {cell.seed for cell in chosen} & {cell.seed for cell in tried}
    assert len({cell.needs.folder for cell in plan() if isinstance(cell.needs, GazeCell)}) == 3

    confounded = plan_for(dots, tmp_path, replace(settings, confounders=("distractors",)))
    for cell in (cell for cell in confounded() if cell.steers and not cell.stored()):
        cell.folder.mkdir()
        write_json(cell._result_path, {"merit": int(cell.recipe.method == "cgl")})
    tested = {(cell.recipe.method, cell.labels()["confounder"]) for cell in confounded() if type(cell) is PolicyCell}
    assert tested - {("no-gaze", ""), ("no-gaze", "distractors")} == {
        ("sharp-crop", ""),
        ("cgl", ""),
        ("cgl", "distractors"),
    }


def test_a_users_method_and_confounder_are_tuned_and_tested_in_training_play_and_both(dots, tmp_path):
    phases = ("both", "training", "play")
    settings = replace(DOTS, methods=("study_code:Negative",), confounders=("study_code:Red",), confounded_in=phases)
    text = study(dots, tmp_path, settings=replace(settings, tuning=True))
    rows = {row["confounded_in"]: row for row in results(tmp_path) if row["kind"] == "policy"}
    assert rows.keys() == {"", *phases} and len({row["action_error"] for row in rows.values()}) == 4
    assert len(weights(tmp_path)) == 2 * (3 + 1) and text.count("| yes") == 2
    previous = next(row for row in results(tmp_path) if row["method"] == "previous action")
    assert 0 < float(previous["action_error"]) < 0.2


def test_without_gaze_the_cells_that_need_it_fail_and_the_rest_are_reported(tmp_path):
    write_dots(tmp_path / "data", gaze=False)
    with pytest.raises(UserError, match="3 of 7 cells failed"):
        study(tmp_path / "data", tmp_path / "out", settings=DOTS)
    status = {row["method"]: row["status"] for row in results(tmp_path / "out")}
    assert (status["masking-image"], status["uniform-mask"]) == ("failed", "done")
    assert "Failed cells" in (tmp_path / "out/report.html").read_text()


def test_a_study_that_runs_out_of_time_does_not_pass_for_finished(dots, tmp_path):
    with pytest.raises(UserError, match="Repeat the command"):
        study(dots, tmp_path, settings=DOTS, minutes=0)
    assert "waiting" in {row["status"] for row in results(tmp_path)}
    assert "unfinished" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", ["results.csv", "report.html"])
def test_other_peoples_files_are_refused_before_any_training(dots, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="did not write it"):
        study(dots, tmp_path, settings=DOTS)
    assert (tmp_path / name).read_text() == "mine" and not weights(tmp_path)


def write_first_release(out, means):
    (out / "cells").mkdir()
    (out / "report.html").write_text("<title>gazegym study</title>")
    with (out / "results.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, FIRST_COLUMNS)
        writer.writeheader()
        common = {"game": "seaquest", "kind": "policy", "recipe": "default", "stack": 1, "share": 1, "status": "done"}
        for method, seeds in means.items():
            rows = ({"seed": seed, "scores": [mean - 5.0, mean + 5.0]} for seed, mean in enumerate(seeds))
            writer.writerows({**common, "method": method, **row} for row in rows)


def test_results_of_the_first_release_open_and_outlive_a_new_study(dots, tmp_path):
    means = {"masking-image": (500, 510, 520), "masking": (300, 310, 320), "uniform-mask": (100, 110, 120)}
    write_first_release(tmp_path, {**means, "motion-mask": (290, 310, 330)})
    verdicts = [line.split("|")[-2].strip() for line in report(tmp_path).splitlines()[3:5]]
    assert verdicts == ["helps", "no clear effect"] and not (tmp_path / LEDGER).exists()
    before = (tmp_path / "results.csv").read_bytes()
    study(dots, tmp_path, settings=replace(DOTS, methods=("no-gaze",)))
    assert (tmp_path / "results-0.1.csv").read_bytes() == before and (tmp_path / "report-0.1.html").exists()


@given(st.integers(0, 600), st.integers(0, 6), st.text('0123456789,."[]{}\n-e', max_size=6))
def test_damaged_results_are_read_or_refused_in_one_line(tmp_path_factory, place, length, junk):
    write_first_release(out := tmp_path_factory.mktemp("damaged"), {"masking": (1, 2, 3), "no-gaze": (1, 2, 3)})
    text = (out / "results.csv").read_text()
    (out / "results.csv").write_text(text[:place] + junk + text[place + length :])
    with contextlib.suppress(UserError):
        rows = read_results(out / "results.csv")[0]
        assert len(rows) <= 6 and all(np.isfinite(row["scores"]).all() for row in rows)


def test_a_repeated_row_does_not_pass_for_another_seed(tmp_path):
    write_first_release(tmp_path, {"masking": (1, 2)})
    (tmp_path / "results.csv").write_text(2 * (tmp_path / "results.csv").read_text())
    with pytest.raises(UserError, match="line 5, repeats a cell"):
        report(tmp_path)


def test_every_command_module_can_be_reached_from_the_command_line():
    reached = {each.__module__.rpartition(".")[2] for each in COMMANDS.values()}
    assert reached | {"play"} == {path.stem for path in (ROOT / "evaluate/cli").glob("[a-z]*.py")}


def test_workers_are_dealt_out_over_the_visible_gpus(monkeypatch):
    started = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(runners.loky, "ProcessPoolExecutor", lambda _, env, **__: started.append(env) or POOL(1))
    for device in ("auto", "cuda:1", "cpu"):
        with local_runner(3, device):
            pass
    assert [env.get("CUDA_VISIBLE_DEVICES") for env in started] == ["5", "2", "5", *[None] * 6]


def test_a_driving_data_set_gets_the_same_report(watched_data, tiny_backbone, tmp_path):
    text = study(watched_data, tmp_path, settings=TINY, backbone=tiny_backbone, workers=1)
    assert [row["method"] for row in results(tmp_path)][:2] == ["default", "no ConvLSTM"]
    assert results(tmp_path)[0]["kl"] != results(tmp_path)[1]["kl"] and "half of the observers" in text


@pytest.fixture
def mortals(tmp_path):
    return [Mortal(tmp_path, "cpu", number) for number in range(4)]


def test_a_killed_local_worker_fails_only_its_own_cell(mortals):
    outcomes = [result for _, result in run_cells(lambda: mortals, local_runner(2, "cpu"))]
    assert "killed" in outcomes[0]["error"] and outcomes[1:] == [{"square": n**2} for n in (1, 2, 3)]
    assert run_cells(lambda: mortals, contextlib.nullcontext((run_logged, 1)))[0][1] == {"square": 0}


# Ray asks cloud providers' metadata addresses where it is running, so the test gives it a network of its own.
ISOLATED = ["unshare", "--net", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
ON_RAY = """
import pathlib, subprocess, sys
from evaluate.study.command import study
from evaluate.study.runners import ray_runner
from envs.common.plugins import import_code
from test_study import DOTS, Mortal, replace, run_cells

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
options = "--head --num-cpus 2 --include-dashboard false --disable-usage-stats --object-store-memory 100000000"
subprocess.run([sys.executable, "-m", "ray.scripts.scripts", "start", *options.split()], check=True)
folder = pathlib.Path(sys.argv[1])
cells = [Mortal(folder, "cpu", number) for number in range(4)]
print([result for _, result in run_cells(lambda: cells, ray_runner("auto", None, "cpu"))])
import_code(str(folder / "own.py"))
study(folder / "data", folder, settings=replace(DOTS, methods=("own:Mine",)), ray="auto")
"""


def test_ray_runs_the_users_code_and_finishes_every_cell_when_a_worker_is_killed(mortals, tmp_path):
    pytest.importorskip("ray")
    if not shutil.which("unshare") or not shutil.which("ip") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs network namespaces")
    write_dots(tmp_path / "data")
    (tmp_path / "own.py").write_text("from study_code import Negative\n\nclass Mine(Negative): pass\n")
    with tempfile.TemporaryDirectory() as short_path:
        paths = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]), "RAY_TMPDIR": short_path}
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        options = {"env": environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", **paths, **token), "capture_output": True}
        run = subprocess.run([*ISOLATED, sys.executable, "-c", ON_RAY, tmp_path], text=True, timeout=300, **options)
    assert str([{"square": n**2} for n in range(4)]) in run.stdout, run.stderr
    assert (mortals[0].folder / "tried").exists() and [row["status"] for row in results(tmp_path)] == ["done"] * 5
