"""Exporting trials as a Minari data set, with nothing lost."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from envs.atari.games import ACTIONS
from envs.common.cli import progress
from envs.common.files import atomic, check_writable
from envs.errors import UserError, import_extra
from envs.trials.trial import MOUSE_PROXY, Recording, Trial

_DATASET_ID = re.compile(r"(\w[\w-]*/)*\w[\w-]*-v\d+")


def _episodes(recording: Recording) -> Iterator[dict[str, Any]]:
    """Minari wants one more observation than actions, so each episode's last frame is stored twice."""
    labels = recording.labels
    bounds, actions = [*labels.episode_starts().tolist(), len(labels)], labels.held_actions()
    name = "mouse_proxy" if recording.trial.facts.pointer == MOUSE_PROXY else "gaze"
    for start, end in zip(bounds, bounds[1:]):
        rows = [*range(start, end), end - 1]
        observations = np.empty((len(rows), *recording.shape), np.uint8)
        for place, row in enumerate(rows):
            observations[place] = recording.frame(row)
        infos = {
            column: getattr(labels, column)[rows]
            for column in ("episode_id", "score", "duration_ms", "reward", "action")
        }
        infos["frame"] = labels.first + np.array(rows)
        infos[f"{name}_offsets"] = labels.offsets[start : end + 1] - labels.offsets[start]
        if len(samples := labels.samples[labels.offsets[start] : labels.offsets[end]]):
            infos[name] = samples
        last = np.arange(start, end) == end - 1
        yield {
            "observations": observations,
            "actions": actions[start:end],
            "rewards": np.nan_to_num(labels.reward[start:end]),
            "terminations": last & (end < len(labels)),
            "truncations": last & (end == len(labels)),
            "infos": infos,
        }


def export_minari(trials: list[Trial], dataset_id: str, root: Path | None = None) -> Path:
    """Write the data set under ``root`` (default: Minari's own folder) and return its folder."""
    minari = import_extra("minari", "minari")
    import_extra("h5py", "minari")
    if not _DATASET_ID.fullmatch(dataset_id):
        raise UserError(f"{dataset_id!r} is not a Minari id. Use one like gazegym/seaquest-v0.")
    folder = (root or Path(minari.storage.get_dataset_path())).absolute() / dataset_id
    if folder.exists():
        raise UserError(f"{folder} already exists. Choose another --dataset-id, such as a higher version.")
    check_writable(folder.parent)
    with atomic(folder) as scratch, progress("Exporting", len(trials)) as advance:
        scratch.mkdir()
        storage, described = None, []
        for trial in trials:
            recording = trial.read()
            space = gym.spaces.Box(0, 255, recording.shape, np.uint8)
            storage = storage or minari.dataset.minari_storage.MinariStorage.new(
                scratch / "data", space, gym.spaces.Discrete(len(ACTIONS)), jpeg_encoding=False
            )
            if storage.observation_space != space:
                raise UserError(
                    f"{trial.source} has frames of another size than the trials before it. Export it alone."
                )
            first = storage.total_episodes
            storage.update_episodes(minari.data_collector.EpisodeBuffer(**episode) for episode in _episodes(recording))
            episodes = list(range(first, storage.total_episodes))
            described.append(
                {"name": trial.name, "prefix": recording.labels.prefix, "episodes": episodes, **trial.facts.config()}
            )
            advance(1)
        assert storage is not None
        about = {"dataset_id": dataset_id, "minari_version": minari.__version__, "algorithm_name": "human play"}
        storage.update_metadata({**about, "trials": described, "dataset_size": storage.get_size()})
    return folder
