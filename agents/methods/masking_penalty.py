"""Masking+Image, with GABRIL's penalty on features away from the person's gaze."""

from agents.methods import gabril, masking_image


class Method(gabril.Method, masking_image.Method):
    pass
