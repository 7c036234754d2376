"""Every setting for fine-tuning a policy."""

from dataclasses import dataclass

from envs.errors import check_range


@dataclass(frozen=True)
class FinetuneRecipe:
    """PPO's settings, and what is added to keep a clone from collapsing."""

    n_envs: int = 16
    n_steps: int = 128
    batch_size: int = 256
    n_epochs: int = 2
    learning_rate: float = 4e-4
    """Held for the first half of the run, then lowered evenly to a twentieth."""
    muon_gain: float = 5
    gamma: float = 0.99
    entropy: float = 0.01
    clip_range: float = 0.2
    warm_up: int = 8_192
    """Steps in which only the critic's head learns."""
    anchor: float = 0.1
    """The weight of the cloning loss at the start. It halves every ``anchor_half_life`` steps, down to 3% of this."""
    anchor_half_life: int = 40_000
    human_starts: float = 0.6
    """The share of new games that start from one of the person's states."""
    validation_games: int = 16
    from_scratch: bool = False
    """Forget the policy's weights and use no demonstrations: the baseline for the same network."""

    def __post_init__(self) -> None:
        check_range("n_envs", self.n_envs, 1, 4096)
        check_range("learning_rate", self.learning_rate, 0)
        check_range("anchor", self.anchor, 0)
        check_range("anchor_half_life", self.anchor_half_life, 1)
        check_range("human_starts", self.human_starts, 0, 1)
        check_range("validation_games", self.validation_games, 1)
