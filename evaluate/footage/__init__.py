"""Findings from a folder of dash-cam footage, without gaze data."""
