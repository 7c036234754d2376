"""Plots, learning curves and spreadsheets."""
