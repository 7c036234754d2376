"""Helpers that know nothing of games or driving: the command line, files, tables and processes."""
