"""Get, make and look into recordings."""

from functools import partial
from json import dumps
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from envs.common.cli import note, run, table
from envs.errors import UserError
from envs.trackers.samples import TrackerOptions
from envs.trackers.screen import Origin, Screen, Units

InputPath = Annotated[Path, Positional, arg(metavar="PATH")]
TrackerFlags = Annotated[TrackerOptions, arg(name="")]


def inspect(path: InputPath, json: bool = False, video: Path | None = None) -> None:
    """Tell what a recording or a data set holds.

    Args:
        path: A trial, a game's folder or zip, a data set (Minari's too), a clip or a folder of driving clips.
        json: Print one JSON object.
        video: For one trial or clip: write it, with the person's gaze over it, to this MP4 or GIF.
    """
    from envs import inspection

    result = inspection.inspect(path, video)
    print(dumps(result) if json else "\n".join(inspection.describe(result)))
    if result["errors"]:
        raise UserError("\nerror: ".join(result["errors"]))


def download(game: Annotated[str, Positional, arg(metavar="GAME")], server: str = "https://zenodo.org") -> None:
    """Fetch a game of Atari-HEAD into the cache, where training finds it.

    Args:
        game: Any usual spelling of one of its 20 games.
        server: Zenodo, or a mirror with the same addresses.
    """
    from envs.trials.download import download as fetch

    print(f"Saved {fetch(game, server)}")


def record(
    game: str,
    out: Path,
    frame_by_frame: bool = False,
    fps: float | None = None,
    max_frames: int = 1_000_000,
    zoom: int | None = None,
    fullscreen: bool = False,
    lsl: str | None = None,
    lsl_channels: tuple[int, int] | None = None,
    units: Units = "normalised",
    origin: Origin | None = None,
    screen_cm: float | None = None,
    distance_cm: float | None = None,
) -> None:
    """Play a game by keyboard and record it, with gaze or with the mouse as a proxy.

    Args:
        game: Any usual spelling of an ALE game, or a Gymnasium id such as CarRacing-v3.
        out: The folder that the new trial is added to.
        frame_by_frame: Move the game only while a key is down, as in Atari-HEAD. Tab waits.
        fps: Frames a second. Default: the game's own, or at most 20 frame by frame.
        max_frames: Stop after this many frames.
        zoom: Screen pixels to a frame's pixel. Default: enough for about 640 rows.
        fullscreen: Fill the screen.
        lsl: The name or type (often Gaze) of a Lab Streaming Layer stream. Default: record the mouse as a proxy.
        lsl_channels: The stream's channels for x and y, counted from 0. Default: by their labels, else 0 1.
        units: The stream's units, over the whole screen.
        origin: The stream's origin. Default: top-left, but bottom-left for Pupil's.
        screen_cm: The width of the screen, for visual degrees.
        distance_cm: From the eyes to the screen.
    """
    from envs.recording import recorder
    from envs.recording.pointers import LslStream
    from envs.worlds import world_named

    world, stream = world_named(game), LslStream(lsl, lsl_channels) if lsl else None
    screen = partial(Screen, width_cm=screen_cm, distance_cm=distance_cm)
    path = recorder.record(
        world,
        out,
        pointer=stream,
        screen=partial(screen, units=units, origin=origin or stream.origin) if stream else screen,
        frame_by_frame=frame_by_frame,
        fps=fps,
        max_frames=max_frames,
        zoom=zoom,
        fullscreen=fullscreen,
    )
    print(f"Saved {path}" if path else "Nothing was played, so nothing was saved.")


def import_(
    path: Annotated[Path | None, Positional, arg(metavar="FILE")] = None,
    *,
    out: Path,
    frames: Path | None = None,
    game: str | None = None,
    frame_log: Path | None = None,
    clip: Path | None = None,
    offset: float | None = None,
    frame_column: str | None = None,
    subject: str | None = None,
    tracker: TrackerFlags = TrackerOptions(),
) -> None:
    """Make a trial from a game's frames and an eye tracker's file or a log of actions, or add gaze to a clip.

    Args:
        path: An EyeLink .asc file, or another tracker's table, packed or not. Leave it out if there was no tracker.
        out: The folder that the new trial, or the clip, is added to.
        frames: A folder or an archive of numbered PNG frames.
        game: Any usual spelling of the ALE game that they show, or a Gymnasium id.
        frame_log: A table with frame and time, and any of action, reward, score and episode.
            An .asc file with FRAMEID messages needs none.
        clip: Instead of --frames and --game: the video, or folder of frames, that a driver watched.
        offset: With --clip: what the file's clock, in its own unit, or --frame-column read at the clip's first frame.
        frame_column: With --clip: place the samples by this column of frame numbers, not by time.
        subject: With --clip: who watched. Default: the file's name.
    """
    if clip:
        from envs.driving.importer import import_gaze

        if path is None or frames or game or frame_log:
            raise UserError("--clip needs the tracker's FILE, and takes no --frames, --game or --frame-log.")
        saved = import_gaze(path, clip, out, tracker, offset=offset, frame_column=frame_column, subject=subject)
    else:
        from envs.recording.importer import import_trial
        from envs.worlds import world_named

        if frames is None or game is None:
            raise UserError("Give --frames and --game for a game, or --clip for a video.")
        if offset is not None or frame_column or subject:
            raise UserError("--offset, --frame-column and --subject go with --clip. For a game, give --frame-log.")
        saved = import_trial(path, frames, world_named(game), out, frame_log, tracker)
    print(f"Saved {saved}")


def export(path: InputPath, dataset_id: str, out: Path | None = None, game: str | None = None) -> None:
    """Export trials to Minari, losslessly and with their gaze.

    Args:
        path: A trial, a game's folder or zip, or a data set.
        dataset_id: Its name in Minari, such as gazegym/seaquest-v0.
        out: The folder of Minari data sets. Default: Minari's own.
        game: Which game to take, if the data has several.
    """
    from envs.minari_data.export import export_minari
    from envs.trials.recognise import one_world
    from envs.trials.search import find_trials

    trials = find_trials(path, game)
    print(f"Saved {export_minari(trials, dataset_id, out, one_world(trials, game))}")


def replay(path: InputPath, game: str | None = None) -> None:
    """Search for the emulator start that reproduces each trial, and verify it.

    Args:
        path: A trial, a game's folder or zip, or a data set.
        game: The game, if the data does not say or has several.
    """
    from envs.trials.replay import verdict
    from envs.trials.search import list_trials
    from envs.worlds import game_name

    for trial in list_trials(path, game):
        found = verdict(trial, game_name(game) if game else trial.facts.game)
        if not found.starts:
            print(f"{trial.name}: cannot be replayed: {found.reason}")
            continue
        agrees = ", as total_episode says" if trial.facts.listed_episodes == len(found.starts) else ""
        print(f"{trial.name}: all frames and rewards replay, in {len(found.starts)} game(s){agrees}")
        for start in found.starts:
            print(f"  from frame {start.frame + 1:,}: {start.resets} reset(s), RAM {dict(start.ram)}")


def cache(clear: bool = False, downloads: bool = False) -> None:
    """Show what the cache holds, or clear it. GAZEGYM_CACHE moves it.

    Args:
        clear: Remove prepared frames, features and all else that is made again when needed. Stop other runs first.
        downloads: With --clear: remove the downloaded data and networks too.
    """
    from envs import cache as stored
    from envs.common.files import cache_folder

    if downloads and not clear:
        raise UserError("--downloads goes with --clear.")
    if clear:
        print(f"Freed {stored.clear(downloads=downloads) / 1e6:,.1f} MB.")
    sizes = {kind: (len(paths), stored.size(paths)) for kind, paths in stored.entries().items()}
    print(f"{cache_folder('')} holds {sum(size for _, size in sizes.values()) / 1e6:,.1f} MB.")
    if sizes:
        rows = [[kind, f"{count:,}", f"{size / 1e6:,.1f}"] for kind, (count, size) in sizes.items()]
        print(table(["Kind", "Entries", "MB"], rows))


def braking(path: InputPath, video: Path | None = None, out: Path | None = None, any_speed: bool = False) -> None:
    """Find the clips round braking events in a speed trace, and cut them from its video.

    Args:
        path: One of BDD's GPS files, or a table with the columns time_s and speed_mps.
        video: The video that the trace belongs to.
        out: The folder for the clips.
        any_speed: Also take drives whose mean speed is 10 mph or more, which the paper left out.
    """
    from envs.driving.braking import SLOW, braking_windows, cut, read_speeds

    if (video is None) != (out is None):
        raise UserError("To cut clips, give both --video and --out.")
    windows = braking_windows(*read_speeds(path), float("inf") if any_speed else SLOW)
    print("\n".join(["start_s,end_s", *(f"{start:.2f},{end:.2f}" for start, end in windows)]))
    if not windows:
        note("No braking of over 1 m/s² was found" + ("." if any_speed else " in slow driving. See --any-speed."))
    elif video and out:
        note(f"Saved {len(cut(video, windows, out))} clip(s) in {out}.")


if __name__ == "__main__":
    run(
        "envs",
        {
            command.__name__.rstrip("_"): command
            for command in (inspect, download, record, import_, export, replay, cache, braking)
        },
    )
