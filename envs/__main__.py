"""Get, make and look into recordings."""

from functools import partial
from json import dumps
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from envs.common.cli import note, run
from envs.errors import UserError
from envs.recording.screen import BLINK_MARGIN, Origin, Screen, Units

InputPath = Annotated[Path, Positional, arg(metavar="PATH")]


def inspect(path: InputPath, json: bool = False, video: Path | None = None) -> None:
    """Tell what a recording or a data set holds.

    Args:
        path: A trial, a game's folder or zip, a data set, or a folder of driving clips.
        json: Print one JSON object.
        video: For one trial: write the play, with the person's gaze over it, to this MP4 or GIF.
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
    zoom: int = 3,
    fullscreen: bool = False,
    lsl: str | None = None,
    lsl_channels: tuple[int, int] = (0, 1),
    units: Units = "normalised",
    origin: Origin = "top-left",
    screen_cm: float | None = None,
    distance_cm: float | None = None,
) -> None:
    """Play a game by keyboard and record it, with gaze or with the mouse as a proxy.

    Args:
        game: Any usual spelling of an ALE game.
        out: The folder that the new trial is added to.
        frame_by_frame: Move the game only while a key is down, as in Atari-HEAD. Tab waits.
        fps: Frames a second. Default: 60, or 20 frame by frame.
        max_frames: Stop after this many frames.
        zoom: The size of the window.
        fullscreen: Fill the screen.
        lsl: The name or type (often Gaze) of a Lab Streaming Layer stream. Default: record the mouse as a proxy.
        lsl_channels: The stream's channels for x and y, counted from 0.
        units: The stream's units, over the whole screen.
        origin: The stream's origin.
        screen_cm: The width of the screen, for visual degrees.
        distance_cm: From the eyes to the screen.
    """
    from envs.atari.games import game_id
    from envs.recording import recorder
    from envs.recording.pointers import LslStream

    screen = partial(Screen, width_cm=screen_cm, distance_cm=distance_cm)
    path = recorder.record(
        game_id(game),
        out,
        pointer=LslStream(lsl, lsl_channels) if lsl else None,
        screen=partial(screen, units=units, origin=origin) if lsl else screen,
        frame_by_frame=frame_by_frame,
        fps=fps,
        max_frames=max_frames,
        zoom=zoom,
        fullscreen=fullscreen,
    )
    print(f"Saved {path}" if path else "Nothing was played, so nothing was saved.")


def import_(
    path: InputPath,
    frames: Path,
    game: str,
    out: Path,
    frame_log: Path | None = None,
    time_column: str = "time",
    x_column: str = "x",
    y_column: str = "y",
    valid_column: str | None = None,
    time_unit: Literal["s", "ms", "us", "ns"] = "ms",
    units: Units = "pixels",
    origin: Origin = "top-left",
    screen: tuple[float, float] | None = None,
    area: tuple[float, float, float, float] | None = None,
    screen_cm: float | None = None,
    distance_cm: float | None = None,
    blink_margin_ms: float = 1000 * BLINK_MARGIN,
) -> None:
    """Make a trial from an eye tracker's file and the frames that were shown.

    Args:
        path: An EyeLink .asc file, or another tracker's CSV or TSV export.
        frames: A folder or a tar archive of numbered PNG frames.
        game: Any usual spelling of the game that they show.
        out: The folder that the new trial is added to.
        frame_log: A table with frame and time, and any of action, reward, score and episode.
            An .asc file with FRAMEID messages needs none.
        time_column: The export's column of timestamps.
        x_column: Its column of horizontal positions.
        y_column: Its column of vertical positions.
        valid_column: Its column that says whether the eye was tracked.
        time_unit: The unit of the times in the export and in the frame log.
        units: The unit of the positions; normalised is a share of the screen.
        origin: Where 0, 0 is. From bottom-left or centre, y runs upwards.
        screen: The screen's width and height in pixels. An .asc file states it.
        area: Where the game was on the screen: left, top, width, height. Default: all of it.
        screen_cm: The width of the screen, for visual degrees.
        distance_cm: From the eyes to the screen.
        blink_margin_ms: How much to drop on each side of a blink.
    """
    from envs.atari.games import game_id
    from envs.common.files import check_writable
    from envs.recording import importer, trackers

    game = game_id(game)
    check_writable(out)
    if path.suffix.lower() == ".asc":
        track = trackers.read_eyelink(path)
    else:
        track = trackers.read_table(path, time_column, x_column, y_column, valid_column, time_unit)
    if (size := screen or track.screen) is None:
        raise UserError(f"{path} does not state the size of the screen. Give --screen WIDTH HEIGHT.")
    geometry = Screen(size, area, units, origin, screen_cm, distance_cm, track.pixels_per_degree)
    log = {frame: importer.Shown(time) for frame, time in track.frame_times.items()}
    if frame_log:
        log = importer.read_frame_log(frame_log, time_unit, track.frame_times)
    saved = importer.import_trial(track, str(path), log, frames, geometry, game, out, blink_margin_ms / 1000)
    if not (screen_cm or track.pixels_per_degree):
        note("Without --screen-cm and --distance-cm, a visual degree is taken to be as on Atari-HEAD's screen.")
    print(f"Saved {saved}")


def export(path: InputPath, dataset_id: str, out: Path | None = None, game: str | None = None) -> None:
    """Export trials to Minari, losslessly and with their gaze.

    Args:
        path: A trial, a game's folder or zip, or a data set.
        dataset_id: Its name in Minari, such as gazegym/seaquest-v0.
        out: The folder of Minari data sets. Default: Minari's own.
        game: Which game to take, if the data has several.
    """
    from envs.trials.minari_export import export_minari
    from envs.trials.recognise import one_game
    from envs.trials.search import find_trials

    one_game(trials := find_trials(path, game), game)
    print(f"Saved {export_minari(trials, dataset_id, out)}")


def replay(path: InputPath, game: str | None = None) -> None:
    """Search for the emulator start that reproduces each trial, and verify it.

    Args:
        path: A trial, a game's folder or zip, or a data set.
        game: The game, if the data does not say or has several.
    """
    from envs.atari.games import game_id
    from envs.trials.replay import verdict
    from envs.trials.search import find_trials

    for trial in find_trials(path, game):
        found = verdict(trial, game_id(game) if game else trial.facts.game)
        starts = "; ".join(f"{start.resets} reset(s), RAM {dict(start.ram)}" for start in found.starts)
        print(
            f"{trial.name}: "
            + (f"all frames and rewards replay from {starts}" if starts else f"cannot be replayed: {found.reason}")
        )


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
            for command in (inspect, download, record, import_, export, replay, braking)
        },
    )
