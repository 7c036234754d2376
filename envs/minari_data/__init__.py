"""Minari data sets, written from trials and read as trials."""
