"""Train policies."""

import shlex
from pathlib import Path

from envs.cli import run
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


def finetune(
    policy: str,
    steps: int,
    out: Path,
    data: Path | None = None,
    n_envs: int | None = None,
    learning_rate: float | None = None,
    anchor: float | None = None,
    anchor_half_life: int | None = None,
    human_starts: float | None = None,
    validation_games: int | None = None,
    from_scratch: bool = False,
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Improve a cloned policy with PPO, on the game's reward.

    Args:
        policy: A bundled policy or a checkpoint folder. A fine-tuned one is trained further.
        steps: Steps in the game, over all environments.
        out: The folder for the best checkpoint. A stopped run continues from it.
        data: The person's trials, to stay near and to start episodes from. Default: the downloads, if any.
        n_envs: Games played side by side.
        learning_rate: The peak learning rate.
        anchor: The starting weight of the cloning loss.
        anchor_half_life: The steps in which that weight halves.
        human_starts: The share of new games that start from one of the person's states.
        validation_games: Games played at each check to choose the weights.
        from_scratch: Train the same network from random weights, as a baseline.
        device: auto, cpu or cuda.
        seed: Seeds the games and the batches.
        overwrite: Replace a finished run in the folder.
    """
    from agents.recipes import FinetuneRecipe

    recipe = changed(
        FinetuneRecipe(from_scratch=from_scratch),
        n_envs=n_envs,
        learning_rate=learning_rate,
        anchor=anchor,
        anchor_half_life=anchor_half_life,
        human_starts=human_starts,
        validation_games=validation_games,
    )
    from agents import finetuning

    player = finetuning.finetune(
        policy, steps, out, data=data, recipe=recipe, device=device, seed=seed, overwrite=overwrite
    )
    print(f"Saved {out}. To score it: python -m evaluate --game {player.game} --policy {shlex.quote(str(out))}")


if __name__ == "__main__":
    run("agents", {"train": train, "finetune": finetune})
