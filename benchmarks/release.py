"""Whole commands, start-up included, beside the same commands of an earlier release."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from envs.common.cli import run

HERE = Path(__file__).parent.parent
JOBS = ("play", "predict", "finetune", "train")


def write_clip(source: Path, path: Path, seconds: int) -> None:
    """``source`` forwards and backwards, at 720p and 30 frames a second."""
    import cv2

    from envs.video.reader import Clip
    from envs.video.writer import video_writer

    pictures = [cv2.resize(frame.rgb, (1280, 720)) for frame in itertools.islice(Clip(source), 300)]
    with video_writer(path, 30) as write:
        for picture in itertools.islice(itertools.cycle(pictures + pictures[::-1]), 30 * seconds):
            write(picture)


class Checkout:
    """One version of gazegym, with a cache and a working folder of its own."""

    def __init__(self, code: Path, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self._environment = {**os.environ, "PYTHONPATH": str(code.resolve()), "GAZEGYM_CACHE": str(folder / "cache")}

    def time(self, *words: object) -> tuple[float, str]:
        """A command's seconds and its output."""
        command, started = [sys.executable, "-m", *map(str, words)], time.perf_counter()
        done = subprocess.run(command, cwd=self.folder, env=self._environment, stdout=subprocess.PIPE, check=True)
        return time.perf_counter() - started, done.stdout.decode()

    def validation_score(self, run: str) -> str:
        made = json.loads((self.folder / run / "config.json").read_text())["provenance"]
        return f"{made['validation']['score']:,.0f}"


def _rows(job: str, old: Checkout, new: Checkout, earlier: Path, trials: Path, video: Path) -> Iterator[list[str]]:
    def row(name: str, before: float, now: float) -> list[str]:
        return [name, f"{now:.1f} s", f"{before:.1f} s", f"{before / now:.2f}×"]

    if job == "play":
        policy = earlier.resolve() / "agents" / "bundled" / "seaquest-bc"
        words = "evaluate", "--game", "seaquest", "--policy", policy, "--episodes", 100, "--json"
        (before, then), (cold, result), (warm, _) = old.time(*words), new.time(*words), new.time(*words)
        (was, was_frames), (mean, frames) = ((r["mean"], r["frames"]) for r in map(json.loads, (then, result)))
        yield row(f"`evaluate`, 100 games, first use (mean {mean:,.0f}, was {was:,.0f})", before, cold)
        yield row(f"The same again ({frames:,} frames, was {was_frames:,})", before, warm)
    if job == "predict":
        write_clip(video, clip := new.folder / "clip.mp4", 10)
        predict = "gaze", "predict", clip, "--model", "driver", "--video", "out.mp4"
        yield row("`gaze predict --video`, 10 s of 720p", old.time(*predict)[0], new.time(*predict)[0])
    if job == "finetune":
        tune = "agents", "finetune", "--policy", "seaquest-bc", "--steps", 32_768, "--out", "tuned"
        yield row("`agents finetune`, 32,768 steps", old.time(*tune)[0], new.time(*tune, "--set", "frames=1")[0])
    if job == "train":
        train = "agents", "train", "--game", "seaquest", "--data", trials.resolve(), "--out", "clone"
        before, now = old.time(*train)[0], new.time(*train)[0]
        scores = f"validation score {new.validation_score('clone')}, was {old.validation_score('clone')}"
        yield row(f"`agents train`, Seaquest ({scores})", before, now)


def compare(earlier: Path, trials: Path, video: Path, jobs: tuple[str, ...] = JOBS) -> None:
    """Time whole commands here and in an earlier release, each from an empty cache.

    Args:
        earlier: A checkout of that release.
        trials: Atari-HEAD trials of Seaquest.
        video: A dash-cam video.
        jobs: Which of play, predict, finetune and train to run.
    """
    print("| Command | Now | Earlier | Ratio |\n|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        old, new = Checkout(earlier, Path(scratch, "old")), Checkout(HERE, Path(scratch, "new"))
        for job in jobs:
            for cells in _rows(job, old, new, earlier, trials, video):
                print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    run("benchmarks.release", {}, default=compare)
