import pytest
import torch

from agents.method import method_class

SIZE = (84, 84)


def method(name, **options):
    return method_class(name)(SIZE, **options)


def looked_at_and_elsewhere():
    gaze, features = torch.zeros(2, 21, 21), torch.zeros(2, 4, 21, 21)
    gaze[:, 5, 5], features[0, :, 5, 5], features[1, :, 15, 15] = 1, 100, 100
    return features, gaze


@pytest.mark.parametrize("name", ["gabril", "masking-penalty"])
def test_gabril_is_ten_times_the_squared_error_of_the_authors_softmax(name):
    features, gaze = looked_at_and_elsewhere()
    softmax = (features.abs().sum(dim=1).flatten(1) / 50).softmax(dim=1)
    expected = 10 * (softmax / softmax.amax(dim=1, keepdim=True) - gaze.flatten(1)).square().mean(dim=1)
    penalty = method(name).regularise(features, gaze)[1]
    assert torch.allclose(penalty, expected) and penalty[0] < 0.01 * penalty[1]


def test_cgl_is_a_hundredth_of_the_kl_of_a_map_that_it_learns():
    cgl, (features, gaze) = method("cgl"), looked_at_and_elsewhere()
    cgl.scaffold = cgl.make_scaffold(4)
    torch.nn.init.zeros_(cgl.scaffold.weight)
    penalty = cgl.regularise(features, gaze)[1]
    assert penalty.tolist() == pytest.approx([0.01 * torch.tensor(441.0).log().item()] * 2)
    penalty[0].backward()
    assert (cgl.scaffold.weight.grad < 0).all()


def test_gaze_modulated_dropout_spares_the_gaze_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = method("gmd").regularise(torch.ones(8000, 1, 1, 2), torch.tensor([1.0, 0]).expand(8000, 1, 2))[0][:, 0, 0]
    assert (dropped == 0).float().mean(dim=0).tolist() == pytest.approx([0, 0.7], abs=0.03)
    assert dropped.mean(dim=0).tolist() == pytest.approx([1, 1], abs=0.08)


def test_the_image_is_dropped_whole_and_only_while_cloning():
    torch.manual_seed(0)
    dropout, image, mask = method("masking-dropout", dropout=0.8), torch.full((2000, 2, 2, 2), 9.0), torch.ones(1)
    assert torch.equal(dropout.train().views(image, mask)[0], image)  # As in PPO, which updates in training mode.
    dropout.scaffold = dropout.make_scaffold(1)
    whole, masked = dropout.views(image, mask)
    assert torch.equal(masked, image) and set(whole.mean(dim=(1, 2, 3)).tolist()) == {0, 9}
    assert (whole == 0).float().mean() == pytest.approx(0.8, abs=0.03)
    assert torch.equal(dropout.eval().views(image, mask)[0], image)


def test_a_sharp_crop_shows_detail_at_the_gaze_and_hides_it_elsewhere():
    images, mask = torch.zeros(3, 1, *SIZE), torch.zeros(3, 1, *SIZE)
    mask[:, :, 20, 60] = 1
    images[0, 0, 25, 70] = images[1, 0, 75, 30] = images[2, 0, 78, 33] = 255
    coarse, sharp = method("sharp-crop").views(images, mask)
    assert torch.equal(sharp[0], images[0]) and not sharp[1:].any()
    assert coarse[1].any() and torch.equal(coarse[1], coarse[2])
