"""The usual way of doing each job: competent, direct code on the same libraries, one frame or one map at a time."""

import itertools
import tarfile
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from agents.player import Player
from agents.sb3 import GazeFeatures
from envs.maps import quantise, to_cells
from gaze.model import GazeModel
from gaze.training.core.losses import kl_loss
from wrappers import itti_koch as definition


def _normalise(heat: np.ndarray) -> np.ndarray:
    if heat.max() <= definition.FAINT:
        return np.zeros_like(heat)
    heat = heat / heat.max()
    peaks = heat[(heat == cv2.dilate(heat, np.ones((3, 3), np.uint8))) & (heat >= definition.LOW_PEAK)]
    return heat * (1 - (peaks.sum() - 1) / max(1, len(peaks) - 1)) ** 2


def plain_itti_koch(rgb: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The same model as ``wrappers.itti_koch``, with a pyramid for each feature and a loop over the 42 maps."""
    levels = [cv2.pyrDown(cv2.pyrDown(rgb)).astype(np.float32) / 255]
    while len(levels) < 7:
        levels.append(cv2.pyrDown(levels[-1]))
    pyramids: list[list[np.ndarray]] = [[] for _ in range(7)]
    for level in levels:
        red, green, blue = cv2.split(level)
        intensity = (red + green + blue) / 3
        lit = (intensity > definition.DARK * intensity.max()) / (intensity + 1e-6)
        edges = [np.abs(cv2.filter2D(intensity, -1, k, borderType=cv2.BORDER_REPLICATE)) for k in definition.GABORS]
        for pyramid, heat in zip(
            pyramids, [intensity, (red - green) * lit, (blue - np.minimum(red, green)) * lit, *edges]
        ):
            pyramid.append(heat)
    sums = []
    for pyramid in pyramids:
        total = np.zeros_like(pyramid[2])
        for centre in range(3):
            for delta in definition.DELTAS:
                contrast = cv2.absdiff(
                    pyramid[centre], cv2.resize(pyramid[centre + delta], pyramid[centre].shape[::-1])
                )
                total += cv2.resize(_normalise(contrast), total.shape[::-1], interpolation=cv2.INTER_AREA)
        sums.append(total)
    conspicuity = sums[0], sums[1] + sums[2], np.sum([_normalise(heat) for heat in sums[3:]], axis=0)
    return cv2.resize(np.mean([_normalise(heat) for heat in conspicuity], axis=0), size[::-1])


def _grey(rgb: np.ndarray) -> np.ndarray:
    return cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (84, 84), interpolation=cv2.INTER_AREA)


@torch.no_grad()
def plain_play(player: Player, episodes: int, frames: int) -> None:
    """The paper's pipeline on one Gymnasium environment, with batch-1 float32 inference."""
    name = player.game.title().replace("_", "")
    env = gym.make(f"ale_py:ALE/{name}-v5", frameskip=1, full_action_space=True)
    for seed in range(episodes):
        rgb = env.reset(seed=seed)[0]
        stack = deque([_grey(rgb)] * 4, maxlen=4)
        for _ in range(frames):
            flow = cv2.calcOpticalFlowFarneback(
                stack[2], stack[3], None, 0.5, 3, 15, 3, 5, 1.1, cv2.OPTFLOW_FARNEBACK_GAUSSIAN
            )
            motion, saliency = quantise(np.linalg.norm(flow, axis=2)), quantise(plain_itti_koch(rgb, (84, 84)))
            channels = {"image": np.stack(stack), "motion": motion[None], "saliency": saliency[None]}
            logits = player({name: torch.from_numpy(planes)[None] for name, planes in channels.items()})
            rgb = env.step(int(torch.multinomial(logits.softmax(dim=1), 1)))[0]
            stack.append(_grey(rgb))


def plain_prepare(label: Path, folder: Path) -> None:
    """Unpack a trial, parse its labels, and save its grey frames and blurred gaze maps."""
    with tarfile.open(label.with_suffix(".tar.bz2")) as archive:
        archive.extractall(folder, filter="data")
    frames, maps, previous = [], [], None
    for frame_id, *fields in (line.split(",") for line in label.read_text().splitlines()[1:]):
        rgb = cv2.cvtColor(cv2.imread(str(folder / label.stem / f"{frame_id}.png")), cv2.COLOR_BGR2RGB)
        frames.append(_grey(rgb if previous is None else np.maximum(rgb, previous)))
        points = np.array([value for value in fields[5:] if value != "null"], float).reshape(-1, 2)
        counts = np.zeros((84, 84), np.float32)
        np.add.at(counts, tuple(to_cells(points, rgb.shape, (84, 84)).T), 1)
        maps.append(quantise(cv2.GaussianBlur(counts, (0, 0), 2.93, sigmaY=2.85)))
        previous = rgb
    np.save(folder / "frames.npy", frames)
    np.save(folder / "maps.npy", maps)


def plain_training(model: GazeModel, planes: dict[str, np.ndarray], batch_size: int) -> Callable[[], None]:
    """One update at a call, from a ``DataLoader``, in float32, eagerly."""

    class Stacks(torch.utils.data.Dataset[dict[str, np.ndarray]]):
        def __len__(self) -> int:
            return len(planes["image"]) - 3

        def __getitem__(self, index: int) -> dict[str, np.ndarray]:
            sample = {name: frames[index + 3].astype(np.float32) for name, frames in planes.items()}
            return {**sample, "image": planes["image"][index : index + 4, 0].astype(np.float32)}

    on_gpu = model.device.type == "cuda"
    sampler = torch.utils.data.RandomSampler(Stacks(), replacement=True, num_samples=10**9)
    workers: dict[str, Any] = {"num_workers": 8, "pin_memory": True, "multiprocessing_context": "fork"}
    batches = iter(torch.utils.data.DataLoader(Stacks(), batch_size, sampler=sampler, **workers if on_gpu else {}))
    optimiser = torch.optim.Adam(model.parameters())

    def update() -> None:
        batch = {name: value.to(model.device, non_blocking=True) for name, value in next(batches).items()}
        optimiser.zero_grad()
        kl_loss(model(batch), batch["target"][:, 0]).mean().backward()
        optimiser.step()

    return update


def plain_ppo(player: Player, n_envs: int, **settings: Any) -> PPO:
    """SB3 as it comes, in float32, with the mask from a wrapper round each environment."""

    def make() -> gym.Env[Any, Any]:
        assert player.gaze is not None
        env = player.gaze.wrap(gym.make("gazegym/Atari-v0", game=player.game))
        space = gym.spaces.Box(0, 255, (player.depth + 1, 84, 84), np.uint8)
        return gym.wrappers.TransformObservation(
            env, lambda o: np.concatenate([o["image"][-player.depth :], o["mask"]]), space
        )

    network = {"features_extractor_class": GazeFeatures, "features_extractor_kwargs": {"config": player.config()}}
    return PPO("CnnPolicy", DummyVecEnv([make] * n_envs), policy_kwargs={**network, "net_arch": []}, **settings)


@torch.no_grad()
def plain_driver(model: GazeModel, video: Path) -> None:
    """Read every frame with OpenCV, and predict on each third of a second, one frame at a time."""
    capture, stream = cv2.VideoCapture(str(video)), model.stream()
    every = round(capture.get(cv2.CAP_PROP_FPS) / 3)
    for index in itertools.count():
        found, bgr = capture.read()
        if not found:
            return
        if index % every == 0:
            stream(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))
