"""One game's part of the report."""

from collections.abc import Iterator, Sequence

import numpy as np

from envs.atari.protocol import Protocol
from envs.trials.trial import MOUSE_PROXY
from envs.video.overlay import overlay
from evaluate import intervals, published
from evaluate.map_scores import TITLES
from evaluate.plots import curves, gallery, grouped_bars
from evaluate.study.cells import Cell
from evaluate.study.game_cells import GameCell, GazeCell
from evaluate.study.sections import Row, Section, over_seeds, where
from evaluate.study.settings import CHANNEL_SETS, CONTROL
from gaze.model import GazeModel
from gaze.predict import predict_frames


def _scores(rows: Sequence[Row]) -> list[list[float]]:
    return [row["scores"] for row in rows]


def _answer(policies: list[Row]) -> Section:
    lines = []
    for stack in sorted({row["stack"] for row in policies}):
        ours, control = (_scores(where(policies, method=method, stack=stack)) for method in ("masking-image", CONTROL))
        if ours and control:
            gain = intervals.difference(ours, control)
            chance = intervals.probability_of_improvement(ours, control).text(".2f")
            lines.append([str(stack), gain.text("+,.0f"), chance, intervals.verdict(ours, control)])
    text = (
        "Masking+Image with predicted gaze, against the same network with a mask of ones. Intervals are 95% bootstrap "
        "intervals over training seeds and games; with few seeds they are on the narrow side."
    )
    return Section("Does gaze help?", text, ["frames", "score difference", "probability of improvement", "gaze"], lines)


def _methods(game: str, rows: list[Row]) -> Section:
    paper = dict(zip(published.METHODS, published.PAPER_POLICY.get(game, ())))
    groups: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        if (row["kind"] == "policy" and row["share"] == 1) or (row["kind"] == "baseline" and "kl" not in row):
            groups.setdefault((row["method"], row.get("recipe", ""), str(row.get("stack", ""))), []).append(row)
    lines, bars = [], {}
    for (method, recipe, stack), group in groups.items():
        accuracy = [over_seeds([row.get(name) for row in group]) for name in ("accuracy", "accuracy_on_change")]
        played = ["", "", ""]
        if "scores" in group[0]:
            mean = intervals.mean(_scores(group))
            control = _scores(where(rows, method=CONTROL, recipe=recipe, stack=group[0].get("stack"), share=1))
            beats = (
                intervals.probability_of_improvement(_scores(group), control) if control and method != CONTROL else None
            )
            played = [
                mean.text(),
                intervals.interquartile_mean(_scores(group)).text(),
                beats.text(".2f") if beats else "",
            ]
            bars[method + (f" ×{stack}" if stack else "") + (", paper recipe" if recipe == "paper" else "")] = mean
        figures = paper.get(method) if stack == "1" else None
        known = "" if figures is None else f"{figures[0]:.3f}" + (f", {figures[1]:,.0f}" if figures[1] else "")
        lines.append([method, recipe, stack, str(len(group)) if recipe else "", *accuracy, *played, known])
    header = ["method", "recipe", "frames", "seeds", "accuracy", "where the action changes", "mean score"]
    header += ["interquartile mean", "beats the uniform mask", "published accuracy, score"]
    text = (
        f"Accuracy is on the test frames, of the policy as it plays; ± is a 95% t interval over seeds. Scores: "
        f"{Protocol().describe(4)} (the paper's recipe skips none). The {published.CAVEAT}."
    )
    plot = (
        {
            "Mean scores with 95% intervals; ×n is the number of frames seen": grouped_bars(
                list(bars), {"": list(bars.values())}, "score"
            )
        }
        if bars
        else {}
    )
    return Section("Methods and controls", text, header, lines, dict(plot))


def _ablation(game: str, rows: list[Row]) -> Section:
    paper = dict(zip(published.ABLATIONS, published.PAPER_GAZE.get(game, ())))
    groups = {name: where(rows, kind="baseline", method=name) for name in ("mean map", "Itti-Koch")}
    groups |= {name: where(rows, kind="gaze", recipe="default", channels=name, share=1) for name in CHANNEL_SETS}
    groups["I+M+S, paper recipe"] = where(rows, kind="gaze", recipe="paper")
    lines = [
        [
            *(name, str(len(group)) if "seed" in group[0] else ""),
            *(over_seeds([row[metric] for row in group]) for metric in TITLES),
            "{:.3f}, {:.3f}".format(*paper[key]) if (key := name.partition(",")[0]) in paper else "",
        ]
        for name, group in groups.items()
        if group
    ]
    text = (
        "I is the image, M motion and S saliency. The mean map of the training frames is the floor, and the baseline "
        "of IG. Each frame was seen by one person, so there is no between-observer ceiling. KL has epsilon 1e-10."
    )
    return Section("Predicting gaze", text, ["", "seeds", *TITLES.values(), "published AUC, KL"], lines)


def _amounts(rows: list[Row]) -> Section:
    policies = where(rows, kind="policy", recipe="default")
    smaller = [row for row in policies if row["share"] < 1]
    series, lines = {}, []
    for method, stack in dict.fromkeys((row["method"], row["stack"]) for row in smaller):
        group = where(policies, method=method, stack=stack)
        shares = sorted({row["share"] for row in group})
        series[method] = shares, [intervals.mean(_scores(where(group, share=share))) for share in shares]
        lines += [[method, f"{s:.0%}", str(len(where(group, share=s))), e.text()] for s, e in zip(*series[method])]
    figures = (
        {"Mean scores with 95% intervals": curves(series, "share of the training frames", "score")} if series else {}
    )
    return Section(
        "Score against the amount of data", "", ["method", "share", "seeds", "mean score"], lines, dict(figures)
    )


def _examples(cell: GazeCell) -> Section:
    model = GazeModel.load(cell.folder)
    frames, split = cell.open(model.pipeline)
    tested = cell.test_rows(split, frames.has_gaze)
    rows = tested[np.linspace(0, len(tested) - 1, 8).astype(int)[1:-1]]
    pictures, recording = [], None
    for row, heat in zip(rows, predict_frames(model, frames, rows)):
        prepared, index = frames.locate(row)
        recording = recording if recording and recording.trial == prepared.trial else prepared.trial.read()
        pictures.append(
            [overlay(recording.frame(index), each, 2) for each in (prepared.planes["target"][index, 0], heat)]
        )
    human = "mouse proxy" if any(trial.facts.pointer == MOUSE_PROXY for trial in cell.trials) else "human"
    return Section(
        "Human and predicted gaze", figures={"Test frames, evenly spaced": gallery(pictures, (human, "predicted"))}
    )


def game_sections(game: str, finished: Sequence[tuple[Cell, Row]]) -> Iterator[Section]:
    rows = [row for _, row in finished]
    first = finished[0][0]
    assert isinstance(first, GameCell)
    split = next((row["split"] for row in rows if "split" in row), "split")
    budgets = sorted({f"{row['kind']} ({row['recipe']}) {row['steps']:,}" for row in where(rows, share=1)})
    credit = "; ".join(sorted({trial.facts.credit for trial in first.trials}))
    yield Section(
        "Data",
        f"Trials: {', '.join(trial.name for trial in first.trials)}. Source: {credit}. Test frames: {split}. "
        f"Updates: {', '.join(budgets) or 'none'}. "
        f"Each policy plays {first.episodes} games from seed {first.play_seed}.",
    )
    sections = (
        _answer(where(rows, kind="policy", recipe="default", share=1)),
        _methods(game, rows),
        _ablation(game, rows),
    )
    yield from (section for section in (*sections, _amounts(rows)) if section.rows)
    if gaze := next((cell for cell, _ in finished if isinstance(cell, GazeCell)), None):
        yield _examples(gaze)
