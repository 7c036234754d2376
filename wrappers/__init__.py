"""Frames to observations. Each wrapper adds one uint8 channel to a dictionary that starts as ``{"rgb": frame}``."""

from envs.recording.wrapper import RecordTrial
from wrappers.confounders import Distractors, PreviousAction
from wrappers.display import ShowGaze
from wrappers.flow import OpticalFlow
from wrappers.foveation import Foveation
from wrappers.mask import GazeMask
from wrappers.pipeline import Pipeline
from wrappers.saliency import IttiKochSaliency
from wrappers.stack import FrameStack
from wrappers.vector_mask import VectorGazeMask

__all__ = [
    "Distractors",
    "Foveation",
    "FrameStack",
    "GazeMask",
    "IttiKochSaliency",
    "OpticalFlow",
    "Pipeline",
    "PreviousAction",
    "RecordTrial",
    "ShowGaze",
    "VectorGazeMask",
]
