"""Gaze networks. Each returns the logarithm of a map that sums to 1."""
