"""``evaluate study`` and ``evaluate report``."""

import time
from collections.abc import Sequence
from pathlib import Path

from agents.cloning import demonstrated
from envs.common.cli import note
from envs.common.files import check_output, is_own_output
from envs.driving.dataset import split_folders
from envs.errors import UserError, check_range
from envs.trials.search import download_folder, find_trials
from envs.worlds import game_name
from evaluate.study.cells import Cell
from evaluate.study.driving_cells import driving_cells
from evaluate.study.driving_report import driving_sections
from evaluate.study.games.material import Material
from evaluate.study.games.plan import GamePlan, study_recipe
from evaluate.study.games.report import game_sections
from evaluate.study.games.tables import result_sections
from evaluate.study.report import Parts, tables, write_page
from evaluate.study.results import FIRST_COLUMNS, read_results, write_results
from evaluate.study.runners import MAX_WORKERS, local_runner, ray_runner
from evaluate.study.schedule import Outcome, Plan, run_cells
from evaluate.study.sections import Row, where
from evaluate.study.settings import Settings
from gaze.driver_recipes import DriverRecipe
from gaze.hardware.devices import pick_device
from gaze.recipes import changed
from gaze.training.core.run_folder import exclusive

RESULTS, REPORT, CELLS = "results.csv", "report.html", "cells"
TITLE = "gazegym study"


def _plan(data: Path | None, games: Sequence[str], settings: Settings, root: Path, backbone: str | None) -> Plan:
    if data and split_folders(data):
        if set(games) - {"driving", "driver"} or settings.confounders:
            raise UserError(f"{data} holds clips, not recorded play. Leave --game and --confounder out.")
        cells = driving_cells(data, settings, root, changed(DriverRecipe(), backbone=backbone))
        return lambda: cells
    found = games or sorted({trial.facts.game for trial in find_trials(data) if trial.facts.game})
    if not found:
        raise UserError(f"Nothing in {data or download_folder()} says which game it shows. Give --game.")
    plans = []
    for game in {game_name(game): game for game in found}.values():
        trials, world = demonstrated(data, game)
        material = Material.read(world, trials, study_recipe(world, settings).gaze.pipeline)
        plans.append(GamePlan(material, settings, root))
    return lambda: [cell for plan in plans for cell in plan()]


def _keep_first_release(out: Path) -> None:
    """Version 0.1 kept no record of what it wrote, so its results, which may have been edited, are moved aside."""
    if not (out / RESULTS).is_file() or is_own_output(out / RESULTS) or not (out / CELLS).is_dir():
        return
    marks = {out / RESULTS: ",".join(FIRST_COLUMNS) + "\r\n", out / REPORT: f"<title>{TITLE}</title>"}
    old = {path: path.with_stem(f"{path.stem}-0.1") for path in marks if path.is_file()}
    if all(marks[path].encode() in path.read_bytes() and not kept.exists() for path, kept in old.items()):
        for path, kept in reversed(old.items()):
            path.rename(kept)
            note(f"{path} is from gazegym 0.1, and is now {kept.name}.")


def _write(out: Path, outcomes: Sequence[Outcome]) -> Parts:
    by_game: dict[str, list[tuple[Cell, Row]]] = {}
    rows, failed = [], []
    for cell, result in outcomes:
        status = "waiting" if result is None else "failed" if "error" in result else "done"
        rows.append(row := {**(result or {}), **cell.labels(), "status": status})
        if status == "done":
            by_game.setdefault(row["game"], []).append((cell, row))
        elif status == "failed":
            failed.append((cell.name, row["error"]))
    write_results(out / RESULTS, rows)
    parts = {
        game: list(driving_sections(finished) if game == "driving" else game_sections(game, finished))
        for game, finished in by_game.items()
    }
    lead = f"{len(where(rows, status='done'))} of {len(rows)} cells finished. Every cell is a row of {RESULTS}."
    unfinished = " The study is unfinished: repeat its command." if where(rows, status="waiting") else ""
    write_page(out / REPORT, TITLE, lead + unfinished, parts, failed)
    return parts


def study(
    data: Path | None,
    out: Path,
    games: Sequence[str] = (),
    settings: Settings = Settings(),
    *,
    workers: int | None = None,
    ray: str | None = None,
    backbone: str | None = None,
    minutes: float | None = None,
) -> str:
    """Run the cells that ``out`` lacks, for at most ``minutes``; write the report, and return its tables as text.

    If any cell failed or is left to do, the report is still written, and then an error is raised.
    """
    check_range("The number of workers", 1 if workers is None else workers, 1, MAX_WORKERS)
    check_range("--minutes", minutes or 0, 0, 1_000_000)
    deadline = None if minutes is None else time.monotonic() + 60 * minutes
    if not ray:
        pick_device(settings.device)
    with exclusive(out):
        plan = _plan(data and data.absolute(), games, settings, out.absolute() / CELLS, backbone)
        plan()  # A mistaken option is refused before any file is moved.
        _keep_first_release(out)
        check_output(out / RESULTS)
        check_output(out / REPORT)
        runner = ray_runner(ray, workers, settings.device) if ray else local_runner(workers, settings.device)
        outcomes = run_cells(plan, runner, deadline)
        parts = _write(out, outcomes)
    saved = f"Saved {out / REPORT} and {out / RESULTS}."
    if failed := [(cell, result["error"]) for cell, result in outcomes if result and "error" in result]:
        raise UserError(
            f"{len(failed)} of {len(outcomes)} cells failed; the first, {failed[0][0].name}: {failed[0][1]} {saved}"
        )
    if left := sum(result is None for _, result in outcomes):
        raise UserError(f"The time is up, with at least {left} cells to do. Repeat the command to continue. {saved}")
    return f"{tables(parts)}\n\n{saved}"


def report(results: Path, out: Path | None = None) -> str:
    """The tables of a stored ``results.csv``, or of the one in a folder. ``out`` gets them as a page, with plots."""
    path = results / RESULTS if results.is_dir() else results
    if out:
        check_output(out, path)
    rows, others = read_results(path)
    if not rows:
        raise UserError(f"{path} has no finished cell of a study on games. Run the study's own command instead.")
    games = dict.fromkeys(row["game"] for row in rows)
    parts = {game: list(result_sections(game, where(rows, game=game))) for game in games}
    lead = f"{len(rows)} finished cells in {path.name}" + (f"; {others} other rows are left out." if others else ".")
    if out:
        write_page(out, TITLE, lead, parts)
    return f"{tables(parts)}\n\n{lead}"
