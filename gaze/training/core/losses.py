"""The loss between a predicted map and a human one."""

import torch


def kl_loss(log_prediction: torch.Tensor, heat: torch.Tensor) -> torch.Tensor:
    """KL(human ‖ prediction) over the last two axes. ``heat`` has any scale; an empty map gives 0."""
    heat = heat.flatten(-2).float()
    truth = heat / heat.sum(-1, keepdim=True).clamp(min=1e-20)
    return (truth * (truth.clamp(min=1e-20).log_() - log_prediction.flatten(-2))).sum(-1)
