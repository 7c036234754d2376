"""The command that fine-tunes a policy."""

import shlex
from pathlib import Path

from envs.common.settings import with_settings
from gaze.recipes import changed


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
    no_cuda_graph: bool = False,
    set: tuple[str, ...] = (),
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Improve a cloned policy with PPO, on the game's reward.

    Args:
        policy: A bundled policy or a checkpoint folder. A fine-tuned one is trained further.
        steps: Steps in the game, over all environments.
        out: The folder for the best checkpoint. A stopped run continues from it.
        data: The person's trials, to find gauges in and to practise from. Default: the downloads, if any.
        n_envs: Games played side by side. Default: 16, or 64 on a GPU.
        learning_rate: The peak learning rate.
        anchor: The starting weight of the divergence from the clone.
        anchor_half_life: The steps in which that weight halves.
        human_starts: The share of steps that follow a start from one of the person's states.
        validation_games: Games played at each check to choose the weights.
        from_scratch: Train the same network from random weights, as a baseline.
        no_cuda_graph: On a GPU, run each update eagerly.
        set: Change any field of the recipe, as in own_starts=0 gamma=0.995.
        device: auto, cpu or cuda.
        seed: Seeds the games and the batches.
        overwrite: Replace a finished run in the folder.
    """
    from agents.finetuning.recipe import FinetuneRecipe

    recipe = changed(
        FinetuneRecipe(from_scratch=from_scratch, cuda_graph=not no_cuda_graph),
        n_envs=n_envs,
        learning_rate=learning_rate,
        anchor=anchor,
        anchor_half_life=anchor_half_life,
        human_starts=human_starts,
        validation_games=validation_games,
    )
    from agents.finetuning import job

    player = job.finetune(
        policy, steps, out, data=data, recipe=with_settings(recipe, set), device=device, seed=seed, overwrite=overwrite
    )
    print(f"Saved {out}. To score it: python -m evaluate --game {player.game} --policy {shlex.quote(str(out))}")
