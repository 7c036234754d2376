"""Layers at a policy's end: its action head, and the gauges that it reads."""
