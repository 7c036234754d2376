"""Exporting trials as a Minari data set, with nothing lost."""

import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from envs.cache import lock_for
from envs.common.cli import progress
from envs.common.files import atomic, check_writable
from envs.errors import UserError, import_extra
from envs.minari_data.reading import COLUMNS
from envs.trials.trial import MOUSE_PROXY, Recording, Trial
from envs.worlds import AtariWorld, World, world_from_config
from envs.worlds.world import open_env, registered

_DATASET_ID = re.compile(r"(\w[\w-]*/)*\w[\w-]*-v\d+")
_PIECE_BYTES = 32 << 20


def make_world(world: dict[str, Any], render_mode: str | None = None) -> gym.Env[Any, Any]:
    """What ``recover_environment`` calls if the environment itself does not give the frames as observations."""
    return world_from_config(world).make(render_mode=render_mode)


def _env_spec(world: World, frames: gym.Space[Any]) -> EnvSpec:
    """An environment with the data's spaces, which needs no gazegym if that can be done."""
    if isinstance(world, AtariWorld):
        spec = registered(f"ALE/{world.name.title().replace('_', '')}-v5")
        keywords = {"frameskip": 1, "repeat_action_probability": 0.0, "full_action_space": True}
    else:
        spec, keywords = registered(world.id), world.keywords
    if spec and isinstance(spec.entry_point, str):
        with suppress(UserError), closing(open_env(spec, keywords)) as env:
            if env.spec and env.observation_space == frames and env.action_space == world.actions:
                return replace(env.spec, kwargs={**env.spec.kwargs, "render_mode": None})
    return EnvSpec(world.id, f"{__name__}:make_world", kwargs={"world": world.config()}, disable_env_checker=True)


def _reserve(folder: Path, piece: dict[str, Any]) -> None:
    """Prove that the file can grow by a piece. After a failed write, HDF5 crashes the whole program."""
    arrays = piece["observations"], *piece["infos"].values()
    written, needed = sum(file.stat().st_size for file in folder.iterdir()), sum(each.nbytes for each in arrays)
    needed = 2 * needed + (1 << 20)  # Its chunks are padded.
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(probe.fileno(), written, needed)
            else:
                probe.writelines(bytes(1 << 20) for _ in range(needed >> 20))
    except OSError as error:
        raise UserError(
            f"{folder.parent.parent} has no room for more than {written / 1e6:,.0f} MB ({error.strerror}). "
            "Free some space, or choose another --out."
        ) from error


def _pieces(recording: Recording, start: int, end: int) -> Iterator[dict[str, Any]]:
    """An episode, a few frames at a time. Minari wants one more observation than actions, so the last comes twice."""
    labels, facts = recording.labels, recording.trial.facts
    rows = np.array([*range(start, end), end - 1])
    name = "mouse_proxy" if facts.pointer == MOUSE_PROXY else "gaze"
    infos = {column: getattr(labels, column)[rows] for column in COLUMNS}
    infos["frame"] = labels.first + rows
    infos[f"{name}_offsets"] = labels.offsets[start : end + 1] - labels.offsets[start]
    if len(samples := labels.samples[labels.offsets[start] : labels.offsets[end]]):
        infos[name] = samples
    terminated = end < len(labels) if facts.terminated is None else labels.episode_id[start] in facts.terminated
    actions, count = labels.held_actions(), max(1, _PIECE_BYTES // math.prod(recording.shape))
    for first in range(start, end, count):
        steps = np.arange(first, min(first + count, end))
        last = steps == end - 1
        yield {
            "observations": np.stack([recording.frame(row) for row in [*steps.tolist(), *steps[last].tolist()]]),
            "actions": actions[steps],
            "rewards": np.nan_to_num(labels.reward[steps]),
            "terminations": last & terminated,
            "truncations": last & (not terminated),
            "infos": infos if first == start else {},
        }


def _add(storage: Any, recording: Recording) -> list[int]:
    """Append a recording's episodes, and return their ids."""
    from minari.data_collector import EpisodeBuffer

    bounds = [*recording.labels.episode_starts().tolist(), len(recording)]
    episodes = [storage.total_episodes + index for index in range(len(bounds) - 1)]
    for episode, start, end in zip(episodes, bounds, bounds[1:]):
        for piece in _pieces(recording, start, end):
            _reserve(storage.data_path, piece)
            storage.update_episodes([EpisodeBuffer(id=episode, **piece)])
    storage.update_episode_metadata([{"total_steps": steps} for steps in np.diff(bounds).tolist()], episodes)
    return episodes


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    """Keep other exports to ``folder`` out, and remove what one that was killed left."""
    with lock_for(folder):
        for abandoned in folder.parent.glob(f".partial-????????-{folder.name}"):
            shutil.rmtree(abandoned)
        yield


def export_minari(trials: Sequence[Trial], dataset_id: str, root: Path | None = None, game: str | None = None) -> Path:
    """Write the data set under ``root`` (default: Minari's own folder) and return its folder.

    ``game`` is for trials that do not say which ALE game they show.
    """
    minari = import_extra("minari", "minari")
    import_extra("h5py", "minari")
    if not _DATASET_ID.fullmatch(dataset_id):
        raise UserError(f"{dataset_id!r} is not a Minari id. Use one like gazegym/seaquest-v0.")
    folder = (root or Path(minari.storage.get_dataset_path())).absolute() / dataset_id
    if folder.exists():
        raise UserError(f"{folder} already exists. Choose another --dataset-id, such as a higher version.")
    check_writable(folder.parent)
    trials = [trial if trial.facts.game else replace(trial, facts=replace(trial.facts, game=game)) for trial in trials]
    with _alone(folder), atomic(folder) as scratch, progress("Exporting", len(trials)) as advance:
        scratch.mkdir()
        storage, described = None, []
        for trial in trials:
            recording = trial.read_as_stored()
            recording.check_gaze()
            space = gym.spaces.Box(0, 255, recording.shape, np.uint8)
            storage = storage or minari.dataset.minari_storage.MinariStorage.new(
                scratch / "data",
                space,
                trial.facts.actions,
                recording.world and _env_spec(recording.world, space),
                jpeg_encoding=False,
            )
            if storage.observation_space != space:
                raise UserError(
                    f"{trial.source} has frames of another size than the trials before it. Export it alone."
                )
            episodes = _add(storage, recording)
            described.append(
                {"name": trial.name, "prefix": recording.labels.prefix, "episodes": episodes, **trial.facts.config()}
            )
            advance(1)
        assert storage is not None
        about = {"dataset_id": dataset_id, "minari_version": minari.__version__, "algorithm_name": "recorded play"}
        storage.update_metadata({**about, "trials": described, "dataset_size": storage.get_size()})
    return folder
