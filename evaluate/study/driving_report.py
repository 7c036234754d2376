"""A driving data set's part of the report."""

from collections.abc import Iterator, Sequence

from envs.driving.dataset import some
from evaluate.driving.scores import BASELINE, HIGH_KL, OBSERVERS, object_rows
from evaluate.map_scores import score_rows
from evaluate.study.cells import Cell
from evaluate.study.sections import Row, Section, over_seeds, where

_CAPTIONS = {
    "examples": "The most unusual frame of some test clips",
    "sampling": "Human weighted sampling",
    "attended": "The share of objects that are attended",
    "person": "The mean edge image and attention ratio over a person's box",
}


def driving_sections(finished: Sequence[tuple[Cell, Row]]) -> Iterator[Section]:
    rows = [row for _, row in finished]
    first, variants = rows[0], {row["method"]: where(rows, method=row["method"]) for row in rows}
    yield Section(
        "Data",
        f"Tested on {first['frames']:,} frames of {len(first['clips'])} clips in {first['split']}, after "
        f"{first['steps']:,} updates. Maps are 36×64; KL is in nats with epsilon {first['epsilon']:g}.",
    )
    if seen := first["trained_on"] + first["validated_on"]:
        verdict = "are left out" if first["held_out"] else "are all there is, so this is no test"
        yield Section("Not held out", f"{some(seen)} show footage that also trained or validated. They {verdict}.")
    lines = [
        [
            *(name, "" if name == BASELINE else str(len(group))),
            *(over_seeds([row[metric] for row in group]) for metric in ("kl", "cc")),
            *(over_seeds([row["high_kl"][metric] for row in group]) for metric in ("kl", "cc")),
        ]
        for name, group in {
            BASELINE: [{**first["mean_map"], "high_kl": first["high_kl"]["mean_map"]}],
            **variants,
        }.items()
    ]
    yield Section(
        "Models",
        f"± is a 95% t interval over training seeds. {first['high_kl']['frames']:,} frames are high-KL: "
        f"over {HIGH_KL:g} from their mean map. On BDD-A, Xia et al. report KL 1.495 for the mean map, 1.274 for their "
        "model and 1.436 with weighted sampling.",
        ["", "seeds", "KL", "CC", "KL, high-KL frames", "CC, high-KL frames"],
        lines,
    )
    named = {BASELINE: first["mean_map"], **{name: group[0] for name, group in variants.items()}}
    if first["observers"]:
        named[OBSERVERS] = first["observers"]
    yield Section("All metrics, first seed", "± is a standard error over clips.", *score_rows(named))
    for name, group in variants.items():
        if group[0]["objects"]:
            yield Section(f"Objects: {name}", f"From {group[0]['boxes']}.", *object_rows(group[0]["objects"]))
    paths = {caption: [cell.folder / f"{name}.png" for cell, _ in finished] for name, caption in _CAPTIONS.items()}
    found = {caption: path for caption, each in paths.items() for path in reversed(each) if path.exists()}
    yield Section("Figures", figures=dict(found))
