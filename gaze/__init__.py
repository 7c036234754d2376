"""Where people look: networks, metrics, the training loop and checkpoints."""
