"""How well maps predict people's attention on a driving data set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from envs.common.cli import progress, table
from envs.driving.attention import MAP_SIZE
from envs.driving.dataset import each_usable, some
from envs.maps import to_cells
from envs.video.reader import Clip
from evaluate.driving.boxes import CATEGORIES, Box
from evaluate.driving.objects import HUMAN, ObjectAnalysis
from evaluate.driving.sources import Source
from evaluate.map_scores import MapScores, score_rows, spread_sample
from gaze import metrics
from gaze.training.core.sampling import surprise
from gaze.training.watched import Human

HIGH_KL = 2.0
"""A frame is unusual if people's map is this far from its clip's mean map; for stills, from the mean map."""
MODEL, BASELINE, OBSERVERS = "model", "mean map", "half of the observers, on the other half"
Boxes = Callable[[Human, float, np.ndarray], list[Box]]


@dataclass(frozen=True)
class Analysis:
    result: dict[str, Any]
    """What ``--json`` prints."""
    person_maps: dict[str, np.ndarray]
    examples: list[tuple[Human, int, np.ndarray]]
    """For a few clips: the most unusual frame, and the model's map of it."""


def _cells(watched: Human, time: float) -> np.ndarray | None:
    return None if watched.fixations is None else to_cells(watched.fixations.at(time), watched.shape, MAP_SIZE)


def mean_map(clips: Sequence[Human]) -> np.ndarray:
    return sum((watched.maps[:].sum(axis=0, dtype=np.float64) for watched in clips), np.zeros(MAP_SIZE))


def analyse(
    clips: Sequence[Human], source: Source, baseline_for: Callable[[Human], np.ndarray], boxes: Boxes | None = None
) -> Analysis:
    """Score ``source`` beside each clip's baseline map. With ``boxes``, also run the analyses of objects."""
    everywhere = [cells for watched in clips for time in watched.times if (cells := _cells(watched, time)) is not None]
    others = spread_sample(np.concatenate([np.zeros((0, 2), int), *everywhere]))
    scores = {
        name: MapScores(np.ones(MAP_SIZE), others, metrics.DRIVING_EPSILON) for name in (MODEL, BASELINE, OBSERVERS)
    }
    objects, unusual, names = ObjectAnalysis(), [], []
    examples: list[tuple[Human, int, np.ndarray]] = []

    with progress("Scoring", len(clips)) as advance:
        by_path = {watched.clip.path: watched for watched in clips}
        for clip, predicted in each_usable([w.clip for w in clips], lambda clip: source(by_path[clip.path])):
            watched = by_path[clip.path]
            truths, halves = watched.maps[:], watched.fixations and watched.fixations.halves()
            baseline, seen = baseline_for(watched), np.flatnonzero(watched.has_gaze)
            for each in scores.values():
                each.baseline = baseline
            kl = np.array([metrics.kl(baseline, truths[0])]) if clip.is_still else surprise(truths)
            unusual += (kl[seen] > HIGH_KL).tolist()
            names.append(clip.key)
            if len(examples) < 6:
                examples.append((watched, int(kl.argmax()), predicted[kl.argmax()]))
            for index, time in zip(seen, watched.times[seen]):
                for name, heat in ((MODEL, predicted[index]), (BASELINE, baseline)):
                    scores[name].add(heat, truths[index], _cells(watched, time), clip.key)
                if halves and all(map(np.any, pair := [half.heat(time, watched.shape) for half in halves])):
                    cells = to_cells(halves[1].at(time), watched.shape, MAP_SIZE)
                    scores[OBSERVERS].add(0.9 * pair[0] + 0.1 * baseline / baseline.sum(), pair[1], cells, clip.key)
            if boxes:
                centre = tuple(map(int, np.unravel_index(truths.sum(axis=0).argmax(), MAP_SIZE)))
                for (time, frame), truth, heat in zip(Clip(clip.path).at_rate(watched.rate), truths, predicted):
                    if truth.any():
                        maps = {HUMAN: truth, BASELINE: baseline, MODEL: heat}
                        objects.add(clip.key, frame.rgb, boxes(watched, time, frame.rgb), maps, centre)
            advance(1)

    model, floor, ceiling = (scores[name].summary() for name in scores)
    result = {
        "clips": names,
        "epsilon": metrics.DRIVING_EPSILON,
        **model,
        "mean_map": floor,
        "observers": ceiling if ceiling["frames"] else None,
        "high_kl": {
            **scores[MODEL].summary(np.array(unusual)),
            "mean_map": scores[BASELINE].summary(np.array(unusual)),
        },
        "objects": objects.summary() if boxes else None,
    }
    return Analysis(result, objects.person_maps(), examples)


def _percent(part: dict[str, Any]) -> str:
    if part["share"] is None:
        return "none found"
    interval = " ({:.0%} to {:.0%})".format(*part["interval"]) if part["interval"] else ""
    return f"{part['share']:.0%}{interval} of {part['count']:,}"


def object_rows(objects: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    header = ["", *(f"{category}: attended" for category in CATEGORIES), "important pedestrians", "peak log ratio"]
    return header, [
        [
            name,
            *(_percent(found["attended"][category]) for category in CATEGORIES),
            _percent(found["important_pedestrians"]),
            "" if found["peak_log_ratio"] is None else f"{found['peak_log_ratio']:.2f}",
        ]
        for name, found in objects.items()
    ]


def describe(result: dict[str, Any]) -> str:
    rows = {MODEL: result, BASELINE: result["mean_map"]}
    if result["observers"]:
        rows[OBSERVERS] = result["observers"]
    if high := result["high_kl"]["frames"]:
        rows.update(
            {
                f"{MODEL}, high-KL frames": result["high_kl"],
                f"{BASELINE}, high-KL frames": result["high_kl"]["mean_map"],
            }
        )
    change = result["kl"] / max(result["mean_map"]["kl"], 1e-9) - 1
    lines = [
        f"{result['frames']:,} frames of {len(result['clips'])} clips in {result['split']}; "
        f"{high:,} are high-KL (over {HIGH_KL:g} from their mean map).",
        table(*score_rows(rows)),
        f"KL is {change:+.1%} against the mean map of {result['mean_map_from']}.",
        f"± is a standard error over clips. Maps are 36×64. KL is in nats, with epsilon {result['epsilon']:g}.",
    ]
    if result["objects"]:
        lines += [
            table(*object_rows(result["objects"])),
            f"From {result['boxes']}, with 95% bootstrap intervals over clips.",
        ]
    for key, how in (("trained_on", "was trained on"), ("validated_on", "had its weights chosen on")):
        if seen := result.get(key):
            verdict = "Left out" if result["held_out"] else "Not held out, so this is no test"
            lines.append(f"{verdict}: the model {how} {len(seen):,} clip(s): {some(seen)}.")
    return "\n".join(lines)
