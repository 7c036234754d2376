"""Grids of training runs, and their report."""
