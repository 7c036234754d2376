"""The tables and the page that ``evaluate footage`` writes."""

import base64
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from envs.common.files import write_output
from evaluate.footage.clips import Findings
from evaluate.footage.moments import TRACK
from evaluate.reporting.spreadsheets import write_table

ATTENTION, EVENTS, CLIPS, REPORT = RESULTS = "attention.csv", "events.csv", "clips.csv", "report.html"
EMBEDDED = 200
"""The page holds the pictures of this many moments, so that it can be sent alone. It links to the others."""
_WIDTH, _HEIGHT = 1000, 100


def _write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    write_table(path, header, ([cell if isinstance(cell, str) else round(cell, 4) for cell in row] for row in rows))


def ranked(findings: Sequence[Findings]) -> list[dict[str, Any]]:
    every = [{**moment, "clip": each.name, "overlay": each.overlay} for each in findings for moment in each.moments]
    return [{"rank": rank, **moment} for rank, moment in enumerate(sorted(every, key=lambda m: -m["kl"]), 1)]


def _timeline(found: Findings, top: float) -> str:
    """The points of a line. A long clip shows the highest value in each step, so that no peak is lost."""
    starts = np.unique(np.linspace(0, len(found.track), _WIDTH, endpoint=False).astype(int))
    across, heights = found.track[starts, 0] / found.seconds, np.maximum.reduceat(found.track[:, -1], starts) / top
    return " ".join(f"{_WIDTH * x:.1f},{_HEIGHT * (1 - y):.1f}" for x, y in zip(across, heights))


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def _objects(labels: list[str]) -> str:
    return ", ".join(label if count == 1 else f"{label} ×{count}" for label, count in Counter(labels).items())


def write_results(out: Path, findings: Sequence[Findings], broken: Mapping[str, str], facts: Mapping[str, Any]) -> None:
    import jinja2

    events, columns = ranked(findings), ("rank", "clip", "time_s", "start_s", "end_s", "kl", "x", "y")
    _write_table(out / ATTENTION, ["clip", *TRACK], ([f.name, *row] for f in findings for row in f.track.tolist()))
    _write_table(
        out / EVENTS,
        [*columns, "objects", "picture"],
        ([*(event[name] for name in columns), "; ".join(event["objects"]), event["picture"]] for event in events),
    )
    done = [[f.name, f.seconds, f.shape[1], f.shape[0], len(f.moments), f.overlay or "", ""] for f in findings]
    failed = [[name, "", "", "", "", "", error] for name, error in broken.items()]
    _write_table(out / CLIPS, ["clip", "seconds", "width", "height", "moments", "overlay", "error"], done + failed)

    def picture(event: dict[str, Any]) -> str:
        if event["rank"] > EMBEDDED:
            return event["picture"]
        return "data:image/jpeg;base64," + base64.b64encode((out / event["picture"]).read_bytes()).decode()

    by_clip: dict[str, list[dict[str, Any]]] = {found.name: [] for found in findings}
    for event in events:
        by_clip[event["clip"]].append(event)
    top = 1.1 * max(facts["threshold"], 1e-3, *(found.track[:, -1].max() for found in findings))
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    helpers = {"picture": picture, "timeline": _timeline, "clock": _clock, "objects": _objects}
    page = template.render(clips=findings, events=events, by_clip=by_clip, broken=broken, top=top, **facts, **helpers)
    write_output(out / REPORT, page)
