"""The driving paper's analyses."""
