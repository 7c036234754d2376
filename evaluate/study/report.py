"""Sections as one self-contained page, and as text."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from envs.common.cli import table
from envs.common.files import write_output
from evaluate.study.sections import Section

Parts = Mapping[str, Sequence[Section]]
"""The sections of each game."""


def _png(figure: Figure | Path) -> str:
    if isinstance(figure, Path):
        return base64.b64encode(figure.read_bytes()).decode()
    figure.savefig(image := io.BytesIO(), format="png", dpi=100)
    return base64.b64encode(image.getvalue()).decode()


def write_page(path: Path, title: str, lead: str, parts: Parts, failed: Sequence[tuple[str, str]] = ()) -> None:
    """``failed`` has the name and the error of each failed cell."""
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    write_output(path, template.render(title=title, lead=lead, parts=parts, failed=failed, png=_png))


def tables(parts: Parts) -> str:
    return "\n\n".join(
        f"{game}: {section.title}\n{table(section.header, section.rows)}"
        for game, sections in parts.items()
        for section in sections
        if section.rows
    )
