import csv
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from envs.errors import UserError
from evaluate.study.command import study
from evaluate.study.runners import local_runner, run_cells
from evaluate.study.settings import QUICK
from mortal_cell import Mortal
from support import ROOT, environment, write_trial

TINY = replace(QUICK, methods=("masking-image", "uniform-mask"), ablation=False, episodes=1, steps=2, gaze_steps=2)


def results(out):
    with (out / "results.csv").open() as file:
        return list(csv.DictReader(file))


def weights(out):
    return {path: path.stat().st_mtime_ns for path in out.rglob("weights.safetensors")}


def tags(out):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed((out / "report.html").read_text())
    return found


def test_a_study_reports_reuses_its_cells_and_never_reuses_a_stale_one(tmp_path, capsys):
    label = write_trial(tmp_path / "data", frames=400)
    for path in list((tmp_path / "data").iterdir()):
        path.rename(path.with_name(path.name.replace("GG", "<script>")))
    out, text = tmp_path / "out", study(label.parent, tmp_path / "out", settings=TINY)
    rows = {(row["method"] or row["channels"], row["share"]): row for row in results(out)}
    assert len(rows) == 10 and {row["status"] for row in rows.values()} == {"done"}
    assert (
        float(rows["previous action", ""]["accuracy"]) > 0.9
        and float(rows["previous action", ""]["accuracy_on_change"]) == 0
    )
    assert "too few seeds to tell" in text and "script" not in {tag for tag, _ in tags(out)}
    sources = [attributes.get("src") or attributes.get("href") for _, attributes in tags(out)]
    assert sum(map(bool, sources)) == 4 and all(source.startswith("data:") for source in sources if source)

    before, settings = weights(out), replace(TINY, shares=())
    study(label.parent, out, settings=settings)
    assert "0 to run" in capsys.readouterr().err
    study(label.parent, out, settings=replace(settings, steps=3, methods=("masking-image",)))
    assert before.items() < weights(out).items() and len(weights(out)) == len(before) + 1


def test_without_gaze_the_cells_that_need_it_fail_and_the_rest_are_reported(tmp_path):
    write_trial(tmp_path / "data", frames=300, gaze=False)
    with pytest.raises(UserError, match="3 of 7 cells failed"):
        study(tmp_path / "data", tmp_path, settings=replace(TINY, shares=()))
    status = {row["method"]: row["status"] for row in results(tmp_path)}
    assert (status["masking-image"], status["uniform-mask"]) == ("failed", "done")
    assert "Failed cells" in (tmp_path / "report.html").read_text()


def test_a_driving_data_set_gets_the_same_report(watched_data, tiny_backbone, tmp_path):
    text = study(watched_data, tmp_path, settings=TINY, backbone=tiny_backbone, workers=1)
    assert [row["method"] for row in results(tmp_path)] == ["default", "no ConvLSTM", "weighted sampling"]
    assert results(tmp_path)[0]["kl"] != results(tmp_path)[1]["kl"] and "half of the observers" in text


@pytest.fixture
def mortals(tmp_path):
    return [Mortal(tmp_path, "cpu", number) for number in range(4)]


def test_a_killed_local_worker_fails_only_its_own_cell(mortals):
    outcomes = [result for _, result in run_cells(mortals, local_runner(2))]
    assert "killed" in outcomes[0]["error"] and outcomes[1:] == [{"square": n**2} for n in (1, 2, 3)]
    assert run_cells(mortals, local_runner(1))[0][1] == {"square": 0}


# Ray asks cloud providers' metadata addresses where it is running, so the test gives it a network of its own.
ISOLATED = ["unshare", "--net", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
ON_RAY = """
import pathlib, subprocess, sys
from evaluate.study.command import study
from evaluate.study.runners import ray_runner
from test_study import TINY, Mortal, replace, run_cells

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
options = "--head --num-cpus 2 --include-dashboard false --disable-usage-stats --object-store-memory 100000000"
subprocess.run([sys.executable, "-m", "ray.scripts.scripts", "start", *options.split()], check=True)
folder = pathlib.Path(sys.argv[1])
cells = [Mortal(folder, "cpu", number) for number in range(4)]
print([result for _, result in run_cells(cells, ray_runner("auto", None, "cpu"))])
study(folder / "data", folder, settings=replace(TINY, shares=(), methods=("masking-image",)), ray="auto")
"""


def test_ray_finishes_every_cell_when_one_of_two_workers_is_killed(mortals, tmp_path):
    pytest.importorskip("ray")
    if not shutil.which("unshare") or not shutil.which("ip") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs network namespaces")
    write_trial(tmp_path / "data", frames=300)
    with tempfile.TemporaryDirectory() as short_path:
        paths = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]), "RAY_TMPDIR": short_path}
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        options = {"env": environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", **paths, **token), "capture_output": True}
        run = subprocess.run([*ISOLATED, sys.executable, "-c", ON_RAY, tmp_path], text=True, timeout=300, **options)
    assert str([{"square": n**2} for n in range(4)]) in run.stdout, run.stderr
    assert (mortals[0].folder / "tried").exists() and [row["status"] for row in results(tmp_path)] == ["done"] * 6
