"""Run the benchmarks."""

import subprocess
import sys
import tempfile
from pathlib import Path

from envs.common.cli import run
from envs.errors import UserError


def benchmark(
    trials: Path,
    video: Path | None = None,
    watched: Path | None = None,
    jobs: tuple[str, ...] = (),
    device: str = "auto",
) -> None:
    """Time each job beside the usual way of doing it, and print the ratios.

    Args:
        trials: A folder of Atari-HEAD trials, as label files beside their .tar.bz2 archives.
        video: A dash-cam video.
        watched: A folder of videos with a fixations.csv.
        jobs: Which jobs to run. Default: all.
        device: auto, cpu or cuda.
    """
    from benchmarks.jobs import JOBS, Inputs
    from envs.trials.search import find_trials
    from gaze.hardware.devices import pick_device

    if unknown := set(jobs) - JOBS.keys():
        raise UserError(f"There is no job {min(unknown)}. Choose from: {', '.join(JOBS)}.")
    if len(jobs) != 1:
        print("| Job | gazegym | Compared with | Ratio |\n|---|---|---|---|", flush=True)
        # A process for each job, so that none inherits another's warm allocator or threads.
        given = {"trials": trials, "video": video, "watched": watched, "device": device}
        paths = [f"--{name}={value}" for name, value in given.items() if value]
        for name in jobs or JOBS:
            subprocess.run([sys.executable, "-m", "benchmarks", *paths, "--jobs", name], check=True)
        return
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(find_trials(trials), video, watched, Path(scratch), pick_device(device))
        for cells in JOBS[jobs[0]](inputs):
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    run("benchmarks", {}, default=benchmark)
