"""Reading a Minari data set. It is turned into trials once, in the cache, and those are used like any others."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from envs.atari.games import rom_ids
from envs.cache import lock_for
from envs.common.cli import progress
from envs.common.files import CACHE_FIX, atomic, cache_folder, check_writable, digest, file_digest, read_json
from envs.errors import UserError, import_extra
from envs.recording.writer import TrialWriter
from envs.trials.frames import encode
from envs.trials.labels import JOYSTICK, Values
from envs.trials.trial import EYE_TRACKER, NO_POINTER, Facts
from envs.worlds import AtariWorld, World, game_name, world_of
from envs.worlds.atari import ATARI_ID
from envs.worlds.lookup import USUAL_FPS
from envs.worlds.spaces import is_rgb, plain_action, plain_actions
from envs.worlds.world import open_env, registered

_TRIAL_FRAMES = 20_000
"""Other people's episodes are joined into trials of about this many frames."""
COLUMNS = ("episode_id", "score", "duration_ms", "reward", "action")
"""The label file's columns, which an export keeps in ``infos``."""
_Episode = dict[str, Any]


def is_minari(folder: Path) -> bool:
    metadata = folder / "data" / "metadata.json"
    return metadata.is_file() and b'"total_episodes"' in metadata.read_bytes()


def dataset_named(dataset_id: Path) -> Path | None:
    """The folder of a data set that Minari has on this machine under that id."""
    folder = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets") / dataset_id
    return folder if is_minari(folder) else None


def as_trials(dataset: Path, game: str | None = None) -> list[Path]:
    """The label files of the trials that hold the data set's episodes. ``game`` is for one that names none."""
    metadata = read_json(dataset / "data" / "metadata.json")
    # Without stored spaces, Minari would import whatever the file names, to make the environment and ask it.
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise UserError(f"{dataset} does not state its spaces. Save it again with a current version of Minari.")
    files = sorted(file for file in (dataset / "data").rglob("*") if file.is_file())
    try:
        spec = json.loads(metadata.get("env_spec") or "null")
        spec = spec or ({"id": game} if game else None)
        key = [*map(file_digest, files), spec, bool(spec and registered(spec["id"]))]
        folder = cache_folder("minari") / digest(key)
        check_writable(folder.parent, CACHE_FIX)
        with lock_for(folder):
            for abandoned in folder.parent.glob(f".partial-*-{folder.name}"):
                shutil.rmtree(abandoned)
            if not folder.exists():
                with atomic(folder) as scratch:
                    _convert(dataset, metadata, spec, scratch)
    except UserError:
        raise
    except (OSError, ValueError, KeyError, TypeError, IndexError, AssertionError, ImportError) as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise UserError(f"Cannot read the Minari data set {dataset} ({error!r}). Fetch or copy it again.") from error
    return sorted(folder.glob("*.txt"))


def _world(spec: dict[str, Any] | None, space: gym.Space[Any], dataset: Path) -> World:
    """Nothing that the file names is imported, and none of its keywords is acted on here."""
    spec = spec or {"id": dataset.absolute().name}
    env_id, actions, given = str(spec["id"]), plain_actions(space, str(dataset)), dict(spec.get("kwargs") or {})
    name, listed = game_name(given["game"] if env_id == ATARI_ID else env_id), registered(env_id)
    if actions == JOYSTICK and (env_id in rom_ids() or (env_id == ATARI_ID and given.get("frame_skip") == 1)):
        return AtariWorld(name)
    if "max_episode_steps" in spec and spec["max_episode_steps"] != (listed and listed.max_episode_steps):
        given["max_episode_steps"] = spec["max_episode_steps"] or -1
    usual = json.loads(json.dumps(listed.kwargs if listed else {}, default=str))
    keywords = {key: value for key, value in given.items() if key != "render_mode" and value != usual.get(key, ...)}
    world = World(name, env_id, keywords, actions, USUAL_FPS)
    if listed:
        with suppress(UserError), closing(open_env(listed, {})) as env:
            known = world_of(env)
            return replace(known, keywords=keywords) if known.actions == actions else replace(world, fps=known.fps)
    return world


def _picture_key(space: gym.Space[Any], dataset: Path) -> str | None:
    """Where the frames are in an observation: None if they are all of it."""
    if is_rgb(space):
        return None
    pictures = [key for key, part in space.items() if is_rgb(part)] if isinstance(space, gym.spaces.Dict) else []
    if len(pictures) != 1:
        raise UserError(
            f"The observations in {dataset} are {str(space)[:200]}. gazegym needs one uint8 [rows, columns, 3] picture "
            "in each. Record the environment with wrappers.RecordTrial, which saves its render."
        )
    return pictures[0]


def _foreign_trials(storage: Any, metadata: dict[str, Any], facts: Facts) -> Iterator[tuple[str, Facts, list[int]]]:
    name, episodes, frames = str(metadata.get("dataset_id", "minari")), [], 0
    for index, about in enumerate(storage.get_episode_metadata(range(storage.total_episodes))):
        episodes.append(index)
        frames += int(about["total_steps"])
        if frames >= _TRIAL_FRAMES or index == storage.total_episodes - 1:
            yield f"{episodes[0]}_{name}", facts, episodes
            episodes, frames = [], 0


def _convert(dataset: Path, metadata: dict[str, Any], spec: dict[str, Any] | None, out: Path) -> None:
    storage = import_extra("minari", "minari").dataset.minari_storage.MinariStorage.read(dataset / "data")
    key = _picture_key(storage.observation_space, dataset)
    if "trials" in metadata:  # We wrote it.
        trials = [(each["name"], Facts.from_config(each), each["episodes"]) for each in metadata["trials"]]
    else:
        credit = f"the Minari data set {metadata.get('dataset_id', dataset.name)}"
        facts = Facts.of(_world(spec, storage.action_space, dataset), credit=credit, pointer=NO_POINTER)
        trials = list(_foreign_trials(storage, metadata, facts))
    out.mkdir()
    with progress(f"Reading {dataset.name}", storage.total_episodes) as advance:
        for place, (name, facts, episodes) in enumerate(trials):
            name = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:90]
            name += f"_{place}" if (out / f"{name}.txt").exists() else ""
            with TrialWriter(out, facts, name=name) as writer:
                for episode in storage.get_episodes(episodes):
                    _add(writer, episode, key, storage.action_space, ours="trials" in metadata)
                    advance(1)


def _add(writer: TrialWriter, episode: _Episode, key: str | None, actions: gym.Space[Any], *, ours: bool) -> None:
    frames, infos = episode["observations"][key] if key else episode["observations"], episode["infos"] or {}
    name = "mouse_proxy" if "mouse_proxy" in infos else "gaze"
    samples, offsets = infos.get(name), infos.get(f"{name}_offsets")
    scores = np.cumsum([0, *episode["rewards"]])
    for step, (action, reward) in enumerate(zip(episode["actions"], episode["rewards"])):
        values: Values = episode["id"], scores[step], np.nan, reward, plain_action(actions, action)
        if ours:
            episode_id, score, duration, reward, action = (infos[column][step] for column in COLUMNS)
            values = episode_id, score, duration, reward, action
        gaze = () if samples is None else samples[step if offsets is None else slice(*offsets[step : step + 2])]
        writer.add(encode(frames[step]), values, np.reshape(gaze, (-1, 2)))
    if not ours:
        ended = (episode["id"],) * bool(np.any(episode["terminations"]))
        pointer = writer.facts.pointer if samples is None else EYE_TRACKER
        writer.facts = replace(writer.facts, pointer=pointer, terminated=(*(writer.facts.terminated or ()), *ended))
