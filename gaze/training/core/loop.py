"""The one training loop: gaze networks, the driver model and cloned policies all run through it."""

import math
import time
from collections import defaultdict
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from envs.common.cli import note, progress
from envs.errors import UserError
from gaze.hardware.devices import keep_freed_memory
from gaze.recipes import Schedule
from gaze.storage.checkpoint import plain, under
from gaze.training.core.optimiser import Optimiser
from gaze.training.core.run_folder import RunFolder
from gaze.training.core.step import Batch, Step

ROUND = 50
"""Steps between log entries. A run resumes from the end of a round."""
SAVE_SECONDS = 5


class Task(Protocol):
    """What a model brings to the loop."""

    def draw(self, size: int) -> Batch:
        """A random batch, using PyTorch's global generator."""

    def loss(self, batch: Batch) -> dict[str, torch.Tensor]:
        """Named scalars. The one called ``loss`` is minimised."""

    def validate(self) -> dict[str, float]:
        """Named results on held-out data, or none. The weights with the highest ``merit`` are kept."""


def fit(model: nn.Module, task: Task, schedule: Schedule, run: RunFolder, seed: int) -> dict[str, Any]:
    """Train ``model`` on its device and leave the best weights in it. Return the kept step and its validation."""
    from torch.utils.tensorboard import SummaryWriter

    keep_freed_memory()
    device = next(model.parameters()).device
    optimiser = Optimiser(model, schedule, device)
    update = Step(model, task.loss, optimiser, device, schedule.cuda_graph)
    facts: dict[str, Any] = {"step": 0, "kept_step": 0, "validation": {}}
    best: dict[str, torch.Tensor] = {}
    if saved := run.load_progress():
        tensors, facts = saved
        model.load_state_dict(under("model.", tensors))
        optimiser.restore(under("optimiser.", tensors))
        best = under("best.", tensors)
        note(f"Continuing {run.out} from step {facts['step']:,}.")

    rounds = math.ceil(schedule.steps / ROUND)
    checks = {math.ceil(rounds * (k + 1) / schedule.validations) for k in range(schedule.validations)}
    last_save = -math.inf
    with (
        SummaryWriter(str(run.path / "tensorboard"), purge_step=facts["step"] + 1) as curves,
        progress(f"Training {run.out.name}", schedule.steps, facts["step"]) as advance,
    ):
        for index in range(math.ceil(facts["step"] / ROUND), rounds):
            # Seeding each round makes a resumed run identical to one that never stopped.
            torch.manual_seed(int(np.random.SeedSequence([seed, index]).generate_state(1)[0]))
            steps = range(index * ROUND, min((index + 1) * ROUND, schedule.steps))
            totals: dict[str, Any] = defaultdict(float)
            model.train()
            for step in steps:
                optimiser.set_factor(schedule.factor(step))
                for name, value in update(task.draw(schedule.batch_size)).items():
                    totals[name] += value
                advance(1)
            facts["step"] = steps.stop
            if not math.isfinite(totals["loss"]):
                raise UserError(
                    f"The loss stopped being finite by step {steps.stop}. Lower the learning rate, with "
                    f"--set schedule.learning_rate={schedule.learning_rate / 10:g} --overwrite."
                )
            for name, total in totals.items():
                curves.add_scalar(f"train/{name}", float(total) / len(steps), steps.stop)

            if index + 1 in checks:
                model.eval()
                with torch.no_grad():
                    results = task.validate()
                shown = {name: value for name, value in results.items() if name != "merit"}
                for name, result in shown.items():
                    curves.add_scalar(f"validation/{name}", result, steps.stop)
                summary = "".join(f", validation {name} {value:.4g}" for name, value in shown.items())
                note(f"Step {steps.stop:,}/{schedule.steps:,}: loss {totals['loss'] / len(steps):.3f}{summary}")
                if results.get("merit", math.inf) >= facts["validation"].get("merit", -math.inf):
                    best = plain(model.state_dict())
                    facts.update(kept_step=steps.stop, validation=results)

            if time.monotonic() - last_save > SAVE_SECONDS or index + 1 in checks:
                curves.flush()
                parts = {"model": model.state_dict(), "optimiser": optimiser.state(), "best": best}
                run.save_progress({f"{p}.{name}": v for p, part in parts.items() for name, v in part.items()}, facts)
                last_save = time.monotonic()

    model.load_state_dict(best)
    model.eval()
    validation = {name: value for name, value in facts["validation"].items() if name != "merit"}
    return {"steps": schedule.steps, "kept_step": facts["kept_step"], "validation": validation}
