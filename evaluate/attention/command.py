"""``evaluate attention``."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from agents.player import Player, best_bundled
from agents.playing.outsiders import RANDOM, load_agent
from envs.common.cli import progress
from envs.errors import UserError, check_range
from envs.video.overlay import overlay
from envs.video.writer import check_video_path, video_writer
from evaluate.attention.maps import METHODS, by_motion, untrained
from evaluate.comparison import common_world
from evaluate.game_gaze import Maps, beside_floors, describe_maps, with_gaze
from evaluate.held_out import held_out
from gaze.hardware.devices import keep_freed_memory
from gaze.networks.layers import interleave
from gaze.training.frames import Data, FrameSet, select_trials, thin
from wrappers.confounders import confounder_names

FRAMES = {"gradient": 2_000, "perturbation": 200}
FILM_FRAMES, _FILM_ROWS = 300, 640
_FLOORS = {
    "untrained": "the same network, untrained",
    "mask": "its mask alone",
    "motion": "blurred difference of two frames",
    "mean_map": "mean map of the gaze",
}
_BATCH = 16  # Its activations stay in a processor's cache.


def _decide(agent: Any, image: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    outputs = agent({"image": image, "mask": mask})
    # Adding a constant to every logit or value changes no choice.
    return outputs if agent.world.continuous else outputs - outputs.mean(dim=1, keepdim=True)


def _with_floor(maps: torch.Tensor) -> np.ndarray:
    """Maps with a thousandth of their mass spread evenly. Where one is exactly 0, KL would measure only epsilon."""
    maps = maps.float()
    return (maps + 1e-3 * maps.mean(dim=(1, 2), keepdim=True)).cpu().numpy()


@dataclass
class Attention:
    """Makes a policy's maps on recorded frames, and counts the time that takes."""

    agent: Any
    by: str
    seconds: float = 0

    def _of(self, agent: Any, image: torch.Tensor, mask: torch.Tensor) -> np.ndarray:
        size = _BATCH if image.device.type == "cpu" else 256
        parts = zip(image.split(size), mask.split(size))
        return _with_floor(torch.cat([METHODS[self.by](partial(_decide, agent), i.float(), m) for i, m in parts]))

    def maps(self, frames: FrameSet, rows: np.ndarray, fresh: Any = None) -> Iterator[Maps]:
        """With ``fresh``, an untrained copy of the agent, each frame has the floors' maps too."""
        agent, pipeline = self.agent, frames.pipeline
        for batch in frames.batches(rows, pipeline.channels, agent.device):
            started = time.perf_counter()
            image = interleave([batch["image"]])
            mask = agent.mask({**batch, "image": image})
            maps = {"model": self._of(agent, image, mask)}
            self.seconds += time.perf_counter() - started
            if fresh is not None:
                maps["untrained"] = self._of(fresh, image, mask)
                if isinstance(agent, Player) and agent.method.masked:
                    maps["mask"] = _with_floor(mask[:, 0])
                if pipeline.stack > 1:
                    maps["motion"] = _with_floor(by_motion(image, pipeline.frame_depth))
            yield from (dict(zip(maps, each)) for each in zip(*maps.values()))


def _film(path: Path, attention: Attention, frames: FrameSet, count: int) -> None:
    """A stretch from the middle of the play, at the policy's own pace."""
    gazed, skip = with_gaze(frames), frames.pipeline.frame_skip
    middle = gazed[len(gazed) // 2]
    prepared, centre = frames.locate(middle)
    first = max(0, centre - count * skip // 2)
    indices = np.arange(first, len(prepared.labels), skip)[:count]
    recording = prepared.trial.read()
    with video_writer(path, attention.agent.world.fps / skip) as write, progress("Filming", len(indices)) as advance:
        for index, maps in zip(indices.tolist(), attention.maps(frames, indices + middle - centre)):
            rgb = recording.frame(index)
            if frames.pipeline.confounders:  # They are drawn only on the small frames that the policy sees.
                seen = np.moveaxis(prepared.planes["image"][index], 0, 2)
                rgb = cv2.resize(seen.repeat(3 // seen.shape[2], axis=2), rgb.shape[1::-1])
            zoom = max(1, _FILM_ROWS // len(rgb))
            person = overlay(rgb, prepared.planes["target"][index, 0], zoom, text="person")
            write(np.hstack([person, overlay(rgb, maps["model"], zoom, text=f"policy, by {attention.by}")]))
            advance(1)


def score_attention(
    policy: str | Path | None,
    game: str | None = None,
    data: Data = None,
    *,
    by: str = "gradient",
    most: int | None = None,
    confounders: Sequence[str] | None = None,
    video: Path | None = None,
    device: str = "auto",
    seed: int = 0,
) -> dict[str, Any]:
    """What ``evaluate attention --json`` prints. At most ``most`` frames are scored, and as many filmed."""
    check_range("--frames", most := FRAMES[by] if most is None else most, 1)
    check_range("The seed", seed, 0)
    if video:
        check_video_path(video)
    name = policy
    if policy is None:
        if game is None:
            raise UserError("Give --policy, or --game for its best bundled policy.")
        policy = best_bundled(game)
        name = policy.name
    if policy == RANDOM:
        raise UserError("Random play looks nowhere. Give a trained --policy.")
    keep_freed_memory()
    agent = load_agent(policy, game or common_world([policy], None), device).requires_grad_(False)
    pipeline = agent.pipeline
    if confounders is not None:
        pipeline = replace(pipeline, confounders=confounder_names(confounders))
    models = [agent, agent.gaze] if isinstance(agent, Player) else []
    trials, origin = held_out(select_trials(data, agent.world)[0], *(model.provenance for model in models if model))
    frames, attention = FrameSet(trials, pipeline, agent.world.name), Attention(agent, by)
    rows = thin(with_gaze(frames), most)
    scores = beside_floors(frames, rows, attention.maps(frames, rows, untrained(agent, seed)))
    asked = {"game": agent.world.name, "policy": str(name), "by": by, "confounders": pipeline.confounders}
    result = {**asked, **origin, **scores, "seconds": attention.seconds}
    if video:
        _film(video, attention, frames, min(most, FILM_FRAMES))
    return result


def describe(result: dict[str, Any]) -> str:
    floors = {title: result[name] for name, title in _FLOORS.items() if name in result}
    text = describe_maps(result, {f"the policy, by {result['by']}": result, **floors})
    drawn = f", with {' and '.join(result['confounders'])} drawn" if result["confounders"] else ""
    speed = f"The policy's maps took {result['seconds']:.1f} s: {result['frames'] / result['seconds']:,.1f} a second."
    return f"Where {result['policy']} looks in {result['game']}{drawn}. {text}\n{speed}"
