"""Every setting for fine-tuning a policy."""

from dataclasses import dataclass, replace
from typing import Self

from envs.errors import check_range


@dataclass(frozen=True)
class FinetuneRecipe:
    """PPO's settings, what keeps a clone from collapsing, and what is taken from the person's play."""

    n_envs: int = 0
    """Games played side by side. With 0 it is 16; a GPU takes 64, each for a quarter of ``n_steps``."""
    n_steps: int = 128
    """Steps of each game in a rollout."""
    batch_size: int = 128
    n_epochs: int = 2
    keep: float = 0.5
    """The share of a rollout in each epoch. Steps are drawn by the size of their advantage, and weighted to match."""
    learning_rate: float = 4e-4
    """Held for the first ``hold`` of the run, then lowered evenly to a twentieth."""
    hold: float = 0.25
    kl_range: tuple[float, float] = (0.012, 0.06)
    """The rate is scaled, by 0.02 to 4, as far as it takes to keep a rollout's updates in this range of KL."""
    muon_gain: float = 5
    gamma: float = 0.99
    value_weight: float = 2.5
    entropy: float = 0.01
    noise: float = 0.5
    """In training, a continuous action's noise starts at this share, at least, of its spread in the clone's play."""
    clip_range: float = 0.2
    warm_up: int = 16_384
    """Steps, at most an eighth of the run, in which the critic learns and the policy is held still."""
    anchor: float = 0.1
    """The starting weight of the divergence from the clone. It halves every ``anchor_half_life`` steps."""
    anchor_half_life: int = 40_000
    frames: int = 2
    """A policy that sees fewer frames is given this many, so that it can see speed."""
    revive_every: int = 50_000
    """After each such number of steps, units that have stopped learning get new, faint weights. With 0, never."""
    reward_power: float = 0.25
    """Each reward's size is raised to this. 0 keeps only its sign."""
    large_share: float = 0.5
    """After ``raise_at`` steps the power rises, until the person's large rewards keep this much of their share."""
    raise_at: int = 1_500_000
    gauges: bool = True
    """Find gauges in the person's play, and let the policy read them."""
    progress: float = 12
    """What filling a counter pays, in typical rewards."""
    human_starts: float = 0.2
    """The share of steps that follow a start from one of the person's states."""
    own_starts: float = 0.15
    """The share that follow a start from one of the furthest states that the agent has reached."""
    validation_games: int = 0
    """Games at each check. With 0 it is 16, but 48 early in a long run, where a collapse would show."""
    averaging: int = 64_000
    """The weights that are validated and kept are a running mean over this many steps, or a tenth of those so far."""
    temperature: float = 0.25
    """At the end the best weights are tried at this temperature too, as the noise that explores also loses games."""
    from_scratch: bool = False
    """Forget the policy's weights and use no demonstrations: the baseline for the same network."""
    cuda_graph: bool = True

    def __post_init__(self) -> None:
        check_range("n_envs", self.n_envs, 0, 4096)
        for name in (
            "learning_rate",
            "warm_up",
            "anchor",
            "entropy",
            "value_weight",
            "progress",
            "validation_games",
            "averaging",
            "raise_at",
            "revive_every",
        ):
            check_range(name, getattr(self, name), 0)
        for name in ("n_steps", "n_epochs", "anchor_half_life", "frames"):
            check_range(name, getattr(self, name), 1)
        check_range("The low end of kl_range", self.kl_range[0], 0, self.kl_range[1])
        check_range("temperature", self.temperature, 0.001, 1)
        check_range("batch_size", self.batch_size, 2)
        for name in ("keep", "gamma", "hold", "noise", "reward_power", "large_share", "human_starts", "own_starts"):
            check_range(name, getattr(self, name), 0, 1)

    def on(self, device: str) -> Self:
        """With the number of games that suits a type of device. A GPU gets fewer, larger batches."""
        if self.n_envs or device != "cuda":
            return replace(self, n_envs=self.n_envs or 16)
        return replace(self, n_envs=64, n_steps=max(1, self.n_steps // 4))

    def factor(self, done: int, steps: int) -> float:
        """The share of the learning rate that applies after ``done`` of ``steps``."""
        return min(1, max(0.05, (1 - done / steps) / max(1 - self.hold, 1e-9)))

    def paced(self, pace: float, kl: float, factor: float) -> float:
        """The next scale of the rate, after ``pace`` moved the policy by ``kl``. The low end falls with ``factor``.

        The same rate moves one network fifty times as far as another. KL grows about as the rate squared.
        """
        least, most = (pace * (end / max(kl, 1e-9)) ** 0.5 for end in (factor * self.kl_range[0], self.kl_range[1]))
        wanted = min(max(1, least), most)
        return min(max(0.02, pace**0.7 * wanted**0.3), 4)
