"""One game's tables, plots and verdicts. They need only its rows, so an old ``results.csv`` gives them too."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from evaluate import intervals, published
from evaluate.map_scores import TITLES
from evaluate.reporting.curves import curve_figure
from evaluate.reporting.plots import curve_panels, grouped_bars
from evaluate.study.sections import Row, Section, over_seeds, span, where
from evaluate.study.settings import CHANNEL_SETS, CONTROLS, RIVALS

_AGREEMENT = {
    "accuracy": "accuracy",
    "accuracy_on_change": "where the action changes",
    "action_error": "action error",
}


def _scores(rows: Sequence[Row]) -> list[list[float]]:
    return [row["scores"] for row in rows]


def _condition(row: Row) -> str:
    if not row.get("confounder"):
        return "clean"
    return row["confounder"] + ("" if row["confounded_in"] == "both" else f", {row['confounded_in']} only")


def _grouped(rows: Sequence[Row], *labels: str) -> dict[tuple[Any, ...], list[Row]]:
    """The rows by their condition and then these labels, the clean ones first."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in sorted(rows, key=lambda row: (_condition(row) != "clean", _condition(row))):
        groups.setdefault((_condition(row), *(row.get(label, "") for label in labels)), []).append(row)
    return groups


def _label(row: Row) -> str:
    return row["method"] + (f" ×{row['stack']}" if "stack" in row else "") + ", paper" * (row.get("recipe") == "paper")


def _count(group: Sequence[Row], name: str) -> str:
    return span([row[name] for row in group if name in row])


def _ratio(ours: Sequence[Row], theirs: Sequence[Row], style: str) -> str:
    """One mean score over another, where that means something."""
    if not theirs or np.mean(_scores(ours)) < 0 or np.min(np.mean(_scores(theirs), axis=1)) <= 0:
        return ""
    return format(np.mean(_scores(ours)) / np.mean(_scores(theirs)), style)


def _answer(policies: list[Row]) -> Section:
    groups, lines = _grouped(policies, "stack", "method"), []
    for (condition, stack, method), group in groups.items():
        rivals = {name: groups[condition, stack, name] for name in RIVALS if (condition, stack, name) in groups}
        if method in CONTROLS or not rivals:
            continue
        ours = _scores(group)
        verdicts = {name: intervals.verdict(ours, _scores(rows)) for name, rows in rivals.items()}
        gains = {name: intervals.difference(ours, _scores(rows)) for name, rows in rivals.items()}
        shown = {name: gain.text("+") for name, gain in gains.items()}
        best = rivals[min(gains, key=lambda name: gains[name].value)]
        chance = intervals.probability_of_improvement(ours, _scores(best))
        lines.append(
            [
                *(condition, str(stack), method, *(shown.get(name, "") for name in RIVALS)),
                *(
                    _ratio(group, best, ".2f"),
                    chance.text(decimals=2),
                    intervals.joint_verdict(list(verdicts.values())),
                ),
            ]
        )
    header = ["condition", "frames", "method", *(f"minus {name}" for name in RIVALS)]
    header += ["× the best control", "chance of beating it in a game", "gaze"]
    text = (
        "Gaze helps if its method beats every control in the row. Intervals are 95% t intervals over training seeds, "
        "or over games alone where a side has one seed. A verdict needs three seeds on each side, and errs on at most "
        "one null effect in twenty; so in a long table, one may be wrong."
    )
    return Section("Does gaze help?", text, header, lines).without_empty_columns()


def _methods(game: str, rows: list[Row]) -> Section:
    paper = dict(zip(published.METHODS, published.PAPER_POLICY.get(game, ())))
    floors = [row for row in where(rows, kind="baseline") if "kl" not in row]
    groups = _grouped([*floors, *where(rows, kind="policy", share=1)], "method", "recipe", "stack")
    lines, bars = [], {}
    for (condition, method, recipe, stack), group in groups.items():
        played = ["", "", ""]
        if "scores" in group[0]:
            mean, clean = intervals.mean(_scores(group)), groups.get(("clean", method, recipe, stack), [])
            kept = "" if clean is group else _ratio(group, clean, ".0%")
            played = [mean.text(), intervals.interquartile_mean(_scores(group)).text(), kept]
            bars[_label(group[0]) + ("" if condition == "clean" else f", {condition}")] = mean
        figures = paper.get(method) if (condition, stack) == ("clean", 1) else None
        lines.append(
            [
                *(condition, method, recipe, str(stack), str(len(group)) if recipe else ""),
                *(_count(group, name) for name in ("train_frames", "steps", "kept_step")),
                *(over_seeds([row.get(name) for row in group]) for name in _AGREEMENT),
                *played,
                "" if figures is None else f"{figures[0]:.3f}" + (f", {figures[1]:,.0f}" if figures[1] else ""),
            ]
        )
    header = ["condition", "method", "recipe", "frames", "seeds", "frames trained on", "updates", "kept update"]
    header += [*_AGREEMENT.values(), "mean score", "interquartile mean", "of its clean score"]
    protocols = dict.fromkeys(row["protocol"] for row in rows if "protocol" in row)
    text = (
        "Agreement with the person is on the test frames, of the policy as it plays. ± and brackets are 95% intervals "
        "over seeds. With one seed they cover games only, and are too narrow to rank methods."
        + "".join(f" Scores: {protocol}." for protocol in protocols)
        + (f" The {published.CAVEAT}." if paper else "")
    )
    caption = "Mean scores with 95% intervals; ×n is the number of frames seen"
    plot = {caption: grouped_bars(list(bars), {"": list(bars.values())}, "score")} if bars else {}
    section = Section("Methods and controls", text, [*header, "published accuracy, score"], lines, dict(plot))
    return section.without_empty_columns()


def _tuning(rows: list[Row]) -> Section:
    lines = []
    for (condition, method), group in _grouped(where(rows, kind="tuning"), "method").items():
        used = {
            row.get("tuned", "") for row in where(rows, kind="policy", method=method) if _condition(row) == condition
        }
        for row in group:
            tuned = row.get("tuned", "")
            lines.append([condition, method, tuned or "its defaults", f"{row['merit']:,.5g}", "yes" * (tuned in used)])
    text = (
        "One run for each setting, on a training seed that is reported nowhere else. Its merit is the mean score of "
        "its validation games or, if it plays none, minus its loss on the validation frames."
    )
    return Section("Tuning", text, ["condition", "method", "setting", "merit", "chosen"], lines)


def _learning(rows: list[Row]) -> Section:
    policies = [row for row in where(rows, kind="policy", share=1) if row.get("curves")]
    networks = [row for row in where(rows, kind="gaze", share=1) if row.get("curves")]
    figures = {}
    for kind, chosen in (("Policies", policies), ("Gaze networks", networks)):
        for (condition, recipe), group in _grouped(chosen, "recipe").items():
            named: dict[str, list[Any]] = {}
            for row in group:
                named.setdefault(row.get("channels") or _label(row), []).append(row["curves"])
            if figure := curve_figure(named):
                figures[f"{kind}, {condition}, {recipe} recipe: means over seeds, with 95% intervals"] = figure
    return Section("Learning curves", figures=dict(figures))


def _ablation(game: str, rows: list[Row]) -> Section:
    paper = dict(zip(published.ABLATIONS, published.PAPER_GAZE.get(game, ())))
    groups = {name: where(rows, kind="baseline", method=name) for name in ("mean map", "Itti-Koch")}
    networks = _grouped(where(rows, kind="gaze", share=1), "channels", "recipe")
    order = [*CHANNEL_SETS, *(channels for _, channels, _ in networks)]
    for condition, channels, recipe in sorted(networks, key=lambda key: (key[2], order.index(key[1]))):
        name = channels + ", paper recipe" * (recipe == "paper") + f" with {condition}" * (condition != "clean")
        groups[name] = networks[condition, channels, recipe]
    lines = [
        [
            *(name, str(len(group)) if "seed" in group[0] else ""),
            *(_count(group, count) for count in ("train_frames", "test_frames", "steps", "kept_step")),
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
    header = ["", "seeds", "frames trained on", "frames tested", "updates", "kept update", *TITLES.values()]
    return Section("Predicting gaze", text, [*header, "published AUC, KL"], lines).without_empty_columns()


def _amounts(policies: list[Row]) -> Section:
    clean = [row for row in policies if not row.get("confounder")]
    series, lines = {}, []
    for method, stack in dict.fromkeys((row["method"], row["stack"]) for row in clean if row["share"] < 1):
        group = where(clean, method=method, stack=stack)
        parts = {share: where(group, share=share) for share in sorted({row["share"] for row in group})}
        series[method] = list(parts), [intervals.mean(_scores(part)) for part in parts.values()]
        for (share, part), mean in zip(parts.items(), series[method][1]):
            lines.append([method, f"{share:.0%}", _count(part, "train_frames"), str(len(part)), mean.text()])
    panels = {("share of the training frames", "score"): series}
    figures = {"Mean scores with 95% intervals": curve_panels(panels)} if series else {}
    header = ["method", "share", "frames trained on", "seeds", "mean score"]
    return Section("Score against the amount of data", "", header, lines, dict(figures)).without_empty_columns()


def result_sections(game: str, rows: list[Row]) -> Iterator[Section]:
    policies = where(rows, kind="policy", recipe="default")
    sections = (
        *(_answer(where(policies, share=1)), _methods(game, rows), _tuning(rows)),
        *(_ablation(game, rows), _amounts(policies), _learning(rows)),
    )
    return (section for section in sections if section.rows or section.figures)
