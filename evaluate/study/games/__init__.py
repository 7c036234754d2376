"""A study on recorded play: its data, its cells, its grid and its part of the report."""
