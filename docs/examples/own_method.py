from agents.method import BaseMethod


class Dimmed(BaseMethod):
    """The policy sees one image, dimmed away from the predicted gaze."""

    masked = needs_gaze_network = True

    def __init__(self, size, floor=0.3):
        super().__init__(size)
        self.floor = floor

    def views(self, image, mask):
        return [image * (self.floor + (1 - self.floor) * mask)]
