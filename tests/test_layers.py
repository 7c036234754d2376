import pytest
import torch
from torch.nn import functional as F

from gaze.networks import dilated


@pytest.mark.parametrize(
    ("count", "size", "gap"), [(70, (21, 21), 2), (3, (9, 14), 4), (1, (4, 12), 8), (2, (8, 8), 8)]
)
def test_the_dilated_layers_own_gradients_are_pytorchs(monkeypatch, count, size, gap):
    monkeypatch.setattr(dilated, "_LACKS_KERNEL", True)
    torch.manual_seed(0)
    layer, pixels = dilated.Dilated(5, gap).double(), torch.randn(count, 5, *size).double().requires_grad_()
    ours, theirs = layer(pixels), F.conv2d(pixels, layer.weight, layer.bias, padding=gap, dilation=gap)
    assert type(ours.grad_fn) is not type(theirs.grad_fn)
    pull, inputs = torch.randn_like(ours), (pixels, layer.weight, layer.bias)
    torch.testing.assert_close(torch.autograd.grad(ours, inputs, pull), torch.autograd.grad(theirs, inputs, pull))
