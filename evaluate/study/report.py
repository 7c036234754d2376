"""Writing ``results.csv`` and ``report.html``."""

import base64
import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from envs.common.files import write_text
from evaluate.map_scores import TITLES
from evaluate.study.cells import Cell
from evaluate.study.driving_report import driving_sections
from evaluate.study.game_report import game_sections
from evaluate.study.sections import Row, Section

COLUMNS = (
    *("game", "kind", "recipe", "method", "channels", "stack", "share", "seed", "status", "steps"),
    *(*TITLES, "accuracy", "accuracy_on_change", "mean_score", "scores", "error"),
)


def _inert(value: Any) -> Any:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, extrasaction="ignore")
    writer.writeheader()
    for row in rows:
        derived: dict[str, Any] = {"status": "failed" if "error" in row else "done"}
        if "scores" in row:
            derived.update(mean_score=float(np.mean(row["scores"])), scores=str(row["scores"]))
        writer.writerow({name: _inert(value) for name, value in {**row, **derived}.items()})
    write_text(path, text.getvalue())


def _png(figure: Figure | Path) -> str:
    if isinstance(figure, Path):
        return base64.b64encode(figure.read_bytes()).decode()
    figure.savefig(image := io.BytesIO(), format="png", dpi=100)
    return base64.b64encode(image.getvalue()).decode()


def write_report(out: Path, outcomes: Sequence[tuple[Cell, Row]]) -> dict[str, list[Section]]:
    """Write both files, and return each game's sections."""
    labelled = [(cell, {**result, **cell.labels()}) for cell, result in outcomes]
    write_csv(out / "results.csv", [row for _, row in labelled])
    by_game: dict[str, list[tuple[Cell, Row]]] = {}
    for cell, row in labelled:
        if "error" not in row:
            by_game.setdefault(row["game"], []).append((cell, row))
    parts = {
        game: list(driving_sections(finished) if game == "driving" else game_sections(game, finished))
        for game, finished in by_game.items()
    }
    failed = [(cell.name, row["error"]) for cell, row in labelled if "error" in row]
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(
        parts=parts, failed=failed, total=len(outcomes), finished=len(outcomes) - len(failed), png=_png
    )
    write_text(out / "report.html", page)
    return parts
