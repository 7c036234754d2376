"""The training loop, and the data and losses that gaze models bring to it."""
