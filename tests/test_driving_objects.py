import numpy as np
import pytest
import torch

from envs.driving.attention import Fixations
from envs.driving.fixations import read_fixations
from envs.errors import UserError
from envs.video.reader import Clip
from evaluate.driving.boxes import DETECTOR, Box, DetectorBoxes
from evaluate.driving.command import score_driving
from evaluate.driving.objects import ObjectAnalysis


def test_object_analyses_find_what_was_planted():
    def spot(x, y):
        return Fixations(np.array([[x, y]], float), *np.array([[-1], [1], [0]])).heat(0, (360, 640))

    analysis, rgb = ObjectAnalysis(), np.zeros((360, 640, 3), np.uint8)
    for clip, x in enumerate((60, 140, 220, 480, 560)):
        boxes = [
            Box("person", x - 20, 200, x + 20, 300),
            Box("person", 300, 20, 320, 60),
            Box("car", 300, 160, 340, 200),
        ]
        road = spot(320, 180)
        maps = {"human": road + spot(x, 215), "model": road + spot(x, 215) * (clip < 3) + spot(310, 40) * (clip == 0)}
        analysis.add(str(clip), rgb, boxes, maps, (18, 32))
    people, model = analysis.summary().values()
    assert [people["attended"][name]["share"] for name in ("car", "traffic light", "person")] == [1, None, 0.5]
    assert people["important_pedestrians"]["share"] == 0.5 and model["important_pedestrians"]["share"] == 0.75
    low, high = model["important_pedestrians"]["interval"]
    assert low < 0.75 < high and analysis.person_maps()["human"].mean(axis=1).argmax() < 214 / 3


def test_a_users_boxes_give_the_papers_figures(driver, watched_data, tmp_path):
    rows = [
        f"{name}.mp4\tPedestrian\t{start / 1000 + 0.5:.2f}\t{x - 5}\t{y - 5}\t{x + 5}\t{y + 9}"
        for name, each in read_fixations(watched_data / "validation" / "fixations.csv").items()
        for x, y, start, _ in each.numbers[::4]
    ]
    (tmp_path / "boxes.tsv").write_text("\n".join(["clip\tlabel\ttime_s\tx1\ty1\tx2\ty2", *rows]))
    result = score_driving(watched_data, driver, boxes=tmp_path / "boxes.tsv", figures=tmp_path)
    assert result["objects"]["human"]["attended"]["person"] == {"count": 6, "share": 1, "interval": [1, 1]}
    assert {path.stem for path in tmp_path.glob("*.png")} == {"examples", "attended", "person"}


@pytest.mark.parametrize(
    "row, fault",
    [
        ("c0,car,1,0.2,0.2,0.4,0.5", "0 to 1"),
        ("other,car,1,20,20,40,50", "none of the scored clips"),
        ("c0,car,1000,20,20,40,50", "in seconds"),
        ("c0,2,1,20,20,40,50", "no box labelled"),
    ],
)
def test_boxes_that_cannot_be_right_are_refused(driver, watched_data, tmp_path, row, fault):
    (tmp_path / "boxes.csv").write_text(f"clip,label,time_s,x1,y1,x2,y2\n{row}\n")
    with pytest.raises(UserError, match=fault):
        score_driving(watched_data, driver, boxes=tmp_path / "boxes.csv")


def test_the_detector_finds_cars_and_people_in_a_real_street(real_data):
    rgb = next(iter(Clip(real_data / "dashcam" / "nuscenes_mini.mp4"))).rgb
    assert {"car", "person"} <= {box.label for box in DetectorBoxes(DETECTOR, torch.device("cpu")).detect(rgb)}
