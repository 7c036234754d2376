import torch
from torch import nn

from agents.policies import Policy
from gaze import GazeNetwork


class SmallPolicy(Policy):
    def __init__(self, depths, outputs, width=16):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(sum(depths), width, 8, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(5))
        self.head = nn.Linear(25 * width, outputs)

    def encode(self, views):
        return self.layers(torch.cat(views, dim=1) / 255)


class SmallGaze(GazeNetwork):
    def __init__(self, depths, width=16):
        super().__init__(depths)
        self.layers = nn.Sequential(nn.Conv2d(self.planes, width, 8, 4, 2), nn.ReLU(), nn.Conv2d(width, 1, 3, 1, 1))

    def logits(self, pixels):
        return self.layers(pixels)
