"""A sharp square round the predicted point of gaze, and the rest of the frame too coarse to read."""

import torch
from torch.nn import functional as F

from agents.methods import masking_image
from envs.errors import check_range


class Method(masking_image.Method):
    """``side`` is the square's, as a share of the frame; the periphery is ``cells`` by ``cells``.

    The square stays in its place on a blank frame, so that both views and the mask line up.
    """

    tuning = ("method_options.side=0.25", "method_options.side=0.6")

    def __init__(self, size: tuple[int, int], side: float = 0.4, cells: int = 6) -> None:
        super().__init__(size)
        check_range("The crop's side", side, 0, 2)
        check_range("The periphery's cells", cells, 1, min(size))
        self.side, self.cells = side, cells

    def views(self, image: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
        rows, columns = image.shape[2:]
        peak = mask.flatten(1).argmax(dim=1)[:, None]
        down = (torch.arange(rows, device=image.device) - peak // columns).abs() <= self.side * rows / 2
        across = (torch.arange(columns, device=image.device) - peak % columns).abs() <= self.side * columns / 2
        coarse = F.interpolate(F.adaptive_avg_pool2d(image, self.cells), (rows, columns), mode="bilinear")
        return [coarse.to(image.dtype), image * (down[:, None, :, None] & across[:, None, None, :])]
