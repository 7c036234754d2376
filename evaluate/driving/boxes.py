"""Boxes round the objects in each frame: from a pretrained detector, or from the user's table."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from envs.common.cli import note
from envs.common.files import read_json, remembered
from envs.common.tables import Table
from envs.driving.dataset import clip_key, some
from envs.errors import UserError
from envs.plausibility import check_boxes
from gaze.hardware.devices import autocast, fast_dtype, keep_freed_memory
from gaze.networks.backbones import hub_file, hub_weights, normalised, quiet_hub
from gaze.training.watched import Human

DETECTOR = "facebook/detr-resnet-50"
CONFIDENCE = 0.45
CATEGORIES = ("car", "traffic light", "person")
_SYNONYMS = {"pedestrian": "person", "people": "person", "trafficlight": "traffic light"}


class Box(NamedTuple):
    label: str
    x1: float
    y1: float
    x2: float
    y2: float


class TableBoxes:
    """The columns clip, label, x1, y1, x2 and y2 in pixels; for video, time_s. A box joins the nearest sample."""

    def __init__(self, path: Path, clips: Sequence[Human]) -> None:
        self.name = f"the boxes in {path.name}"
        table = Table(path, ["clip", *Box._fields])
        by_name = {clip_key(name): each for each in clips for name in (each.clip.name, each.clip.path.name)}
        self._boxes: dict[tuple[Path, int], dict[float, list[Box]]] = defaultdict(lambda: defaultdict(list))
        corners, late, unknown = defaultdict(list), [], dict[str, None]()
        for row in table:
            label = re.sub(r"[\W_]+", " ", table.text(row, "label").casefold()).strip()
            box = Box(_SYNONYMS.get(label, label), *(table.number(row, name) for name in Box._fields[1:]))
            if not (box.x1 < box.x2 and box.y1 < box.y2):
                raise table.error("is not a box. Give its corners, with x1 < x2 and y1 < y2.")
            if (watched := by_name.get(clip_key(name := table.text(row, "clip")))) is None:
                unknown[name] = None
                continue
            if math.isnan(time := 0 if watched.clip.is_still else table.number(row, "time_s")):
                raise table.error(f"has no time, but {watched.clip.path} moves. Add the column time_s.")
            self._boxes[watched.clip.path, round(time * watched.rate)][time].append(box)
            corners[watched.shape].append(box[1:])
            late.append(not -1 < time < watched.times[-1] + 1)
        if not corners:
            raise UserError(
                f"{path} has boxes for none of the scored clips, such as {clips[0].clip.name}. "
                f"It has: {some(unknown) or 'no rows'}. Correct its clip column."
            )
        for shape, found in corners.items():
            check_boxes(f"The set of boxes in {path}", np.array(found), shape, "Give corners in the clip's own pixels.")
        if np.mean(late) > 0.5:
            raise UserError(f"Most boxes in {path} lie outside their clip's time. Give time_s in seconds.")
        if unknown:
            note(f"{path} also has boxes for {some(unknown)}, which are not scored.")
        if not {box.label for at in self._boxes.values() for boxes in at.values() for box in boxes} & set(CATEGORIES):
            raise UserError(f"{path} has no box labelled {', '.join(CATEGORIES)}. Write the labels as these words.")

    def __call__(self, watched: Human, time: float, rgb: np.ndarray) -> list[Box]:
        near = self._boxes.get((watched.clip.path, round(time * watched.rate)))
        return near[min(near, key=lambda other: abs(other - time))] if near else []


def _load_detr(source: str) -> Any:
    """DETR, with its ResNet built by transformers. The checkpoint's own choice, timm, would bring in torchvision."""
    import transformers

    stored = read_json(hub_file(source, "config.json"))
    if stored.get("model_type") != "detr":
        raise UserError(f"{source} is not a DETR model. Use {DETECTOR}, or give your detector's output with --boxes.")
    resnet = transformers.ResNetConfig(out_features=["stage4"])
    stored = {key: value for key, value in stored.items() if "backbone" not in key}
    renames = (
        (r"model\.conv1\.", "model.embedder.embedder.convolution."),
        (r"model\.bn1\.", "model.embedder.embedder.normalization."),
        (r"model\.layer(\d)\.", lambda m: f"model.encoder.stages.{int(m[1]) - 1}.layers."),
        (r"\.conv(\d)\.", lambda m: f".layer.{int(m[1]) - 1}.convolution."),
        (r"\.bn(\d)\.", lambda m: f".layer.{int(m[1]) - 1}.normalization."),
        (r"downsample\.0", "shortcut.convolution"),
        (r"downsample\.1", "shortcut.normalization"),
    )
    weights = hub_weights(source)
    for pattern, replacement in renames:
        weights = {re.sub(pattern, replacement, name): value for name, value in weights.items()}  # type: ignore[call-overload]
    config = transformers.DetrConfig(**stored, backbone_config=resnet)
    quiet_hub()
    model, report = transformers.DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True
    )
    if report["missing_keys"]:
        raise UserError(f"{source} is not DETR on a ResNet-50. Use {DETECTOR}, or give --boxes.")
    return model.eval()


class DetectorBoxes:
    """What DETR finds with the paper's confidence. The boxes are model-labelled, and cached by the frame's pixels."""

    def __init__(self, source: str, device: torch.device) -> None:
        self.name, self._source, self._device = f"model-labelled boxes from {source}", source, device
        self._model: Any = None

    def __call__(self, watched: Human | None, time: float, rgb: np.ndarray) -> list[Box]:
        key = self._source, rgb.shape, hashlib.sha256(rgb.data).hexdigest()
        return [Box(*box) for box in remembered("boxes", key, lambda: {"boxes": self.detect(rgb)})["boxes"]]

    @torch.inference_mode()
    def detect(self, rgb: np.ndarray) -> list[Box]:
        if self._model is None:
            keep_freed_memory()
            self._model = _load_detr(self._source).to(self._device)
        height, width = rgb.shape[:2]
        scale = min(800 / min(height, width), 1333 / max(height, width))
        pixels = torch.from_numpy(cv2.resize(rgb, None, fx=scale, fy=scale)).to(self._device).permute(2, 0, 1)
        with autocast(self._device, fast_dtype(self._device)):
            output = self._model(normalised(pixels[None]))
        confidence, labels = output.logits[0].float().softmax(dim=1)[:, :-1].max(dim=1)
        centres, sides = (output.pred_boxes[0].float().cpu() * torch.tensor([width, height] * 2)).split(2, dim=1)
        corners = torch.cat([centres - sides / 2, centres + sides / 2], dim=1).tolist()
        names = self._model.config.id2label
        return [
            Box(names[label], *box) for label, box, c in zip(labels.tolist(), corners, confidence) if c > CONFIDENCE
        ]
