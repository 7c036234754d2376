"""All that depends on the kind of action: targets, loss, mirroring and sampling.

A policy ends in one linear layer. Its outputs are logits for discrete actions, and the mean for continuous ones.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import nn
from torch.nn import functional as F

from agents.recipes import Calibration
from envs.atari.games import BUTTON, STICK
from envs.worlds import AtariWorld, World

_PARTS = np.concatenate([np.eye(9)[list(STICK)], np.eye(2)[list(BUTTON)]], axis=1)
_SMOOTHING = 0.02
_LEAST_NOISE = 0.02  # Of the spread of the actions shown. Without any, a clone that has stopped stays stopped.


def _constant(values: np.ndarray | Sequence[int]) -> torch.Tensor:
    """A buffer that follows the module to its device and is not saved."""
    return nn.Buffer(torch.tensor(np.asarray(values), dtype=torch.float32), persistent=False)


def _ahead(known: np.ndarray, episode_start: np.ndarray, window: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each frame of a decision: every row's frame that far ahead, and whether that one counts."""
    rows = np.arange(len(known))
    for lead in range(window):
        ahead = np.minimum(rows + lead, len(known) - 1)
        yield ahead, (rows + lead < len(known)) & known[ahead] & (episode_start[ahead] == episode_start)


def _window_mean(values: np.ndarray, known: np.ndarray, episode_start: np.ndarray, window: int) -> np.ndarray:
    total, count = np.zeros(values.shape, np.float32), np.zeros((len(values), 1), np.float32)
    for ahead, counts in _ahead(known, episode_start, window):
        total[counts] += values[ahead[counts]]
        count[counts] += 1
    return total / np.maximum(count, 1)


class ActionHead(nn.Module, ABC):
    """Training may use a form of the outputs that is easier to learn; ``finish`` then folds it into the layer."""

    def __init__(self, reflection: np.ndarray) -> None:
        super().__init__()
        self.outputs = len(reflection)
        self.reflection = _constant(reflection)

    @abstractmethod
    def targets(self, actions: np.ndarray, episode_start: np.ndarray, window: int) -> np.ndarray:
        """``[frames, outputs]``: what to do for the ``window`` frames that one decision lasts."""

    def mirrored(self, targets: torch.Tensor) -> torch.Tensor:
        """The targets for frames that are mirrored left to right."""
        return (targets[:, :, None] * self.reflection).sum(dim=1)  # A matrix product would be rounded by autocast.

    def prepare(self, targets: np.ndarray, calibration: Calibration | None) -> None:
        """Take from the training targets what ``loss`` and ``finish`` need."""

    @abstractmethod
    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Of a layer that is being trained."""

    def finish(self, layer: nn.Linear) -> None:
        """Rewrite a trained layer so that its outputs are ready to play."""

    def fit_noise(self, outputs: torch.Tensor, actions: np.ndarray) -> None:
        """Set how widely actions are sampled, from a finished layer's outputs and the actions that were taken."""

    @abstractmethod
    def cool(self, layer: nn.Linear, temperature: float) -> None:
        """Sample more narrowly round the likeliest action; or, above 1, more widely."""

    @abstractmethod
    def measures(self, outputs: torch.Tensor, actions: np.ndarray) -> dict[str, float]:
        """How well finished outputs match the actions that were taken. One is called ``loss``."""

    @abstractmethod
    def best(self, outputs: torch.Tensor) -> np.ndarray:
        """The likeliest action for each row."""

    @abstractmethod
    def sample(self, outputs: torch.Tensor, generators: Sequence[np.random.Generator]) -> np.ndarray:
        """An action for each row, drawn with that row's own generator."""


class DiscreteHead(ActionHead):
    """Unrelated classes. An unknown action is -1."""

    def __init__(self, count: int, mirror: Sequence[int] | None) -> None:
        super().__init__(np.eye(count)[list(mirror or range(count))])

    def targets(self, actions: np.ndarray, episode_start: np.ndarray, window: int) -> np.ndarray:
        return _window_mean(np.eye(self.outputs, dtype=np.float32)[actions], actions >= 0, episode_start, window)

    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(outputs.float(), targets)

    def cool(self, layer: nn.Linear, temperature: float) -> None:
        for weights in layer.parameters():
            weights.data /= temperature

    def measures(self, outputs: torch.Tensor, actions: np.ndarray) -> dict[str, float]:
        loss = F.cross_entropy(outputs.cpu(), torch.from_numpy(actions)).item()
        return {"loss": loss, "accuracy": float(np.mean(self.best(outputs) == actions))}

    def best(self, outputs: torch.Tensor) -> np.ndarray:
        return outputs.argmax(dim=1).cpu().numpy()

    def sample(self, outputs: torch.Tensor, generators: Sequence[np.random.Generator]) -> np.ndarray:
        edges = outputs.detach().softmax(dim=1).cumsum(dim=1)[:, :-1].cpu().numpy()
        return (edges <= np.array([[generator.random()] for generator in generators])).sum(axis=1)


def _projection(parts: np.ndarray) -> np.ndarray:
    return parts @ np.linalg.pinv(parts)


class JoystickHead(DiscreteHead):
    """ALE's 18 actions. With a calibration, the stick and the button are learned as independent choices."""

    def __init__(self, mirror: Sequence[int] | None) -> None:
        super().__init__(len(STICK), mirror)
        self.factoring = _constant(_projection(_PARTS))  # Onto logits that are a stick term plus a button term.
        self._calibration: Calibration | None = None

    def targets(self, actions: np.ndarray, episode_start: np.ndarray, window: int) -> np.ndarray:
        """The stick is its share of the window in each position. The button is down if it ever is, as taps are short.

        >>> from envs.atari.games import ACTIONS
        >>> target = JoystickHead(None).targets(np.array([3, 11, 4, 4]), np.zeros(4, int), window=4)[0]
        >>> {ACTIONS[action]: float(share) for action, share in enumerate(target) if share}
        {'RIGHTFIRE': 0.5, 'LEFTFIRE': 0.5}
        """
        parts = super().targets(actions, episode_start, window) @ _PARTS.astype(np.float32)
        return parts[:, list(STICK)] * (np.equal(BUTTON, 1) == (parts[:, -1:] > 0))

    def prepare(self, targets: np.ndarray, calibration: Calibration | None) -> None:
        self._calibration, self._frequency = calibration, targets.mean(axis=0, dtype=np.float64)

    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return super().loss(outputs @ self.factoring if self._calibration else outputs, targets)

    @torch.no_grad()
    def finish(self, layer: nn.Linear) -> None:
        if (settings := self._calibration) is None:
            return
        stick, button = _PARTS[:, :9], _PARTS[:, 9:]
        # Smoothed, so that an action which the person never used is not made likely by dividing by its frequency.
        stick_prior, button_prior = (part @ np.log(self._frequency @ part + _SMOOTHING) for part in (stick, button))
        matrix = layer.weight.new_tensor(_projection(stick) / settings.temperature + _projection(button))
        offset = settings.stick_prior * stick_prior / settings.temperature + settings.button_prior * button_prior
        layer.weight.copy_(matrix @ layer.weight)
        layer.bias.copy_(matrix @ layer.bias - layer.bias.new_tensor(offset))


class BoxHead(ActionHead):
    """A Gaussian round the outputs, clipped to the bounds. An unknown action is NaN.

    Each number is learned in units of its own spread in the data, so no scale or offset of the actions matters.
    """

    def __init__(self, space: Box, mirror: Sequence[int] | None) -> None:
        super().__init__(np.diag(mirror or [1] * len(space.low)))
        self.low, self.high = _constant(space.low), _constant(space.high)
        self.centre, self.spread = _constant(np.zeros(self.outputs)), _constant(np.ones(self.outputs))
        self.log_std = nn.Parameter(torch.zeros(self.outputs))
        self._temperature = 1.0

    def targets(self, actions: np.ndarray, episode_start: np.ndarray, window: int) -> np.ndarray:
        return _window_mean(self._clipped(actions), ~np.isnan(actions).any(axis=1), episode_start, window)

    def _clipped(self, actions: np.ndarray) -> np.ndarray:
        return np.clip(actions, self.low.cpu().numpy(), self.high.cpu().numpy()).astype(np.float32)

    def prepare(self, targets: np.ndarray, calibration: Calibration | None) -> None:
        shown = self.centre.new_tensor(targets)
        both = torch.cat([shown, self.mirrored(shown)])
        self.centre, self.spread = both.mean(dim=0), both.std(dim=0).clamp(min=1e-6)
        self._temperature = calibration.temperature if calibration else 1

    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        error = outputs.float() - (targets - self.centre) / self.spread
        # Going past a bound that the person reached is no error, since play clips it.
        beyond = ((targets >= self.high) & (error > 0)) | ((targets <= self.low) & (error < 0))
        return (error * ~beyond).square().mean()

    @torch.no_grad()
    def finish(self, layer: nn.Linear) -> None:
        layer.weight.mul_(self.spread[:, None])
        layer.bias.mul_(self.spread).add_(self.centre)

    def _errors(self, outputs: torch.Tensor, actions: np.ndarray) -> torch.Tensor:
        return self.spread.new_tensor(self.best(outputs) - self._clipped(actions))

    @torch.no_grad()
    def fit_noise(self, outputs: torch.Tensor, actions: np.ndarray) -> None:
        # The median, as a few sudden turns that the policy missed say nothing of its usual error.
        usual = 1.4826 * self._errors(outputs, actions).abs().median(dim=0).values
        self.log_std.copy_(torch.maximum(self._temperature * usual, _LEAST_NOISE * self.spread).log())

    def cool(self, layer: nn.Linear, temperature: float) -> None:
        self.log_std.data += math.log(temperature)

    def measures(self, outputs: torch.Tensor, actions: np.ndarray) -> dict[str, float]:
        errors = self._errors(outputs, actions)
        return {"loss": (errors / self.spread).square().mean().item(), "error": errors.abs().mean().item()}

    def best(self, outputs: torch.Tensor) -> np.ndarray:
        return self._clipped(outputs.detach().cpu().numpy())

    def sample(self, outputs: torch.Tensor, generators: Sequence[np.random.Generator]) -> np.ndarray:
        noise = np.array([generator.standard_normal(self.outputs) for generator in generators])
        return self._clipped(outputs.detach().cpu().numpy() + noise * self.log_std.detach().exp().cpu().numpy())


def head_for(world: World) -> ActionHead:
    if isinstance(world, AtariWorld):
        return JoystickHead(world.mirror)
    if isinstance(world.actions, Box):
        return BoxHead(world.actions, world.mirror)
    return DiscreteHead(int(world.actions.n), world.mirror)
