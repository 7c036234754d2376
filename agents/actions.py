"""Turning a person's button presses into training targets, and a trained head into one that plays."""

import numpy as np
import torch
from torch import nn

from envs.atari.games import ACTIONS, BUTTON, STICK, action_for

_PARTS = np.concatenate([np.eye(9)[list(STICK)], np.eye(2)[list(BUTTON)]], axis=1)
#: Projects 18 logits onto those that are a sum of a stick term and a button term.
FACTORED = torch.tensor(_PARTS @ np.linalg.pinv(_PARTS), dtype=torch.float32)
#: What each action becomes in a left-to-right mirror.
MIRRORED = torch.tensor([action_for(stick + 2 * (1 - stick % 3), button) for stick, button in zip(STICK, BUTTON)])
_SMOOTHING = 0.02


def _joint(stick: np.ndarray, pressed: np.ndarray) -> np.ndarray:
    return stick[..., list(STICK)] * np.where(BUTTON, pressed[..., None], 1 - pressed[..., None])


def action_targets(actions: np.ndarray, episode_start: np.ndarray, window: int) -> np.ndarray:
    """``[frames, 18]``: what to do for the ``window`` frames that one decision lasts. -1 is an unknown action.

    The stick is the share of those frames spent in each position. The button counts as down if it is down in any,
    because a tap is often shorter than a decision.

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


def log_prior(targets: np.ndarray) -> torch.Tensor:
    """How common each action is, smoothed so that one the person never used is not made likely by dividing by it."""
    shares = targets.mean(axis=0, dtype=np.float64) @ _PARTS + _SMOOTHING
    return torch.tensor(_PARTS @ np.log(shares), dtype=torch.float32)


@torch.no_grad()
def calibrate(head: nn.Linear, factored: bool, offset: torch.Tensor, temperature: float) -> None:
    """Rewrite ``head`` so that its logits are (projected logits − ``offset``) / ``temperature``."""
    projection = (FACTORED if factored else torch.eye(len(ACTIONS))).to(head.weight.device)
    head.weight.copy_(projection @ head.weight / temperature)
    head.bias.copy_((projection @ head.bias - offset.to(head.bias.device)) / temperature)
