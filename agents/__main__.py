"""Train policies."""

import shlex
from pathlib import Path

from agents.finetuning.command import finetune
from envs.common.cli import run
from gaze.recipes import RecipeName, changed


def train(
    game: str,
    out: Path,
    data: Path | None = None,
    recipe: RecipeName = "default",
    method: str = "masking-image",
    gaze: str | None = None,
    frames: int | None = None,
    steps: int | None = None,
    gaze_steps: int | None = None,
    validation: float | None = None,
    validation_games: int | None = None,
    weighted_sampling: bool = False,
    no_cuda_graph: bool = False,
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Clone a person's play.

    Args:
        game: Any usual spelling of an ALE game.
        out: The folder for the checkpoint. A stopped run continues from it.
        data: A trial, a game's folder or zip, or a data set. Default: the downloads.
        recipe: Our best settings, or the paper's.
        method: How gaze is used: masking-image, masking, no-gaze, cgl, gabril, gmd, foveation, or a control.
        gaze: A gaze model to use. Default: train one first.
        frames: How many recent frames the policy sees, 1 to 4.
        steps: Updates of the policy. Default: in proportion to the data.
        gaze_steps: Updates of the gaze network.
        validation: The share of the data to hold out (default 0.1). 0 trains on all of it.
        validation_games: Games played to choose the weights. 0 chooses by held-out loss.
        weighted_sampling: Draw frames with unusual gaze more often when training the gaze network.
        no_cuda_graph: On a GPU, run each update eagerly.
        device: auto, cpu or cuda.
        seed: Seeds the weights and the batches.
        overwrite: Replace a finished run in the folder.
    """
    from agents.recipes import policy_recipe
    from envs.atari.games import game_id

    base, graph = policy_recipe(recipe, game_id(game)), not no_cuda_graph
    gaze_schedule = changed(base.gaze.schedule, steps=gaze_steps, cuda_graph=graph)
    chosen = changed(
        base,
        gaze=changed(base.gaze, schedule=gaze_schedule, validation=validation, weighted_sampling=weighted_sampling),
        schedule=changed(base.schedule, steps=steps, cuda_graph=graph),
        method=method,
        frames=frames,
        validation=validation,
        validation_games=validation_games,
    )
    from agents.cloning import clone

    player = clone(game, data, out, recipe=chosen, gaze=gaze, device=device, seed=seed, overwrite=overwrite)
    print(f"Saved {out}. To score it: python -m evaluate --game {player.game} --policy {shlex.quote(str(out))}")


if __name__ == "__main__":
    run("agents", {"train": train, "finetune": finetune})
