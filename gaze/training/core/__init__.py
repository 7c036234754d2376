"""The general trainer, which knows nothing of games or driving."""
