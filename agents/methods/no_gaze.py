"""NoGaze: the image alone."""

from agents.method import BaseMethod


class Method(BaseMethod):
    pass
