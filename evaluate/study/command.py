"""``evaluate study``."""

from collections.abc import Sequence
from pathlib import Path

from envs.atari.games import game_id
from envs.common.cli import table
from envs.driving.dataset import split_folders
from envs.errors import UserError, check_range
from envs.trials.search import download_folder, find_trials
from evaluate.study.cells import Cell
from evaluate.study.driving_cells import driving_cells
from evaluate.study.game_cells import game_cells
from evaluate.study.report import write_report
from evaluate.study.runners import local_runner, ray_runner, run_cells
from evaluate.study.settings import Settings
from gaze.devices import pick_device
from gaze.driver_recipes import DriverRecipe
from gaze.recipes import changed
from gaze.training.core.run_folder import exclusive
from gaze.training.frames import select_trials


def _cells(data: Path | None, games: Sequence[str], settings: Settings, root: Path, backbone: str | None) -> list[Cell]:
    if data and split_folders(data):
        if set(games) - {"driving", "driver"}:
            raise UserError(f"{data} holds clips, not recorded play. Leave --game out.")
        return driving_cells(data, settings, root, changed(DriverRecipe(), backbone=backbone))
    found = map(game_id, games) if games else sorted({t.facts.game for t in find_trials(data) if t.facts.game})
    if not (chosen := list(dict.fromkeys(found))):
        raise UserError(f"Nothing in {data or download_folder()} says which game it shows. Give --game.")
    return [cell for game in chosen for cell in game_cells(game, select_trials(data, game)[0], settings, root)]


def study(
    data: Path | None,
    out: Path,
    games: Sequence[str] = (),
    settings: Settings = Settings(),
    *,
    workers: int | None = None,
    ray: str | None = None,
    backbone: str | None = None,
) -> str:
    """Run the cells that ``out`` lacks, write the report, and return its tables as text.

    If any cell failed, the report is still written, and then an error is raised.
    """
    check_range("The number of workers", 1 if workers is None else workers, 1, 4096)
    if not ray:
        pick_device(settings.device)
    cells = _cells(data and data.absolute(), games, settings, out.absolute() / "cells", backbone)
    with exclusive(out):
        outcomes = run_cells(cells, ray_runner(ray, workers, settings.device) if ray else local_runner(workers))
        parts = write_report(out, outcomes)
    saved = f"Saved {out / 'report.html'} and {out / 'results.csv'}."
    if failed := [(cell, result["error"]) for cell, result in outcomes if "error" in result]:
        raise UserError(
            f"{len(failed)} of {len(outcomes)} cells failed; the first, {failed[0][0].name}: {failed[0][1]} {saved}"
        )
    tables = (
        f"{game}: {section.title}\n{table(section.header, section.rows)}"
        for game, sections in parts.items()
        for section in sections
        if section.rows
    )
    return "\n\n".join([*tables, saved])
