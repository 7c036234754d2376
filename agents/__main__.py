"""Train policies."""

import shlex
from pathlib import Path

from agents.finetuning.command import finetune
from envs.common.cli import run
from envs.common.settings import with_settings
from envs.errors import UserError
from gaze.recipes import RecipeName, changed


def train(
    game: str,
    out: Path,
    data: Path | None = None,
    recipe: RecipeName = "default",
    method: str | None = None,
    gaze: str | None = None,
    frames: int | None = None,
    steps: int | None = None,
    gaze_steps: int | None = None,
    validation: float | None = None,
    validation_games: int | None = None,
    weighted_sampling: bool = False,
    network: str | None = None,
    gaze_network: str | None = None,
    confounder: tuple[str, ...] = (),
    set: tuple[str, ...] = (),
    no_cuda_graph: bool = False,
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Clone a person's play.

    Args:
        game: Any usual spelling of an ALE game, or a Gymnasium id.
        out: The folder for the checkpoint. A stopped run continues from it.
        data: A trial, a game's folder or zip, or a data set. Default: the downloads.
        recipe: Our best settings, or the paper's.
        method: How gaze is used: masking-image, masking, no-gaze, cgl, gabril, gmd, foveation, a control, or your own
            MODULE:CLASS. Default: masking-image, or no-gaze if the data has none.
        gaze: A gaze model to use. Default: train one first.
        frames: How many recent frames the policy sees, 1 to 4.
        steps: Updates of the policy. Default: in proportion to the data.
        gaze_steps: Updates of the gaze network.
        validation: The share of the data to hold out (default 0.1). 0 trains on all of it.
        validation_games: Games played to choose the weights. 0 chooses by held-out loss.
        weighted_sampling: Draw frames with unusual gaze more often when training the gaze network.
        network: The policy network: equivariant, keypoint, paper, or your own MODULE:CLASS.
        gaze_network: The gaze network: equivariant, paper, or your own.
        confounder: Draw on every frame, in training and by default in this policy's play: previous-action,
            distractors, or your own MODULE:CLASS.
        set: Any field of the recipe, such as schedule.learning_rate=1e-3 or gaze.pipeline.frame_skip=2.
        no_cuda_graph: On a GPU, run each update eagerly.
        device: auto, cpu or cuda.
        seed: Seeds the weights and the batches.
        overwrite: Replace a finished run in the folder.
    """
    from agents.cloning import clone, default_recipe, demonstrated
    from agents.recipes import policy_recipe
    from wrappers.confounders import confounder_names

    if gaze and (gaze_network or any(setting.startswith("gaze.") for setting in set)):
        raise UserError(f"{gaze} is trained already, and brings its own pipeline. Leave out --gaze or its settings.")
    trials, world = demonstrated(data, game)
    base = policy_recipe(recipe, world) if method or recipe != "default" else default_recipe(trials, world, gaze)
    gaze_recipe = changed(
        base.gaze,
        pipeline=changed(base.gaze.pipeline, confounders=confounder_names(confounder)),
        architecture=gaze_network and {"name": gaze_network},
        schedule=changed(base.gaze.schedule, steps=gaze_steps, cuda_graph=not no_cuda_graph),
        validation=validation,
        weighted_sampling=weighted_sampling,
    )
    chosen = changed(
        base,
        gaze=gaze_recipe,
        architecture=network and {"name": network},
        schedule=changed(base.schedule, steps=steps, cuda_graph=not no_cuda_graph),
        method=method,
        frames=frames,
        validation=validation,
        validation_games=validation_games,
    )
    chosen = with_settings(chosen, set)
    player = clone(world, trials, out, recipe=chosen, gaze=gaze, device=device, seed=seed, overwrite=overwrite)
    print(f"Saved {out}. To score it: python -m evaluate --game {player.game} --policy {shlex.quote(str(out))}")


if __name__ == "__main__":
    run("agents", {"train": train, "finetune": finetune})
