"""What a study covers."""

from dataclasses import dataclass
from typing import Literal

from envs.errors import check_range

MAIN_METHODS = ("masking-image", "uniform-mask", "no-gaze", "masking")
CONTROL = "uniform-mask"
RIVALS = ("no-gaze", CONTROL, "motion-mask")
"""What a use of gaze has to beat: plain cloning, its own extra weights, and a mask that needs no eye tracker."""
CONTROLS = (*RIVALS, "mean-mask", "shuffled-mask", "saliency-mask")
CHANNEL_SETS = {
    "I": ("image",),
    "M": ("motion",),
    "I+M": ("image", "motion"),
    "I+S": ("image", "saliency"),
    "I+M+S": ("image", "motion", "saliency"),
}
TEST_SHARE = 0.2
Phase = Literal["both", "training", "play"]


@dataclass(frozen=True)
class Settings:
    methods: tuple[str, ...] = ()
    """Empty means all of them, unless there is ``best_of``."""
    best_of: tuple[str, ...] = ()
    """Methods that are all tuned, and of which only the best on validation gets the seeds and the test."""
    tuning: bool = True
    """Whether each method chooses among its defaults and the settings in its ``tuning``."""
    confounders: tuple[str, ...] = ()
    """Each is a condition beside the clean one, for every method on the first of ``frames``."""
    confounded_in: tuple[Phase, ...] = ("both",)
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
    paper_seeds: int | None = None
    """None means ``other_seeds``."""
    seed: int = 0
    episodes: int = 30
    steps: int | None = None
    gaze_steps: int | None = None
    validation_games: int | None = None
    overrides: tuple[str, ...] = ()
    """Changes to every recipe, as ``--set`` spells them."""
    test_frames: int = 20_000
    objects: bool = False
    device: str = "auto"
    cuda_graph: bool = True

    def __post_init__(self) -> None:
        for seeds in (self.seeds, self.other_seeds, self.paper_seeds):
            check_range("The number of seeds", 1 if seeds is None else seeds, 1, 1_000)
        check_range("The number of episodes", self.episodes, 1, 100_000)
        check_range("The number of frame counts", len(self.frames), 1)
        check_range("The number of values of --confounded-in", len(self.confounded_in), 1)
        check_range("The seed", self.seed, 0)
        for frames in self.frames:
            check_range("The policy's frames", frames, 1, 4)
        for share in self.shares:
            check_range("A share of the data", share, 0.01, 0.99)

    def seed_range(self, main: bool) -> range:
        return range(self.seed, self.seed + (self.seeds if main else self.other_seeds or self.seeds))


QUICK = Settings(
    tuning=False,
    frames=(1,),
    shares=(0.5,),
    paper=False,
    seeds=1,
    episodes=4,
    steps=100,
    gaze_steps=100,
    validation_games=0,
    test_frames=500,
)
