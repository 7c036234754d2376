"""Where a policy looks, and how that compares with where people do."""
