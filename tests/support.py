"""Invented data for tests: short trials played on the real emulator, and synthetic clips."""

import os
import runpy
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from unittest import mock

import av
import cv2
import numpy as np
from scipy import ndimage

from agents.recipes import policy_recipe
from envs.atari.env import AtariEnv
from envs.recording.writer import TrialWriter
from envs.trials.frames import encode
from envs.trials.trial import Facts
from gaze.driver_recipes import DriverRecipe

ROOT = Path(__file__).parent.parent


def submarine(frame):
    """Where Seaquest's player is, from its colour."""
    rows, columns = np.nonzero((frame[44:160] == (187, 187, 53)).all(axis=2))
    return np.array([[columns.mean(), rows.mean() + 44]]) if len(rows) else np.zeros((0, 2))


def write_trial(folder, game="seaquest", frames=240, restart_at=None, seed=0, gaze=True):
    """A player who sweeps left and right under water, and watches their own submarine."""
    env = AtariEnv(game, frame_skip=1, max_of_two=False, sticky=0, noop_max=0)
    random, frame, episode = np.random.default_rng(seed), env.reset()[0], 0
    with TrialWriter(folder, Facts(game, colour_averaging=False)) as writer:
        for index in range(frames):
            if index == restart_at:
                frame, episode = env.reset()[0], episode + 1
            action = 5 if index < 170 else (3, 4)[(index + 20 * seed) // 60 % 2]
            look = submarine(frame) if game == "seaquest" else np.array([[80.0, 100.0]])
            png, look = encode(frame), np.repeat(look, 3 * gaze, axis=0)
            frame, reward, *_ = env.step(action)
            writer.add(png, (episode, np.nan, 50, reward, action), look + random.normal(0, 1, look.shape))
    return writer.path


def tiny_recipe(name="default", steps=4, game="seaquest", **changes):
    recipe = policy_recipe(name, game)
    schedule = replace(recipe.schedule, steps=steps, batch_size=8, validations=2)
    gaze = replace(recipe.gaze, schedule=replace(recipe.gaze.schedule, steps=steps, batch_size=8, validations=2))
    return replace(recipe, gaze=gaze, schedule=schedule, validation_games=0, **changes)


def dot_frame(x, y, shape=(72, 128)):
    """A bright dot at a share of the width and height."""
    frame = np.full((*shape, 3), 40, np.uint8)
    return cv2.circle(frame, (round(x * shape[1]), round(y * shape[0])), shape[0] // 12, (255, 255, 255), -1)


def write_video(path, frames, fps=30, times=None, rotation=0, options=None):
    """Written with PyAV directly, so that the reader is not tested against the project's own writer."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream("libx264", fps, {"crf": "8", "preset": "ultrafast"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt, stream.codec_context.time_base = "yuv444p", Fraction(1, 90_000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = round(90_000 * (times[index] if times else index / fps)), Fraction(1, 90_000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_watched(folder, clips=3, seconds=3, seed=0):
    """Clips of a dot that jumps every second, with four observers who follow it."""
    random, rows = np.random.default_rng(seed), ["clip,subject,start_ms,duration_ms,x,y"]
    for clip in range(clips):
        places = random.uniform(0.15, 0.85, (seconds, 2))
        write_video(folder / f"c{clip}.mp4", [dot_frame(*place) for place in places for _ in range(6)], fps=6)
        for second, (x, y) in enumerate(places):
            rows += [
                f"c{clip},{who},{second * 1000 - 150},1000,{x * 128 + who - 2:.1f},{y * 72:.1f}" for who in range(4)
            ]
    (folder / "fixations.csv").write_text("\n".join(rows) + "\n")
    return folder


def command(*arguments, **options):
    """Run ``python -m ...`` as a user would."""
    return subprocess.run(arguments_for(*arguments), capture_output=True, text=True, env=environment(), **options)


def call(*arguments):
    """Run a command in this process, which spares the seconds that importing takes."""
    with mock.patch.object(sys, "argv", list(map(str, arguments))):
        runpy.run_module(f"{arguments[0]}.__main__", run_name="__main__")


def arguments_for(*arguments):
    return [sys.executable, "-m", *map(str, arguments)]


def environment(**extra):
    return {**os.environ, "PYTHONPATH": str(ROOT), **extra}


def centre(heat):
    return np.array(ndimage.center_of_mass(heat))[::-1] / heat.shape[::-1] + 0.5 / np.array(heat.shape[::-1])


def tiny(backbone, steps=1, **changes):
    recipe = DriverRecipe(backbone=backbone, layers=(1,), size=(70, 126), sequence=3, views=2)
    schedule = replace(recipe.schedule, steps=steps, batch_size=3, learning_rate=0.01, validations=1)
    return replace(recipe, schedule=schedule, **changes)
