"""What a watched clip holds, in numbers and on film."""

from pathlib import Path
from typing import Any

import numpy as np

from envs.driving.attention import MAP_SIZE, heat_video
from envs.driving.dataset import WatchedClip
from envs.driving.env import DrivingClipEnv, episode
from envs.maps import is_on_screen
from envs.video.overlay import overlay
from envs.video.reader import Clip
from envs.video.writer import check_video_path, video_writer


def summarise_clip(clip: WatchedClip) -> dict[str, Any]:
    env = DrivingClipEnv(clip)
    seen = [bool(np.any(info.get("map", 0))) for _, info in episode(env)]
    points = np.zeros((0, 2)) if env.fixations is None else env.fixations.points
    return {
        "name": clip.key,
        "frames": len(env.clip.edges()) - 1,
        "gaze_samples": len(points),
        "missing_share": 1 - float(np.mean(seen)),
        "off_screen_share": float(np.sum(~is_on_screen(points, env.clip.shape)) / max(1, len(points))),
        "oddities": [] if any(seen) else ["It has no gaze."],
    }


def film_clip(clip: WatchedClip, path: Path) -> None:
    """Each frame with its number, its time and the very samples taken during it, so that timing can be judged."""
    check_video_path(path, clip.path)
    camera = Clip(clip.path)
    fixations, heat = clip.fixations(camera), clip.open_gaze_video(camera)
    maps, shown = heat_video(heat, camera.fps, camera.shape, MAP_SIZE) if heat else iter(()), None
    taken = 0
    with video_writer(path, camera.fps) as write:
        for index, frame in enumerate(camera):
            while taken <= round(frame.time * camera.fps):
                shown, taken = next(maps, None), taken + 1
            points = None if fixations is None else fixations.during(frame.time, frame.time + 1 / camera.fps).points
            write(overlay(frame.rgb, shown, gaze=points, text=f"frame {index}   {frame.time:.3f} s"), frame.time)
