"""The commands of ``python -m evaluate``. Each imports its heavy libraries only when it runs."""
