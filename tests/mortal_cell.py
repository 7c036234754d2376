"""A study cell that worker processes can import."""

import os
import signal
import time
from dataclasses import dataclass

from evaluate.study.cells import Cell


@dataclass(frozen=True)
class Mortal(Cell):
    """Number 0 kills its own worker on its first attempt."""

    number: int

    def labels(self):
        return {"number": self.number}

    def training_key(self):
        return self.number

    def scoring_key(self):
        return None

    def score(self):
        if self.number == 0 and not (self.folder / "tried").exists():
            (self.folder / "tried").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.5)
        return {"square": self.number**2}
