"""Recorded play in the layout of Atari-HEAD."""
