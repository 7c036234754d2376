"""Making trials: from a person at a window, or from an eye tracker's files."""
