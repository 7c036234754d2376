"""What a study covers."""

from dataclasses import dataclass

from envs.errors import check_range

MAIN_METHODS = ("masking-image", "uniform-mask", "no-gaze", "masking")
CONTROL = "uniform-mask"
CHANNEL_SETS = {
    "I": ("image",),
    "M": ("motion",),
    "I+M": ("image", "motion"),
    "I+S": ("image", "saliency"),
    "I+M+S": ("image", "motion", "saliency"),
}
TEST_SHARE = 0.2


@dataclass(frozen=True)
class Settings:
    methods: tuple[str, ...] = ()
    """Empty means all of them."""
    frames: tuple[int, ...] = (1, 4)
    """Every method runs with the first. The others are for Masking+Image and its uniform control."""
    shares: tuple[float, ...] = (0.25, 0.5)
    """Smaller shares of the training data, on which Masking+Image and its uniform control also run."""
    ablation: bool = True
    paper: bool = True
    """Whether Masking+Image also runs with the paper's recipe."""
    seeds: int = 3
    other_seeds: int | None = None
    """Training seeds for everything but the main methods. None means as many."""
    seed: int = 0
    episodes: int = 30
    steps: int | None = None
    gaze_steps: int | None = None
    test_frames: int = 20_000
    objects: bool = False
    device: str = "auto"

    def __post_init__(self) -> None:
        check_range("The number of seeds", self.seeds, 1, 1_000)
        check_range("The number of other seeds", self.seeds if self.other_seeds is None else self.other_seeds, 1, 1_000)
        check_range("The number of episodes", self.episodes, 1, 100_000)
        check_range("The number of frame counts", len(self.frames), 1)
        check_range("The seed", self.seed, 0)
        for frames in self.frames:
            check_range("The policy's frames", frames, 1, 4)
        for share in self.shares:
            check_range("A share of the data", share, 0.01, 0.99)

    def seed_range(self, main: bool) -> range:
        return range(self.seed, self.seed + (self.seeds if main else self.other_seeds or self.seeds))


QUICK = Settings(
    frames=(1,), shares=(0.5,), paper=False, seeds=1, episodes=4, steps=100, gaze_steps=100, test_frames=500
)
