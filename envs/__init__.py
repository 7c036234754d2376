"""Frames and labels. Importing this package registers its environments with Gymnasium."""

import gymnasium

gymnasium.register("gazegym/Atari-v0", "envs.atari.env:AtariEnv")
gymnasium.register("gazegym/Trial-v0", "envs.trials.env:TrialEnv")
gymnasium.register("gazegym/DrivingClip-v0", "envs.driving.env:DrivingClipEnv")
