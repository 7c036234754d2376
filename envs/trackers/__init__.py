"""Eye trackers: their files, their coordinates and their lost samples."""
