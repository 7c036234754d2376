"""Turning a person's button presses into training targets, and a trained head into one that plays."""

import numpy as np
import torch
from torch import nn

from agents.recipes import Calibration
from envs.atari.games import BUTTON, STICK, action_for


def _projection(parts: np.ndarray) -> np.ndarray:
    return parts @ np.linalg.pinv(parts)


_PARTS = np.concatenate([np.eye(9)[list(STICK)], np.eye(2)[list(BUTTON)]], axis=1)
#: Projects 18 logits onto those that are a sum of a stick term and a button term.
FACTORED = torch.tensor(_projection(_PARTS), dtype=torch.float32)
#: What each action becomes in a left-to-right mirror.
MIRRORED = torch.tensor([action_for(stick + 2 * (1 - stick % 3), button) for stick, button in zip(STICK, BUTTON)])
_SMOOTHING = 0.02


def _joint(stick: np.ndarray, pressed: np.ndarray) -> np.ndarray:
    return stick[..., list(STICK)] * np.where(BUTTON, pressed[..., None], 1 - pressed[..., None])


def action_targets(actions: np.ndarray, episode_start: np.ndarray, window: int) -> np.ndarray:
    """``[frames, 18]``: what to do for the ``window`` frames that one decision lasts. -1 is an unknown action.

    The stick is the share of those frames spent in each position. The button counts as down if it is down in any,
    because a tap is often shorter than a decision.

    >>> from envs.atari.games import ACTIONS
    >>> target = action_targets(np.array([3, 11, 4, 4]), np.zeros(4, int), window=4)[0]
    >>> {ACTIONS[action]: float(share) for action, share in enumerate(target) if share}
    {'RIGHTFIRE': 0.5, 'LEFTFIRE': 0.5}
    """
    rows = np.arange(len(actions))
    stick, pressed = np.zeros((len(actions), 9), np.float32), np.zeros(len(actions), np.float32)
    for lead in range(window):
        ahead = np.minimum(rows + lead, len(actions) - 1)
        known = (rows + lead < len(actions)) & (actions[ahead] >= 0) & (episode_start[ahead] == episode_start)
        stick[rows, np.take(STICK, actions[ahead])] += known
        pressed[known & np.take(BUTTON, actions[ahead]).astype(bool)] = 1
    return _joint(stick / np.maximum(stick.sum(axis=1, keepdims=True), 1), pressed)


@torch.no_grad()
def calibrate(head: nn.Linear, targets: np.ndarray, calibration: Calibration) -> None:
    """Rewrite a head that was trained through ``FACTORED`` on ``targets``, so that its 18 logits are ready to play."""
    stick, button = _PARTS[:, :9], _PARTS[:, 9:]
    # Smoothed, so that an action which the person never used is not made likely by dividing by its frequency.
    frequency = targets.mean(axis=0, dtype=np.float64)
    stick_prior, button_prior = (part @ np.log(frequency @ part + _SMOOTHING) for part in (stick, button))
    matrix = _projection(stick) / calibration.temperature + _projection(button)
    offset = calibration.stick_prior * stick_prior / calibration.temperature + calibration.button_prior * button_prior
    head.weight.copy_(head.weight.new_tensor(matrix) @ head.weight)
    head.bias.copy_(head.bias.new_tensor(matrix) @ head.bias - head.bias.new_tensor(offset))
